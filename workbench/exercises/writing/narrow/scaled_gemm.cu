#include "convert.cuh"
#include "mma.cuh"
#include "mma_sm120.cuh"
using namespace wb;

#include "../parts/store_accum.cuh"

constexpr int TILE_M = 16, TILE_N = 8, THREADS = 32;

// A row of `a` or `b` is k / 8 words of codes, and k / 64 pairs of scales. `k` is a multiple of 64.
__global__ void scaled_gemm(float* c, const u32* a, const u32* b, const u16* a_scales, const u16* b_scales, int m,
                            int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N;
    float accum[4] = {};

    // The loads and the instruction of scaled_tile, for each 64 of K. Read no row that lies outside its matrix.
    // region: scaled_gemm
    int quad = lane_index() / 4, in_quad = lane_index() % 4, steps = k / 64;
    // A row past the edge repeats the last one. Its results are never stored.
    int rows[2] = {min(top + quad, m - 1), min(top + quad + 8, m - 1)}, column = min(left + quad, n - 1);
    int scale_row = in_quad % 2 ? rows[1] : rows[0];
    for (int step = 0; step < steps; ++step) {
        u32 from_a[4], from_b[2];
        for (int r = 0; r < 4; ++r) from_a[r] = a[(rows[r % 2] * steps + step) * 8 + r / 2 * 4 + in_quad];
        for (int r = 0; r < 2; ++r) from_b[r] = b[(column * steps + step) * 8 + r * 4 + in_quad];
        u32 sfa = a_scales[scale_row * steps + step], sfb = b_scales[column * steps + step];
        sm120::mma<mxf4, e2m1, e2m1>(accum, from_a, from_b, {sfa, 0, 0}, {sfb, 0, 0});
    }
    // endregion
    store_accum(c, accum, top, left, m, n);
}
