#include "../parts/blackwell.cuh"

// Warps 0 to 3 are the epilogue. A stage is A's rows and then B's, for 64 of K.
constexpr int TILE_M = 128, TILE_N = 128, STAGES = 4, PRODUCER = 4, ISSUER = 5, THREADS = 192;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128, SHARED_BYTES = STAGES * STAGE_BYTES;

#include "../parts/ring.cuh"

#include "../parts/accumulators.cuh"

#include "../parts/load_stage.cuh"

// One thread starts a stage's four products. If it is not to `accumulate`, the first overwrites the accumulator.
__device__ void multiply_stage(u32 accum, u32 stage, bool accumulate) {
    for (int slice = 0; slice < 4; ++slice)
        tcgen05_mma(accum, describe(stage + 32 * slice), describe(stage + A_BYTES + 32 * slice),
                    instruction_descriptor<bf16>(TILE_M, TILE_N), accumulate || slice > 0);
}

// The issuer's thread starts all the products of a tile. It moves `turn` on by one for each step.
__device__ void issue(u32& turn, u32 tile, int steps) {
    // region: two_accumulators
    mbarrier_wait(accum_empty_of(tile), tile / 2 % 2 ^ 1);  // for the first two tiles this returns at once
    for (int step = 0; step < steps; ++step, ++turn) {
        mbarrier_wait(full_of(turn), turn / STAGES % 2);
        tcgen05_fence_after();
        multiply_stage(accum_of(tile), stage_of(turn), step > 0);
        tcgen05_commit(empty_of(turn));
    }
    tcgen05_commit(accum_full_of(tile));
    // endregion
}

// Each epilogue warp stores its rows of a tile, and gives the accumulator back.
__device__ void finish(u32 tile, bf16* c, int top, int left, int m, int n) {
    // region: two_accumulators
    mbarrier_wait(accum_full_of(tile), tile / 2 % 2);
    tcgen05_fence_after();
    store_rows(c, accum_of(tile), top, left, m, n);
    tcgen05_fence_before();
    __syncwarp();
    if (lane_index() == 0) mbarrier_arrive(accum_empty_of(tile));
    // endregion
}

__global__ void __launch_bounds__(THREADS)
two_accumulators(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n,
                 int k) {
    int down = ceil_div(m, TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(1), make_accum_barriers(4);
    __syncwarp();
    if (warp == 0) tmem_allocate(shared_address(&slot), 2 * TILE_N);
    __syncthreads();

    bool elected = elect_one();
    u32 turn = 0, tile = 0;
    for (int index = blockIdx.x; index < down * across; index += gridDim.x, ++tile) {
        int top = index % down * TILE_M, left = index / down * TILE_N;
        if (warp < 4) finish(tile, c, top, left, m, n);
        if (warp == ISSUER && elected) issue(turn, tile, steps);
        if (warp == PRODUCER && elected)
            for (int step = 0; step < steps; ++step, ++turn) {
                mbarrier_wait(empty_of(turn), turn / STAGES % 2 ^ 1);
                load_stage(stage_of(turn), full_of(turn), a, b, top, left, step);
            }
    }

    __syncwarp();
    tcgen05_fence_before(), __syncthreads(), tcgen05_fence_after();
    if (warp == 0) tmem_free(slot, 2 * TILE_N);
}
