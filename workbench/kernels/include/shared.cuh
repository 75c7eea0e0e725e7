// Shared memory: its addresses, the swizzle, and the instructions that move 8x8 matrices.
#pragma once
#include "types.cuh"

namespace wb {

// Instructions name shared memory by a 32-bit address inside the block's own window.
__device__ inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
template <class T> __device__ inline T* shared_pointer(u32 address) {
    return static_cast<T*>(__cvta_shared_to_generic(address));
}

// The start of dynamic shared memory, on the boundary of the widest swizzle pattern.
__device__ inline u32 dynamic_shared() {
    extern __shared__ __align__(1024) u8 dynamic_shared_bytes[];
    return shared_address(dynamic_shared_bytes);
}

// region: swizzle
// XOR the number of the 128-byte line into the number of the 16-byte chunk. WIDTH is 128, 64, 32, or 0 for none.
template <int WIDTH> __device__ constexpr u32 swizzle(u32 address) {
    constexpr u32 CHUNKS = WIDTH ? WIDTH / 16 : 1;
    return address ^ (address / 128 % CHUNKS * 16);
}
// endregion

// region: ldmatrix
// Load four 8x8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8, and gets
// from each matrix two neighbours of row i / 4 (of column i / 4, if TRANSPOSE).
template <bool TRANSPOSE = false> __device__ inline void ldmatrix_x4(u32 (&to)[4], u32 row_address) {
    static constexpr char PLAIN[] = "", TRANS[] = ".trans";
    asm volatile("ldmatrix.sync.aligned.m8n8.x4%5.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address), WB_TEXT(TRANSPOSE ? TRANS : PLAIN)
                 : "memory");
}
// endregion

// region: stmatrix
// The reverse of `ldmatrix_x4`, from sm_90 on.
template <bool TRANSPOSE = false> __device__ inline void stmatrix_x4(u32 row_address, const u32 (&from)[4]) {
    static constexpr char PLAIN[] = "", TRANS[] = ".trans";
    asm volatile("stmatrix.sync.aligned.m8n8.x4%5.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(row_address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]),
                    WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
}
// endregion

}  // namespace wb
