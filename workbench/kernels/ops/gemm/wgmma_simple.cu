// The plainest GEMM on TMA and wgmma. One block makes one tile, and its first warp also asks for the loads.
// From config.cuh:
//   Out, Addend, Bias        the types of the result, c and the bias
//   TILE_M, TILE_N, TILE_K   a block's rows and columns of the result, and a stage's K
//   THREADS, MMA_M           a block's threads, and how many times 64 rows a warpgroup has
//   STAGES, BARRIERS_OFFSET  how many stages there are, and where their barriers lie
//   PAIRS                    whether two neighbours of the result can be stored at once
#include "epilogue.cuh"
#include "schedule.cuh"
#include "stage.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Out* out, const Addend* c,
     const Bias* bias, const Problem problem, const Schedule schedule) {
    Work work = schedule.at(blockIdx.x);
    Layers layers = problem.batch.at(work.product);
    int row = work.m * TILE_M, column = work.n * TILE_N;
    int warp = warp_index(), first_row = warp / 4 * MMA_M * 64;

    // A stage is empty again when every warp has released it.
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    if (threadIdx.x == 0) pipeline.init(THREADS / 32);
    __syncthreads();
    wait_for_previous_kernel();

    Accum accum;
    define_for_cuda_12(accum);

    // region: main-loop
    Cursor<STAGES> write, read;
    auto start_loads = [&](int step) {
        if (warp == 0 && step < work.steps && elect_one()) {
            pipeline.wait_empty(write);
            load_stage(pipeline, write, layer_of(a, layers.a), layer_of(b, layers.b), row, column,
                       (work.first_step + step) * TILE_K, ClusterCoord(0));
        }
        __syncwarp();
        write.advance();
    };

    // The loads run STAGES - 1 steps ahead. With one stage, loading and multiplying take turns.
    for (int step = 0; step < STAGES - 1; ++step) start_loads(step);
    for (int step = 0; step < work.steps; ++step, read.advance()) {
        start_loads(step + STAGES - 1);
        pipeline.wait_full(read);
        multiply_stage(accum, read.stage, first_row, step > 0);
        wait_for_accum(accum);
        pipeline.release(read.stage);
    }
    // endregion

    // Each lane writes the accumulators that it holds.
    Epilogue epilogue{problem, out, c, bias, layers};
    Columns<TILE_N> columns(epilogue, column);
    columns.spread_bias();
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
        int warp_row = row + first_row + 64 * mma_m + warp % 4 * 16;
        store_direct<TILE_N, PAIRS>(epilogue.output(work.split), warp_row, column,
                                    columns.finished(accum[mma_m], warp_row));
    }
}
