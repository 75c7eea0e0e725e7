// FP8 by FP8, with float32 scales that change every 128 of K. A stage holds those 128. The tensor cores sum one
// stage into a scratch accumulator, where they keep only 13 bits, and the CUDA cores scale that and add it to the
// real accumulators: "promotion". While one consumer promotes, the others' wgmmas keep the tensor cores busy.
// From config.cuh:
//   In, Out, TileA                           the types of the operands, the result, and x's tile in shared memory
//   TileB, TILE_M, TILE_N, TILE_K            w's tile, a block's rows and columns of the result, and a stage's K
//   THREADS, CONSUMERS, MMA_M                a block's threads and consumers, and how many times 64 rows each has
//   PIECE, PROMOTE_STEPS                     the columns of one wgmma, and the stages between two promotions
//   CLUSTER_M, CLUSTER_N, SPLIT_K            a cluster's blocks along M, N and K
//   STAGES, STAGING_BUFFERS, STAGING_OFFSET  the ring's length, a warp's buffers for the result, and where they lie
//   B_OFFSET, SCALE_STAGES                   where in a stage w's tile lies, and the length of the scales' ring
//   TMA_STORE, BLOCKS_PER_SM                 whether TMA can store the result, and the blocks that must fit an SM
#include "fp8_scales.cuh"
#include "ring.cuh"

// The steps that a block asks L2 for while the previous kernel ends. Only one that shares its SM starts much earlier.
constexpr int WARM = BLOCKS_PER_SM > 1 ? 4 : 1;
constexpr int LEAD = 4;  // how many steps before its own last load it lets the next kernel start

// A warpgroup makes its part of the tile in pieces of 64 rows by PIECE columns, so one scratch serves them all.
using Scratch = float[PIECE / 2];
using Accum = float[MMA_M][TILE_N / 2];

__device__ inline auto split_sum(const Pipeline<STAGES>& pipeline) {
    return ClusterSum<SPLIT_K, 4 * CONSUMERS, MMA_M * TILE_N / 2>{pipeline.barriers + Pipeline<STAGES>::BYTES};
}

// region: multiply-piece
// Four wgmmas of 32 along K. The first overwrites the scratch, unless it holds a stage that was not promoted.
__device__ inline void start_piece(Scratch& scratch, u64 a, u64 b, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 32) wgmma<In>(scratch, a + k / 16, b + k / 16, accumulate || k > 0);
    wgmma_commit();
}
// endregion

// region: promote
// A lane's accumulators all lie in two rows. So with 128x128 blocks of w, two factors serve a whole block, and
// promotion is one FFMA for each accumulator. A scale for each column doubles that work.
template <class Factor>
__device__ inline void promote(float* accum, const Scratch& scratch, Factor factor_of, u32 column_scales, int column) {
#pragma unroll
    for (int i = 0; i < PIECE / 2; ++i) {
        float factor = factor_of(i / 2 % 2, column + i / 4 * 8);
        if (COLUMN_SCALES) factor = __fmul_rn(factor, column_scale(column_scales, column, i));
        accum[i] = fmaf(scratch[i], factor, accum[i]);
    }
}
// endregion

// Two consumers barely cover each other's promotions, so they feel every turn of the loop. The columns' scales leave
// no registers for unrolling.
constexpr int UNROLL = COLUMN_SCALES ? 1 : CONSUMERS == 2 ? 8 : 4;

// What a consumer needs of a step: its stage in each ring, and its rows' factors.
struct Step {
    u32 stage, columns_stage;
    Factors factors;
};

// region: step
// `due` says whether the scratch is promoted after this step, and `accumulate` that it was not after the last. This
// warpgroup has no wgmma running between two pieces, so all other work goes beside the first piece or the last.
template <class First, class Last>
__device__ inline void add_step(Accum& accum, Scratch& scratch, Step step, u32 column_scales, int edge,
                                const Pipeline<STAGES>& pipeline, int consumer, bool accumulate, bool due,
                                First beside_first, Last beside_last) {
    auto [x, w] = StageTiles(step.stage, 64 * consumer * MMA_M, stage_start(pipeline, 0));
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
#pragma unroll
        for (int column = 0; column < TILE_N; column += PIECE) {
            start_piece(scratch, x.at(TileA::offset(64 * mma_m, 0)), w.at(TileB::offset(column, 0)), accumulate);
            if (mma_m == 0 && column == 0) beside_first();
            if (mma_m == MMA_M - 1 && column == TILE_N - PIECE) beside_last();
            wgmma_wait<0>();
            fence_operands(scratch);
            auto factor_of = [&](int row, int column) { return step.factors.at(mma_m, row, column, edge); };
            if (due) promote(accum[mma_m] + column / 2, scratch, factor_of, column_scales, column);
        }
    }
}
// endregion

__device__ void consume(const Pipeline<STAGES>& pipeline, const TileScheduler& tiles, const Scales& scales,
                        const Matrix<Out>& out, const TensorMap& out_map, const TensorMap& out_tail) {
    int warp = warp_index() - 4, consumer = warp / 4, warp_row = consumer * MMA_M * 64 + warp % 4 * 16;
    using Staging = StagedStore<Out, STAGING_BUFFERS, TMA_STORE>;
    Staging staging{out_map, out_tail, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    auto first_scales = [&](int index) {
        Work work = tiles.schedule.at(index);
        return FourSteps(scales, tiles.row(work) + warp_row, tiles.column(work), work);
    };

    Cursor<STAGES> read;
    ColumnScales columns(pipeline);
    Cursor<SCALE_STAGES> read_columns;
    FourSteps coming = first_scales(tiles.first);
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        int edge = 128 - tiles.column(work) % 128;
        Scratch scratch;
        if (PROMOTE_STEPS > 1) define_for_cuda_12(scratch);
        // region: main-loop
        // Scales are fetched four steps at a time, and four steps ahead. Unrolling removes the tests for that.
        Accum accum = {};
        Factors held;
        Step last, next = {};
        auto prepare = [&](int step) {
            if (step % 4 == 0) held = coming.multiplied(), coming.fetch(scales.problem, work.steps - step - 4);
            next.factors = held.from_lane(step % 4);
            next.stage = read.stage;
            if (step == work.steps) return;
            if (COLUMN_SCALES && step % 4 == 0) next.columns_stage = columns.take(read_columns);
            pipeline.wait_full(read);
            read.advance();
        };
        // A stage is released a little late, beside the next step's wgmmas.
        auto release_last = [&](bool columns_too) {
            release(pipeline, last.stage, tiles.cluster);
            if (COLUMN_SCALES && columns_too) columns.release(last.columns_stage);
        };
        prepare(0);
#pragma unroll(UNROLL)
        for (int step = 0; step < work.steps; ++step) {
            bool accumulate = step % PROMOTE_STEPS > 0, due = (step + 1) % PROMOTE_STEPS == 0 || step + 1 == work.steps;
            Step now = next;
            add_step(accum, scratch, now, columns.of_step(now.columns_stage, step), edge, pipeline, consumer,
                     accumulate, due, [&] { if (step > 0) release_last(step % 4 == 0); }, [&] { prepare(step + 1); });
            last = now;
        }
        release_last(true);
        // endregion

        int row = tiles.row(work), column = tiles.column(work);
        if (SPLIT_K > 1 && !split_sum(pipeline).add(accum[0], warp)) break;

        // The next tile's first scales arrive during the store.
        bool more = SPLIT_K == 1 && index + tiles.stride < tiles.schedule.count;
        if (more) coming = first_scales(index + tiles.stride);
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M && (TILE_M >= 64 || warp_row < TILE_M); ++mma_m)
            staging.store<TILE_N>(out, row + warp_row + 64 * mma_m, column, fragments_of(accum[mma_m]));
        if (!more) break;
    }
    staging.finish();
}

// As `load_stage`, where x has only `rows` rows from `row` on. TMA is slow to fill rows with zeros, so the last rows
// have a map with a shorter box. What lies below them in the tile reaches only accumulators that are never stored.
__device__ inline void load_ragged_stage(const Pipeline<STAGES>& pipeline, Cursor<STAGES> at, const TensorMap& x,
                                         const TensorMap& x_tail, const TensorMap& w, int rows, int row, int column,
                                         int k, ClusterCoord cluster) {
    constexpr int SHARE = TILE_M / CLUSTER_N;
    u32 stage = stage_start(pipeline, at.stage);
    u32 barrier = pipeline.expect(at, min(max(rows, 0), TILE_M) * TILE_K + TileB::BYTES);
    rows -= cluster.n * SHARE;
    const TensorMap& map = rows < SHARE ? x_tail : x;
    if (rows > 0) TileA::load<CLUSTER_N>(stage, map, row, k, barrier, cluster.n, cluster.mask_a());
    TileB::load<CLUSTER_M>(stage + B_OFFSET, w, column, k, barrier, cluster.m, cluster.mask_b());
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
linear_fp8(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap x_tail,
           const __grid_constant__ TensorMap w, const float* x_scales, const float* w_scales, Out* out,
           const __grid_constant__ TensorMap out_map, const __grid_constant__ TensorMap out_tail,
           const Problem problem, const Schedule schedule) {
    Pipeline<STAGES> pipeline = find_pipeline();
    TileScheduler tiles = find_tiles(schedule);
    auto init = [&] {
        if (SPLIT_K > 1) split_sum(pipeline).init();
        if (COLUMN_SCALES) ColumnScales(pipeline).init();
        pipeline.init(4 * CONSUMERS * (CLUSTER_M + CLUSTER_N - 1));
    };
    auto prefetch = [&] { warm_up(tiles, problem.m < TILE_M / CLUSTER_N ? x_tail : x, w, WARM); };
    int warp = prologue<false>(init, prefetch, [] { sync_blocks(); }, TMA_STORE ? &out_map : nullptr);

    Scales scales{x_scales, w_scales, problem, schedule.steps};
    int left = all_steps(tiles);
    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        if (--left < LEAD) let_next_kernel_start();
        load_ragged_stage(pipeline, write, x, x_tail, w, problem.m - tiles.row(work), tiles.row(work),
                          tiles.column(work), step * TILE_K, tiles.cluster);
    };
    Matrix<Out> result{out, problem.m, problem.n, problem.n, 1};
    split_roles(warp, [&] {
        if (warp == 0 && elect_one()) produce(pipeline, tiles, load);
        if (warp > 0 && COLUMN_SCALES) ColumnScales(pipeline).fill(tiles, scales);
    }, [&] { consume(pipeline, tiles, scales, result, out_map, out_tail); });
}
