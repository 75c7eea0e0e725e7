// From e2m1 codes and their block's scale to bf16, exactly, in 15 instructions for 8 weights. Hopper has no
// instruction for it.
#pragma once
#include "convert.cuh"

namespace wb {

// The bits of `ones` where `mask` has ones, and of `zeros` elsewhere.
__device__ inline u32 select_bits(u32 mask, u32 ones, u32 zeros) {
    u32 bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(bits) : "r"(ones), "r"(mask), "r"(zeros));
    return bits;
}

// Two bf16 products at once.
__device__ inline u32 multiply_pairs(u32 a, u32 b) {
    u32 product;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

// region: spread
// A code is the bits s e e m. Put s at bit 15 and e e m at bits 8-6, and they are a bf16 of 2^-126 times the value,
// subnormals included. Both halves of a register move at once, so pair i gets codes i and i + 4 of the word's eight.
//
//   bit              15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
//   half of `word`   s3 e3 e3 m3 s2 e2 e2 m2 s1 e1 e1 m1 s0 e0 e0 m0
//   low              s1  .  .  . s0  .  . e1 e1 m1  . e0 e0 m0  .  .   signs from word << 8, the rest from word << 2
//   low & KEEP       s1  0  0  0  0  0  0 e1 e1 m1  0  0  0  0  0  0   code 1 as a bf16
//   low << 4 & KEEP  s0  0  0  0  0  0  0 e0 e0 m0  0  0  0  0  0  0   code 0 as a bf16
__device__ inline void spread(u32 (&pairs)[4], u32 word) {
    constexpr u32 MAGNITUDES = 0x01dc01dc, KEEP = 0x81c081c0;
    u32 low = select_bits(MAGNITUDES, word << 2, word << 8);  // codes 1 and 0
    u32 high = select_bits(MAGNITUDES, word >> 6, word);      // the same for codes 3 and 2
    pairs[0] = low << 4 & KEEP;
    pairs[1] = low & KEEP;
    pairs[2] = high << 4 & KEEP;
    pairs[3] = high & KEEP;
}
// endregion

// A block's scale, as what to multiply those pairs by: `factor`, and if the scale `is_large`, `rest` too.
// The result still lacks the factor LEFT_OVER. A block's length tells the two formats apart.
template <int BLOCK> struct BlockScale;

// region: scales
// MXFP4: the scale is 2^(code - 127). With the 2^126 folded in, it overflows a bf16 from a scale of 4 on.
template <> struct BlockScale<32> {
    static constexpr float LEFT_OVER = 1.0f;
    u32 code;

    __device__ static u32 twice(u32 biased_exponent) { return biased_exponent * 0x00800080; }
    __device__ u32 factor() const { return twice(min(code, 128u) + 126); }
    __device__ bool is_large() const { return code > 128; }
    __device__ u32 rest() const { return code == 255 ? 0x7fff7fff : twice(max(code, 128u) - 1); }  // 255 is NaN
};

// NVFP4: the scale is an e4m3, below 2^9, so 2^118 always fits beside it. The product has at most 6 significant bits.
template <> struct BlockScale<16> {
    static constexpr float LEFT_OVER = 0x1p8f;
    u32 code;

    __device__ u32 factor() const {
        u32 halves;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(code)));
        u32 wide = __float_as_uint(fabsf(to_float(f16{u16(halves)})) * 0x1p118f);
        return __byte_perm(wide, wide, 0x3232);
    }
    __device__ bool is_large() const { return false; }
    __device__ u32 rest() const { return 0; }
};
// endregion

}  // namespace wb
