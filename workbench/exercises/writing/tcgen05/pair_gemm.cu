#include "../parts/blackwell.cuh"

// A block makes TILE_M x TILE_N results, and so a pair makes twice the rows. A stage has only half of B's rows.
constexpr int TILE_M = 128, TILE_N = 128, STAGES = 4, PRODUCER = 4, ISSUER = 5, THREADS = 192;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N / 2 * 128, SHARED_BYTES = STAGES * STAGE_BYTES;

#include "../parts/ring.cuh"

#include "../parts/accumulators.cuh"

// One thread of each block starts to load its part of a step. The block's own results are at (top, left).
__device__ void load_stage(u32 stage, u32 full, const TensorMap& a, const TensorMap& b, int top, int left, int step) {
    // region: pair_gemm
    if (cluster_rank() == 0) mbarrier_arrive_expect(full, 2 * STAGE_BYTES);
    tma_load_for_pair(stage, a, 64 * step, top, full);
    tma_load_for_pair(stage + A_BYTES, b, 64 * step, left + cluster_rank() * TILE_N / 2, full);
    // endregion
}

// One thread starts a stage's four products, for both blocks. If it is not to `accumulate`, the first overwrites.
__device__ void multiply_stage(u32 accum, u32 stage, bool accumulate) {
    // region: pair_gemm
    for (int slice = 0; slice < 4; ++slice)
        tcgen05_mma<2>(accum, describe(stage + 32 * slice), describe(stage + A_BYTES + 32 * slice),
                       instruction_descriptor<bf16>(2 * TILE_M, TILE_N), accumulate || slice > 0);
    // endregion
}

// The leader's issuer starts all the products of a tile, for both blocks. It moves `turn` on by one for each step.
__device__ void issue(u32& turn, u32 tile, int steps) {
    // region: pair_gemm
    mbarrier_wait(accum_empty_of(tile), tile / 2 % 2 ^ 1);
    for (int step = 0; step < steps; ++step, ++turn) {
        mbarrier_wait(full_of(turn), turn / STAGES % 2);
        tcgen05_fence_after();
        multiply_stage(accum_of(tile), stage_of(turn), step > 0);
        tcgen05_commit<2>(empty_of(turn));
    }
    tcgen05_commit<2>(accum_full_of(tile));
    // endregion
}

// Each epilogue warp of each block stores its rows of a tile, and gives the accumulator back.
__device__ void finish(u32 tile, bf16* c, int top, int left, int m, int n) {
    // region: pair_gemm
    mbarrier_wait(accum_full_of(tile), tile / 2 % 2);
    tcgen05_fence_after();
    store_rows(c, accum_of(tile), top, left, m, n);
    tcgen05_fence_before();
    __syncwarp();
    if (lane_index() == 0) mbarrier_arrive_in(0, accum_empty_of(tile));
    // endregion
}

__global__ void __cluster_dims__(2) __launch_bounds__(THREADS)
pair_gemm(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n, int k) {
    int down = ceil_div(m, 2 * TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(1), make_accum_barriers(8);  // the epilogue warps of both blocks
    __syncwarp();
    cluster_sync();
    if (warp == 0) tmem_allocate<2>(shared_address(&slot), 2 * TILE_N);
    cluster_sync();

    bool elected = elect_one();
    u32 turn = 0, tile = 0;
    for (int index = blockIdx.x / 2; index < down * across; index += gridDim.x / 2, ++tile) {
        int top = (index % down * 2 + cluster_rank()) * TILE_M, left = index / down * TILE_N;
        if (warp < 4) finish(tile, c, top, left, m, n);
        if (warp == ISSUER && elected && cluster_rank() == 0) issue(turn, tile, steps);
        if (warp == PRODUCER && elected)
            for (int step = 0; step < steps; ++step, ++turn) {
                mbarrier_wait(empty_of(turn), turn / STAGES % 2 ^ 1);
                load_stage(stage_of(turn), full_of(turn), a, b, top, left, step);
            }
    }

    __syncwarp();
    tcgen05_fence_before(), cluster_sync(), tcgen05_fence_after();
    if (warp == 0) tmem_free<2>(slot, 2 * TILE_N);
}
