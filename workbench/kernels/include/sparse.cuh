// The tensor cores' 2:4 sparse instructions. A holds two of each four elements along K, and a register of metadata
// says which two. So each takes as much of A as its dense twin, and twice as much of B.
#pragma once
#include "mma_sm120.cuh"
#include "types.cuh"
#include "wgmma.cuh"

namespace wb {

// Eight codes that each pick columns 0 and 1. Even a row of zeros needs them, because 0b0000 is no code.
constexpr u32 FILLER_CODES = 0x44444444;

// region: mma-sp
// d (16x8) += a (16x32, half of it stored in four registers) times b (32x8, four registers), from sm_80 on.
// The codes come from lanes 0 and 1 of each quad if SELECTOR is 0, and from lanes 2 and 3 if it is 1.
template <class T, int SELECTOR>
__device__ inline void mma_sparse(float* d, const u32 (&a)[4], const u32 (&b)[4], u32 metadata) {
    asm("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.%14.%14.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),
          "r"(metadata), "n"(SELECTOR), WB_TEXT(T::ptx));
}
// endregion

// region: wgmma-sp
// wgmma_sparse<T, SELECTOR>(d, a, b, metadata, accumulate) is `wgmma` over 32 of K, for K-major bf16 or f16 (sm_90a).
// `a` describes the 64x16 stored elements. Each warp gives the codes of its own 16 rows, as it would to mma.sp.
#define WB_DEFINE_SPARSE_WGMMA(N, P0, P1, P2, P3, P4, P5, P6, P7)                                                    \
    template <class T, int SELECTOR>                                                                                 \
    __device__ inline void wgmma_sparse(float (&d)[N / 2], u64 a, u64 b, u32 metadata, bool accumulate) {            \
        asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #P4 ", 0;\n"                                           \
                     "wgmma.mma_async.sp.sync.aligned.m64n" #N "k32.f32.%" #P5 ".%" #P5                              \
                     " {%0" WB_ACCUMULATORS_##N(WB_NAME) "}, %" #P0 ", %" #P1 ", %" #P2 ", %" #P3                    \
                     ", keep, 1, 1, 0, 0; }"                                                                         \
                     : "+f"(d[0]) WB_ACCUMULATORS_##N(WB_OPERAND)                                                    \
                     : "l"(a), "l"(b), "r"(metadata), "n"(SELECTOR), "r"(u32(accumulate)), WB_TEXT(T::ptx));         \
    }
WB_EVERY_WIDTH(WB_DEFINE_SPARSE_WGMMA)
// endregion

namespace sm120 {

// region: mma-sp-scaled
// The block-scaled form (sm_120a). Its K is twice the dense kind's with no more scales, so blocks are twice as long.
// A code picks two of four bytes, which for e2m1 are pairs of elements. All lanes give codes, and there is no selector.
template <class Kind, class A, class B>
__device__ inline void mma_sparse(float* d, const u32 (&a)[4], const u32 (&b)[4], u32 metadata, u32 sfa, u32 sfb) {
    static constexpr char MXF8[] = "mxf8f6f4.block_scale.scale_vec::1X.m16n8k64";
    static constexpr char MXF4[] = "mxf4.block_scale.scale_vec::2X.m16n8k128";
    static constexpr char NVF4[] = "mxf4nvf4.block_scale.scale_vec::4X.m16n8k128";
    asm("mma.sp::ordered_metadata.sync.aligned.kind::%15.row.col.f32.%16.%17.f32.%18 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0, %13, {0, 0}, %14, {0, 0};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),
          "r"(metadata), "r"(sfa), "r"(sfb), WB_TEXT(Kind::SCALES == 1 ? MXF8 : Kind::SCALES == 2 ? MXF4 : NVF4),
          WB_TEXT(A::ptx), WB_TEXT(B::ptx), WB_TEXT(Kind::Scale::ptx));
}
// endregion

}  // namespace sm120
}  // namespace wb
