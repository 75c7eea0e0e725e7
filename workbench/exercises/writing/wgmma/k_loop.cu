#include "../parts/hopper.cuh"

constexpr int TILE_M = 128, TILE_N = 256, THREADS = TILE_M / 64 * 128;

#include "../parts/multiply_stage.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/one_barrier.cuh"

#include "../parts/store_accum.cuh"

constexpr int SHARED_BYTES = STAGE_BYTES;

__global__ void __launch_bounds__(THREADS)
k_loop(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N, steps = ceil_div(k, 64);
    u32 stage = dynamic_shared(), full = make_barrier();
    float accum[TILE_N / 2] = {};

    // For each step, load the stage and multiply it.
    // region: k_loop
    for (int step = 0; step < steps; ++step) {
        if (threadIdx.x == 0) load_stage(stage, full, a, b, top, left, step);
        mbarrier_wait(full, step % 2);
        multiply_stage(accum, stage);
        wgmma_wait<0>();
        __syncthreads();  // every warpgroup has read the stage
    }
    // endregion
    fence_operands(accum);
    store_accum(c, accum, top + 16 * warp_index(), left, m, n);
}
