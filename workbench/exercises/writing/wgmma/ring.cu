#include "../parts/hopper.cuh"

constexpr int TILE_M = 128, TILE_N = 256, STAGES = 4, THREADS = TILE_M / 64 * 128;

#include "../parts/multiply_stage.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/store_accum.cuh"

constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;

__global__ void __launch_bounds__(THREADS)
ring(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N, steps = ceil_div(k, 64);
    float accum[TILE_N / 2] = {};

    // Make a barrier for each stage, and fill the ring. Then multiply each step, and refill the stage that it frees.
    // region: ring
    __shared__ u64 full_barriers[STAGES];
    auto stage_of = [](int step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; };
    auto full_of = [](int step) { return shared_address(&full_barriers[step % STAGES]); };
    auto load = [&](int step) {
        if (threadIdx.x == 0 && step < steps) load_stage(stage_of(step), full_of(step), a, b, top, left, step);
    };
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; ++stage) mbarrier_init(full_of(stage), 1);
        fence_mbarrier_init();
    }
    __syncthreads();
    for (int step = 0; step < STAGES; ++step) load(step);
    for (int step = 0; step < steps; ++step) {
        mbarrier_wait(full_of(step), step / STAGES % 2);
        multiply_stage(accum, stage_of(step));
        wgmma_wait<0>();
        __syncthreads();  // every warpgroup has read the stage
        load(step + STAGES);
    }
    // endregion
    fence_operands(accum);
    store_accum(c, accum, top + 16 * warp_index(), left, m, n);
}
