// FP8 by FP8, with float32 scales that change every 128 of K. A stage holds those 128. The tensor cores sum one
// stage into a scratch accumulator, where they keep only 13 bits, and the CUDA cores scale that and add it to the
// real accumulators: "promotion". While one consumer promotes, the other's wgmmas keep the tensor cores busy.
// From config.cuh:
//   In, Out, TileA                           the types of the operands, the result, and x's tile in shared memory
//   TileB, TILE_M, TILE_N, TILE_K            w's tile, a block's rows and columns of the result, and a stage's K
//   THREADS, CONSUMERS, MMA_M                a block's threads and consumers, and how many times 64 rows each has
//   PIECE, PROMOTE_STEPS                     the columns of one wgmma, and the stages between two promotions
//   CLUSTER_M, CLUSTER_N, SPLIT_K            a cluster's blocks along M, N and K
//   STAGES, STAGING_BUFFERS, STAGING_OFFSET  the ring's length, a warp's buffers for the result, and where they lie
//   TMA_STORE, PAIRS                         whether TMA can store the result, and a thread two neighbours at once
#include "cluster_reduce.cuh"
#include "fp8_scales.cuh"
#include "persistent.cuh"
#include "ring.cuh"

// A warpgroup makes its part of the tile in pieces of 64 rows by PIECE columns, so one scratch serves them all.
using Scratch = float[PIECE / 2];
using Accum = float[MMA_M][TILE_N / 2];

// 64 rows of x in a stage. wgmma reads them again for each piece, which is quicker than a way through registers
// unless the columns' scales need the bandwidth of shared memory.
constexpr bool X_IN_REGISTERS = COLUMN_SCALES && TILE_N > PIECE;
struct OperandA {
    u64 descriptor;
    u32 fragments[TILE_K / 32][4];

    __device__ OperandA(u64 descriptor, u32 stage, int row) : descriptor(descriptor) {
        // ldmatrix takes two FP8 for one element. Under the swizzle, 32 bytes further on is an XOR.
        u32 first = TileA::address(0, row + threadIdx.x / 32 % 4 * 16 + lane_index() % 16, lane_index() / 16 * 16);
#pragma unroll
        for (int i = 0; X_IN_REGISTERS && i < TILE_K / 32; ++i) ldmatrix_x4(fragments[i], stage + (first ^ 32 * i));
    }
};

// region: multiply-piece
// Four wgmmas of 32 along K. The first overwrites the scratch, unless it holds a stage that was not promoted.
__device__ inline void start_piece(Scratch& scratch, const OperandA& a, u64 b, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 32) {
        if (X_IN_REGISTERS) wgmma<In>(scratch, a.fragments[k / 32], b + k / 16, accumulate || k > 0);
        else wgmma<In>(scratch, a.descriptor + k / 16, b + k / 16, accumulate || k > 0);
    }
    wgmma_commit();
}
// endregion

// region: promote
// A lane's accumulators all lie in two rows. So with 128x128 blocks of w, two factors serve a whole piece, and
// promotion is one FFMA for each accumulator. A scale for each column doubles that work.
__device__ inline void promote(float* accum, const Scratch& scratch, const float (&factors)[2], u32 stage, int column) {
#pragma unroll
    for (int i = 0; i < PIECE / 2; ++i) {
        float factor = factors[i / 2 % 2];
        if (COLUMN_SCALES) factor = __fmul_rn(factor, column_scale(stage, column, i));
        accum[i] = fmaf(scratch[i], factor, accum[i]);
    }
}
// endregion

// region: step
// One stage. `due` says whether the scratch is promoted after it, and `accumulate` that it was not after the last.
// This warpgroup has no wgmma running between two pieces, so other work (`meanwhile`) goes beside the last one.
template <class Meanwhile>
__device__ inline void add_stage(Accum& accum, Scratch& scratch, Factors factors, const Pipeline<STAGES>& pipeline,
                                 u32 stage, int consumer, ClusterCoord cluster, bool accumulate, bool due,
                                 Meanwhile meanwhile) {
    int first_row = 64 * consumer * MMA_M;
    auto [x, w] = StageTiles(stage, first_row, stage_start(pipeline, 0));
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
        OperandA a(x.at(TileA::offset(64 * mma_m, 0)), stage_start(pipeline, stage), first_row + 64 * mma_m);
#pragma unroll
        for (int column = 0; column < TILE_N; column += PIECE) {
            bool last = mma_m == MMA_M - 1 && column == TILE_N - PIECE;
            start_piece(scratch, a, w.at(TileB::offset(column, 0)), accumulate);
            if (last) meanwhile();
            wgmma_wait<0>();
            fence_operands(scratch);
            if (last && !COLUMN_SCALES) release(pipeline, stage, cluster);  // before promoting, so loads start early
            if (due) promote(accum[mma_m] + column / 2, scratch, factors.of[mma_m][column / 128], stage, column);
        }
    }
    if (COLUMN_SCALES) {
        __syncwarp();  // one lane speaks for the reads of all
        release(pipeline, stage, cluster);
    }
}
// endregion

__device__ void consume(const Pipeline<STAGES>& pipeline, const TileScheduler& tiles, const Scales& scales,
                        const Matrix<Out>& out, const TensorMap& out_map) {
    int warp = warp_index() - 4, consumer = warp / 4, warp_row = consumer * MMA_M * 64 + warp % 4 * 16;
    using Staging = StagedStore<Out, STAGING_BUFFERS, TMA_STORE>;
    Staging staging{out_map, out_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    auto fetch = [&](Work work, int step) {
        return FourSteps(scales, tiles.row(work) + warp_row, tiles.column(work), work.first_step + step);
    };

    Cursor<STAGES> read;
    FourSteps coming = fetch(tiles.schedule.at(tiles.first), 0);
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        Scratch scratch;
        if (PROMOTE_STEPS > 1) define_for_cuda_12(scratch);
        // region: main-loop
        // Scales are fetched four steps at a time, and four steps ahead. Unrolling by four removes the test for it.
        Accum accum = {};
        Factors held;
        auto prepare = [&](int step) {
            if (step % 4 == 0) held = coming.multiplied(), coming = fetch(work, step + 4);
            if (step < work.steps) pipeline.wait_full(read);
        };
        prepare(0);
#pragma unroll(COLUMN_SCALES ? 1 : 4)  // the columns' scales leave no registers for that
        for (int step = 0; step < work.steps; ++step) {
            bool due = (step + 1) % PROMOTE_STEPS == 0 || step + 1 == work.steps;
            add_stage(accum, scratch, held.from_lane(step % 4), pipeline, read.stage, consumer, tiles.cluster,
                      step % PROMOTE_STEPS > 0, due, [&] { read.advance(), prepare(step + 1); });
        }
        // endregion

        int row = tiles.row(work), column = tiles.column(work);
        if constexpr (SPLIT_K > 1) {  // the block has just this piece of work
            ClusterReduce<TILE_M, TILE_N, SPLIT_K, 128 * CONSUMERS> reduce;
            reduce.put<false>(accum, warp_row);
            reduce.store<PAIRS>(out, row, column, 1.0f);
            break;
        }

        // The next tile's first scales arrive during the store.
        if (index + tiles.stride < tiles.schedule.count) coming = fetch(tiles.schedule.at(index + tiles.stride), 0);
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m)
            staging.store<TILE_N>(out, row + warp_row + 64 * mma_m, column, fragments_of(accum[mma_m]));
    }
    staging.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
linear_fp8(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w, const float* x_scales,
           const float* w_scales, const __grid_constant__ TensorMap w_scales_map, Out* out,
           const __grid_constant__ TensorMap out_map, const Problem problem, const Schedule schedule) {
    Pipeline<STAGES> pipeline = find_pipeline();
    TileScheduler tiles{schedule};
    if (SPLIT_K > 1) tiles.first = piece_of_cluster<SPLIT_K>(schedule.tiles.value);
    int warp = prologue([&] { pipeline.init(4 * CONSUMERS * (CLUSTER_M + CLUSTER_N - 1)); },
                        [&] { warm_up(tiles, x, w, 1); }, [] { sync_cluster(); }, TMA_STORE ? &out_map : nullptr);

    Scales scales{x_scales, w_scales, problem, schedule.steps};
    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        if (COLUMN_SCALES) load_column_scales(pipeline, write.stage, w_scales_map, tiles.column(work), step);
        load_stage(pipeline, write, x, w, tiles.row(work), tiles.column(work), step * TILE_K, tiles.cluster);
    };
    split_roles(warp, [&] { if (warp == 0 && elect_one()) produce(pipeline, tiles, load); },
                [&] { consume(pipeline, tiles, scales, {out, problem.m, problem.n, problem.n, 1}, out_map); });
}
