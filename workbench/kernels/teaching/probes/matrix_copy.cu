// Runs one ldmatrix or stmatrix on labelled data, and writes out where every label went.
#include "shared.cuh"
#include "config.cuh"  // MATRICES, TRANSPOSE, ELEMENTS

static constexpr char PLAIN[] = "", TRANS[] = ".trans";

// region: forms
// x1, x2 and x4 differ only in how many registers they fill, and so in how many lanes' addresses they read.
__device__ void load_matrices(u32 (&to)[4], u32 row_address) {
    if constexpr (MATRICES == 1)
        asm volatile("ldmatrix.sync.aligned.m8n8.x1%2.shared.b16 {%0}, [%1];"
                     : "=r"(to[0]) : "r"(row_address), WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
    else if constexpr (MATRICES == 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2%3.shared.b16 {%0, %1}, [%2];"
                     : "=r"(to[0]), "=r"(to[1]) : "r"(row_address), WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
    else
        ldmatrix_x4<TRANSPOSE>(to, row_address);
}
// endregion

// region: probe
__global__ void ldmatrix_probe(const int* row_start, u32* registers, u64* addresses) {
    // Every element of shared memory holds its own offset.
    __shared__ __align__(16) u16 tile[ELEMENTS];
    const int lane = threadIdx.x;
    for (int i = lane; i < ELEMENTS; i += 32) tile[i] = i;
    __syncwarp();

    // A C++ pointer is a 64-bit generic address. The instruction takes a 32-bit address inside shared memory.
    const u16* row = tile + row_start[lane];
    const u32 row_address = shared_address(row);

    u32 held[4];
    load_matrices(held, row_address);

    // Write out the registers untouched, and both forms of the address.
    for (int i = 0; i < MATRICES; ++i) registers[lane * MATRICES + i] = held[i];
    addresses[2 * lane] = reinterpret_cast<u64>(row);
    addresses[2 * lane + 1] = row_address;
}
// endregion

#if __CUDA_ARCH__ >= 900
__global__ void stmatrix_probe(u16* stored) {
    // Every half of a register holds 8 * lane + its place among the lane's values.
    __shared__ __align__(16) u16 tile[32][8];
    const int lane = threadIdx.x;
    u32 held[4];
    for (int i = 0; i < 4; ++i) held[i] = (8 * lane + 2 * i) | (8 * lane + 2 * i + 1) << 16;

    const u32 row_address = shared_address(tile[lane]);
    if constexpr (MATRICES == 1)
        asm volatile("stmatrix.sync.aligned.m8n8.x1%2.shared.b16 [%0], {%1};"
                     :: "r"(row_address), "r"(held[0]), WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
    else if constexpr (MATRICES == 2)
        asm volatile("stmatrix.sync.aligned.m8n8.x2%3.shared.b16 [%0], {%1, %2};"
                     :: "r"(row_address), "r"(held[0]), "r"(held[1]), WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4%5.shared.b16 [%0], {%1, %2, %3, %4};"
                     :: "r"(row_address), "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3]),
                        WB_TEXT(TRANSPOSE ? TRANS : PLAIN) : "memory");
    __syncwarp();

    // Write out the rows that were stored.
    if (lane < 8 * MATRICES)
        for (int i = 0; i < 8; ++i) stored[8 * lane + i] = tile[lane][i];
}
#endif
