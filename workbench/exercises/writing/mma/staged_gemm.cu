#include "cp_async.cuh"
#include "../parts/warp_tiles.cuh"

#include "../parts/warp_stage.cuh"

#include "../parts/store_accum.cuh"

constexpr int STAGES = 3, SHARED_BYTES = STAGES * STAGE_BYTES;
__device__ u32 stage_of(int step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; }

// The block starts to copy `height` rows into a tile, from (top, left) of a matrix. What lies outside becomes zeros.
__device__ void start_rows(u32 tile, int height, const bf16* matrix, int top, int left, int rows, int columns) {
    // region: staged_gemm
    for (int chunk = threadIdx.x; chunk < height * 8; chunk += THREADS) {
        int row = chunk / 8, k = chunk % 8 * 8;
        bool inside = top + row < rows && left + k < columns;
        const bf16* from = inside ? matrix + i64(top + row) * columns + left + k : matrix;
        cp_async_16(address_of(tile, row, k), from, inside ? 16 : 0);
    }
    // endregion
}

__global__ void __launch_bounds__(THREADS) staged_gemm(bf16* c, const bf16* a, const bf16* b, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N, steps = ceil_div(k, 64);
    float accum[TILE_N / 2] = {};

    // Multiply each step's stage while the copies of the next STAGES - 1 steps are in flight.
    // region: staged_gemm
    auto start = [&](int step) {
        if (step < steps) {
            start_rows(stage_of(step), TILE_M, a, top, 64 * step, m, k);
            start_rows(stage_of(step) + A_BYTES, TILE_N, b, left, 64 * step, n, k);
        }
        cp_async_commit();  // even an empty group, so that the wait below always counts right
    };
    for (int step = 0; step < STAGES - 1; ++step) start(step);
    for (int step = 0; step < steps; ++step) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();  // this step's stage is full, and all have read the previous one
        start(step + STAGES - 1);
        multiply_stage(accum, stage_of(step));
    }
    // endregion
    store_accum(c, accum, top + threadIdx.x / 32 * 16, left, m, n);
}
