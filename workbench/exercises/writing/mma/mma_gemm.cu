#include "../parts/warp_tiles.cuh"

#include "../parts/copy_rows.cuh"

#include "../parts/warp_stage.cuh"

#include "../parts/store_accum.cuh"

constexpr int SHARED_BYTES = STAGE_BYTES;

__global__ void __launch_bounds__(THREADS) mma_gemm(bf16* c, const bf16* a, const bf16* b, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N;
    u32 stage = dynamic_shared();
    float accum[TILE_N / 2] = {};

    // For each 64 of K, fill the stage and multiply it.
    // region: mma_gemm
    for (int first = 0; first < k; first += 64) {
        copy_rows(stage, TILE_M, a, top, first, m, k);
        copy_rows(stage + A_BYTES, TILE_N, b, left, first, n, k);
        __syncthreads();  // the stage is full
        multiply_stage(accum, stage);
        __syncthreads();  // all have read it
    }
    // endregion
    store_accum(c, accum, top + threadIdx.x / 32 * 16, left, m, n);
}
