// The GEMM with specialised warps. Warpgroup 0 is the producer: one of its threads keeps the ring of stages full.
// The others are consumers, which multiply and store. Cooperative consumers split each tile's rows between them;
// in ping-pong each takes every other tile, and stores it while the other multiplies. From config.cuh:
//   Out, Addend, Bias                     the types of the result, c and the bias
//   TileA, TileB, TILE_N, TILE_K          the operands' tiles in shared memory, a tile's columns, and a stage's K
//   THREADS, CONSUMERS, MMA_M             a block's threads and consumers, and how many times 64 rows each has
//   CLUSTER_M, CLUSTER_N, CLUSTER_K       a cluster's blocks along M, along N and along K
//   STAGES, STAGE_BYTES                   the ring's length, and a stage's size
//   B_OFFSET, BARRIERS_OFFSET             where in a stage B starts, and where the barriers lie
//   STAGING_BUFFERS, STAGING_OFFSET       a warp's buffers for the result, and where they lie
//   STAGED, TMA_STORE, DEFERRED           whether the result goes through those, then by TMA, and a tile late
//   FLIP, TEAM                            whether it is transposed in them, and by how many warps together
//   PAIRS                                 whether two neighbours of the result can be stored at once
//   BATCH_AXES                            how many batch axes there are
//   PINGPONG, KEEP_B, STAMPS              GemmConfig's options of these names, and whether to write clock stamps
#include "cluster_reduce.cuh"
#include "edges.cuh"
#include "epilogue.cuh"
#include "persistent.cuh"
#include "stage.cuh"

constexpr int TURNS = PINGPONG ? 2 : 1;  // how many tiles a block works on at once

__device__ inline auto cluster_sum() {
    u32 barriers = dynamic_shared() + BARRIERS_OFFSET + Pipeline<STAGES>::BYTES;
    return ClusterSum<CLUSTER_K, 4 * CONSUMERS, MMA_M * TILE_N / 2>{barriers};
}

__device__ void consume(const Pipeline<STAGES>& pipeline, const TileScheduler& tiles, Epilogue epilogue,
                        const TensorMap& out_map, const TensorMap& out_tail_map, Stamps<STAMPS> stamps) {
    int warp = warp_index() - 4, consumer = warp / 4;
    int turn = PINGPONG ? consumer : 0, first_row = PINGPONG ? 0 : consumer * MMA_M * 64;
    using Staging = StagedStore<Out, STAGING_BUFFERS, TMA_STORE, FLIP, TEAM>;
    Staging staging{out_map, out_tail_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    DeferredStore<Out, MMA_M, TILE_N> deferred;

    Cursor<STAGES> read;
    int count = tiles.schedule.count;
    for (int index = tiles.first + turn * tiles.stride; index < count; index += TURNS * tiles.stride) {
        Work work = tiles.schedule.at(index);
        int column = tiles.column(work);
        epilogue.layers = epilogue.problem.batch.at(work.product);
        Columns<TILE_N> columns(epilogue, column);

        // region: ping-pong
        // The other consumer has the tile before this one. Skip its stages, and wait until it has started them all.
        if (PINGPONG && index != tiles.first) {
            read.skip(tiles.schedule.at(index - tiles.stride).steps);
            stamps.begin(Doing::WaitTurn);
            named_barrier_sync(1 + turn, 256);
        }
        // endregion

        Accum accum;
        define_for_cuda_12(accum);

        // region: main-loop
        // One step's wgmmas stay in flight while the next step's are started, so a stage is released a step late.
        u32 previous = 0;
#pragma unroll 1
        for (int step = 0; step < work.steps; ++step, read.advance()) {
            stamps.begin(Doing::WaitFull, read.stage);
            pipeline.wait_full(read);
            stamps.begin(Doing::Multiply, read.stage);
            multiply_stage(accum, read.stage, first_row, step > 0);
            wgmma_wait<1>();
            if (step > 0) release(pipeline, previous, tiles.cluster);
            previous = read.stage;
            if constexpr (DEFERRED) deferred.send_if_due(staging, step, work.steps);  // a piece of the tile before
        }
        // region: ping-pong
        if (PINGPONG && index + tiles.stride < count) named_barrier_arrive(2 - turn, 256);  // the other's turn
        // endregion
        if constexpr (DEFERRED) deferred.send_the_rest(staging);
        columns.spread_bias();
        wait_for_accum(accum);
        release(pipeline, previous, tiles.cluster);
        // endregion

        stamps.begin(Doing::Store);
        if (CLUSTER_K > 1 && !cluster_sum().add(accum[0], warp)) break;  // another block stores this warp's rows

        // region: store
        Matrix<Out> out = epilogue.output(CLUSTER_K > 1 ? 0 : work.split);
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            int row = tiles.row(work) + first_row + 64 * mma_m + warp % 4 * 16;
            auto values = columns.finished(accum[mma_m], row);
            if constexpr (DEFERRED) deferred.hold(mma_m, out, row, column, values);
            else if constexpr (STAGED) staging.store<TILE_N>(out, row, column, values);
            else store_direct<TILE_N, PAIRS>(out, row, column, values);
        }
        // endregion
    }
    if constexpr (DEFERRED) deferred.send_the_rest(staging);
    staging.finish();
    stamps.begin(Doing::Nothing);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap a_last,
     const __grid_constant__ TensorMap b_last, Out* out, const Addend* c, const Bias* bias, const Problem problem,
     const Schedule schedule, const __grid_constant__ TensorMap out_map, const __grid_constant__ TensorMap out_tail_map,
     u64* stamp_buffer, int stamp_room) {
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    TileScheduler tiles{schedule};
    if (CLUSTER_K > 1) tiles.first = piece_of_cluster<CLUSTER_K>(schedule.tiles.value);
    auto a_of = [&](Work work) -> Share<TileA, CLUSTER_N, (BATCH_AXES > 0)> {
        return {a, a_last, problem.m, tiles.row(work), tiles.cluster.n, problem.batch.at(work.product).a};
    };
    auto b_of = [&](Work work) -> Share<TileB, CLUSTER_M, (BATCH_AXES > 0)> {
        return {b, b_last, problem.n, tiles.column(work), tiles.cluster.m, problem.batch.at(work.product).b};
    };
    // A stage is empty again when each warp that reads it has said so, in every block that this block sends to.
    auto init = [&] {
        if (CLUSTER_K > 1) cluster_sum().init();
        pipeline.init(4 * CONSUMERS / TURNS * (CLUSTER_M + CLUSTER_N - 1));
    };
    auto prefetch = [&](Work work, int k) { a_of(work).prefetch(k), b_of(work).prefetch(k); };
    int warp = prologue<false>(init, [&] { for_first_steps(tiles, 2, prefetch); }, [] { sync_cluster<CLUSTER_K>(); },
                               TMA_STORE ? &out_map : nullptr);

    // region: keep-b
    // With KEEP_B all of a block's tiles lie in one column, and the ring is a whole number of tiles long. So from the
    // second lap on, a stage already holds the B that it needs.
    int loads = 0;
    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        bool kept = KEEP_B && loads++ >= STAGES;
        u32 stage = dynamic_shared() + write.stage * STAGE_BYTES;
        u32 barrier = pipeline.expect(write, a_of(work).bytes() + (kept ? 0 : b_of(work).bytes()));
        a_of(work).load(stage, step * TILE_K, barrier, tiles.cluster.mask_a());
        if (!kept) b_of(work).load(stage + B_OFFSET, step * TILE_K, barrier, tiles.cluster.mask_b());
    };
    // endregion

    // region: roles
    split_roles(warp, [&] {
        if (warp == 0 && elect_one()) produce(pipeline, tiles, load, Stamps<STAMPS>{stamp_buffer, stamp_room, true});
    }, [&] {
        Stamps<STAMPS> stamps{stamp_buffer, stamp_room, threadIdx.x % 128 == 0};
        consume(pipeline, tiles, {problem, out, c, bias}, out_map, out_tail_map, stamps);
    });
    // endregion
}
