#include "../parts/hopper.cuh"

constexpr int TILE_M = 64, TILE_N = 64, THREADS = 128;

#include "../parts/multiply_stage.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/one_barrier.cuh"

#include "../parts/store_accum.cuh"

constexpr int SHARED_BYTES = STAGE_BYTES;

// `c` is one tile, 64 x 64. `partials` has room for one such tile for each block. `arrived` is 0.
__global__ void __launch_bounds__(THREADS)
split_k(float* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* partials,
        int* arrived, int k) {
    u32 stage = dynamic_shared(), full = make_barrier();
    float accum[TILE_N / 2] = {};

    // The loop of k_loop, over this block's share of the steps.
    for (int step = blockIdx.x, turn = 0; step < ceil_div(k, 64); step += gridDim.x, ++turn) {
        if (threadIdx.x == 0) load_stage(stage, full, a, b, 0, 0, step);
        mbarrier_wait(full, turn % 2);
        multiply_stage(accum, stage);
        wgmma_wait<0>();
        __syncthreads();
    }
    fence_operands(accum);
    store_accum(partials + blockIdx.x * 64 * 64, accum, 16 * warp_index(), 0, 64, 64);

    // Publish this block's partial tile. The last block to do so adds them all up, and sets `arrived` back to 0.
    // region: split_k
    __shared__ bool is_last;
    __syncthreads();  // every thread's stores are now behind thread 0
    if (threadIdx.x == 0) {
        __threadfence();  // the release
        is_last = atomicAdd(arrived, 1) == gridDim.x - 1;
        __threadfence();  // the acquire
    }
    __syncthreads();
    if (!is_last) return;
    for (int i = threadIdx.x; i < 64 * 64; i += THREADS) {
        float sum = 0;
        for (int block = 0; block < gridDim.x; ++block) sum += partials[block * 64 * 64 + i];
        c[i] = sum;
    }
    if (threadIdx.x == 0) *arrived = 0;
    // endregion
}
