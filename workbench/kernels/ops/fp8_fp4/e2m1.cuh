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

// One half of a register, in both. The multiplication that takes it does this for nothing.
__device__ inline u32 twice(u32 halves, int i) {
    u32 both;
    if (i) asm("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b}; }" : "=r"(both) : "r"(halves));
    else asm("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a}; }" : "=r"(both) : "r"(halves));
    return both;
}

// Up to four scales of a row, as what to multiply those pairs by: `factor`, and if any `is_large`, `rest` too.
// The result still lacks the factor LEFT_OVER. A block's length tells the two formats apart.
template <int BLOCK> struct BlockScales;

// region: scales
// MXFP4: the scale is 2^(code - 127). With the 2^126 folded in, it overflows a bf16 from a scale of 4 on.
template <> struct BlockScales<32> {
    static constexpr float LEFT_OVER = 1.0f;
    u32 codes;

    __device__ u32 factor(int i) const {
        u32 two = __byte_perm(codes, 0, i < 2 ? 0x4140 : 0x4342);
        asm("min.u16x2 %0, %0, %1;" : "+r"(two) : "r"(0x00800080));
        return twice((two + 0x007e007e) << 7, i % 2);
    }
    __device__ bool is_large() const { return codes & 0x80808080; }
    __device__ u32 rest(int i) const {
        u32 code = codes >> 8 * i & 255;
        return twice(code == 255 ? 0x7fff : (max(code, 128u) - 1) << 7, 0);  // 255 is NaN
    }
};

// NVFP4: the scale is an e4m3, below 2^9, so 2^118 always fits beside it. The product has at most 6 significant bits.
template <> struct BlockScales<16> {
    static constexpr float LEFT_OVER = 0x1p8f;
    u32 codes;

    __device__ u32 factor(int i) const {
        u32 two;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(two) : "h"(u16(codes >> i / 2 * 16)));
        return twice(__float_as_uint(fabsf(to_float(f16{u16(two >> i % 2 * 16)})) * 0x1p118f), 1);
    }
    __device__ bool is_large() const { return false; }
    __device__ u32 rest(int) const { return 0; }
};
// endregion

}  // namespace wb
