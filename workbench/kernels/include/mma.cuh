// mma.sync: one warp multiplies fragments that it holds in registers (sm_80 and later).
#pragma once
#include "types.cuh"

namespace wb {

// region: mma
// d (16x8, four floats a lane) += a (16x16, four registers) times b (16x8, two registers). T is bf16 or f16.
template <class T> __device__ inline void mma_m16n8k16(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.%10.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), WB_TEXT(T::ptx));
}
// endregion

// region: accumulator
// mma.sync and wgmma both give a warp 16 rows of accumulators. This is where in them a lane's value i lies.
__device__ inline int accum_row(int i) { return lane_index() / 4 + i / 2 % 2 * 8; }
__device__ inline int accum_column(int i) { return lane_index() % 4 * 2 + i % 2 + i / 4 * 8; }
// endregion

}  // namespace wb
