// SM120's GEMM, for every narrow format. One thread of warpgroup 0 keeps a ring of stages full by TMA. Eight consumer
// warps multiply with mma.sync: all on one tile, or in ping-pong, where each four take every other tile and store it
// while the others multiply. Blocks are persistent. From config.cuh:
//   Out, THREADS                      the result's type, and a block's threads
//   TILE_M, TILE_N, WARP_M            a tile's rows and columns, and a warp's rows
//   A_TENSOR_SCALED, B_TENSOR_SCALED  whether an operand has a scale for the whole tensor
//   STAGES, STAGE_BYTES, PINGPONG     the ring's length, a stage's size, and whether the consumers take turns
//   STAGING_OFFSET, BARRIERS_OFFSET   where the result's buffers and the barriers lie
//   STAGED, PAIRS                     whether TMA stores the result, and whether a thread can store pairs
#include "stage.cuh"
#include "store.cuh"

constexpr int TURNS = PINGPONG ? 2 : 1, TILE_WARPS = 8 / TURNS;

__device__ void consume(const Pipeline<STAGES>& pipeline, const Schedule& schedule, const Matrix<Out>& out,
                        const TensorMap& out_map, float a_scale, float b_scale) {
    int warp = warp_index() - 4, turn = warp / TILE_WARPS;
    int row = warp % TILE_WARPS / 2 * WARP_M, column = warp % 2 * WARP_N;
    using Staging = StagedStore<Out, 1, true>;
    Staging staging{out_map, out_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};

    Cursor<STAGES> read;
    for (int index = blockIdx.x + turn * gridDim.x; index < schedule.count; index += TURNS * gridDim.x) {
        Work work = schedule.at(index);

        // The tile before this one is the other warpgroup's: pass over its stages, and wait until it has read them all.
        if (PINGPONG && index != blockIdx.x) {
            read.skip(work.steps);
            named_barrier_sync(1 + turn, 256);
        }

        // region: main-loop
        // mma.sync has its operands in registers, so a stage is free as soon as the warp has loaded from it.
        Accum accum = {};
#pragma unroll 1
        for (int step = 0; step < work.steps; ++step, read.advance()) {
            pipeline.wait_full(read);
            multiply_stage(accum, dynamic_shared() + read.stage * STAGE_BYTES, row, column);
            fence_proxy_async();  // these loads come before TMA's next write to the stage
            __syncwarp();
            pipeline.release(read.stage);
        }
        // endregion
        if (PINGPONG && index + gridDim.x < schedule.count) named_barrier_arrive(2 - turn, 256);  // the other's turn

        // region: store
        // The instruction knows only the blocks' scales. Those of the whole tensors come last.
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            auto values = fragments_of(accum[mma_m], a_scale, b_scale);
            int first_row = work.m * TILE_M + row + 16 * mma_m, first_column = work.n * TILE_N + column;
            if constexpr (STAGED) staging.store<WARP_N>(out, first_row, first_column, values);
            else store_direct<WARP_N, PAIRS>(out, first_row, first_column, values);
        }
        // endregion
    }
    if (STAGED) staging.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
narrow_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
            const __grid_constant__ TensorMap a_scales, const __grid_constant__ TensorMap b_scales,
            const __grid_constant__ TensorMap out_map, const float* a_tensor_scale, const float* b_tensor_scale,
            Out* out, int m, int n, const Schedule schedule) {
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    int warp = prologue([&] { pipeline.init(TILE_WARPS); }, nullptr, [] { __syncthreads(); });

    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        load_stage(pipeline, write, {a, b, a_scales, b_scales}, work.m * TILE_M, work.n * TILE_N, step);
    };
    split_roles(warp, [&] { if (warp == 0 && elect_one()) produce<true>(pipeline, {schedule}, load); }, [&] {
        float a_scale = A_TENSOR_SCALED ? *a_tensor_scale : 1.0f, b_scale = B_TENSOR_SCALED ? *b_tensor_scale : 1.0f;
        consume(pipeline, schedule, {out, m, n, n, 1}, out_map, a_scale, b_scale);
    });
}
