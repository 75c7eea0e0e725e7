#include "convert.cuh"
#include "mma.cuh"
#include "sparse.cuh"
using namespace wb;

#include "../parts/store_accum.cuh"

constexpr int TILE_M = 16, TILE_N = 8, THREADS = 32;

// A row of `a` has k / 4 words, a row of `codes` has k / 16 elements, and a row of `b` has k / 2 words.
__global__ void sparse_gemm(float* c, const u32* a, const u16* codes, const u32* b, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N;
    float accum[4] = {};

    // For each 64 of K, build this lane's word of metadata. Then load the fragments, and run two instructions.
    // region: sparse_gemm
    int g = lane_index() / 4, t = lane_index() % 4, upper = top + g, lower = upper + 8;
    for (int step = 0; step < k / 64; ++step) {
        u32 word = codes[upper * (k / 16) + 4 * step + t] | u32(codes[lower * (k / 16) + 4 * step + t]) << 16;
        u32 from_a[2][4], from_b[2][4];
        for (int half = 0; half < 2; ++half)
            for (int r = 0; r < 4; ++r) {
                from_a[half][r] = a[(r % 2 ? lower : upper) * (k / 4) + 16 * step + 8 * half + r / 2 * 4 + t];
                from_b[half][r] = b[(left + g) * (k / 2) + 32 * step + 16 * half + 4 * r + t];
            }
        mma_sparse<bf16, 0>(accum, from_a[0], from_b[0], word);
        mma_sparse<bf16, 1>(accum, from_a[1], from_b[1], word);
    }
    // endregion
    store_accum(c, accum, top, left, m, n);
}
