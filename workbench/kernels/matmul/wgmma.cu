// The GEMM with specialised warps. Warpgroup 0 is the producer: one of its threads keeps the ring of stages full.
// The others are consumers, which multiply and store. Cooperative consumers split each tile's rows between them;
// in ping-pong each takes every other tile, and stores it while the other multiplies.
#include "epilogue.cuh"
#include "roles.cuh"
#include "stamps.cuh"

constexpr int TEAMS = PINGPONG ? 2 : 1;  // how many tiles a block works on at once

// region: keep-b
// With KEEP_B all of a block's tiles lie in one column, and the ring is a whole number of tiles long. So from the
// second lap on, a stage already holds the B that it needs.
__device__ inline void load_a(const Pipeline<STAGES>& pipeline, Cursor<STAGES> at, const TensorMap& a, int row, int k,
                              Place place) {
    u32 stage = dynamic_shared() + at.stage * STAGE_BYTES;
    TileA::load<CLUSTER_N>(stage, a, row, k, pipeline.expect(at, TileA::BYTES), place.n, place.mask_a());
}
// endregion

// region: producer
__device__ void produce(const Pipeline<STAGES>& pipeline, const Tiles& tiles, const TensorMap& a, const TensorMap& b,
                        Stamps<STAMPS> stamps) {
    Cursor<STAGES> write;
    int loads = 0;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
#pragma unroll 1
        for (int step = work.first_step; step < work.first_step + work.steps; ++step, write.advance()) {
            stamps.begin(Doing::WaitEmpty, write.stage);
            pipeline.wait_empty(write);
            stamps.begin(Doing::Load, write.stage);
            if (KEEP_B && loads++ >= STAGES) load_a(pipeline, write, a, tiles.row(work), step * TILE_K, tiles.place);
            else load_stage(pipeline, write, a, b, tiles.row(work), tiles.column(work), step * TILE_K, tiles.place);
        }
    }
    stamps.begin(Doing::Nothing);
    if (Place::SIZE > 1) pipeline.drain(write);
}
// endregion

__device__ void consume(const Pipeline<STAGES>& pipeline, const Tiles& tiles, const Epilogue& epilogue,
                        const TensorMap& out_map, const TensorMap& out_tail_map, Stamps<STAMPS> stamps) {
    int warp = warp_index() - 4, consumer = warp / 4;
    int team = PINGPONG ? consumer : 0, first_row = PINGPONG ? 0 : consumer * SLABS * 64;
    using Staging = StagedStore<Out, STAGING_BUFFERS, TMA_STORE>;
    Staging staging{out_map, out_tail_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    DeferredStore<Out, SLABS, TILE_N> deferred;

    Cursor<STAGES> read;
    int count = tiles.schedule.count;
    for (int index = tiles.first + team * tiles.stride; index < count; index += TEAMS * tiles.stride) {
        Work work = tiles.schedule.at(index);
        Columns<TILE_N> columns(epilogue, tiles.column(work));

        // region: ping-pong
        // The tile before this one is the other team's: pass over its stages, and wait until it has started them all.
        if (PINGPONG && index != tiles.first) {
            read.skip(tiles.schedule.at(index - tiles.stride).steps);
            stamps.begin(Doing::WaitTurn);
            named_barrier_sync(1 + team, 256);
        }
        // endregion

        Sums sums;
        define_for_cuda_12(sums);

        // region: main-loop
        // One step's wgmmas stay in flight while the next step's are started, so a stage is released a step late.
        u32 previous = 0;
#pragma unroll 1
        for (int step = 0; step < work.steps; ++step, read.advance()) {
            stamps.begin(Doing::WaitFull, read.stage);
            pipeline.wait_full(read);
            stamps.begin(Doing::Multiply, read.stage);
            multiply_stage(sums, read.stage, first_row, step > 0);
            wgmma_wait<1>();
            if (step > 0) release(pipeline, previous, tiles.place);
            previous = read.stage;
            if constexpr (DEFERRED) deferred.send_if_due(staging, step, work.steps);  // a piece of the tile before
        }
        // region: ping-pong
        if (PINGPONG && index + tiles.stride < count) named_barrier_arrive(2 - team, 256);  // the other team's turn
        // endregion
        if constexpr (DEFERRED) deferred.send_the_rest(staging);
        columns.spread_bias();
        wait_for_sums(sums);
        release(pipeline, previous, tiles.place);
        // endregion

        // region: store
        stamps.begin(Doing::Store);
        Matrix<Out> out = epilogue.output(work.split);
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
            int row = tiles.row(work) + first_row + 64 * slab + warp % 4 * 16, column = tiles.column(work);
            auto values = columns.finished(sums[slab], row);
            if constexpr (DEFERRED) deferred.hold(slab, out, row, column, values);
            else if constexpr (STAGED) staging.strip<TILE_N>(out, row, column, values);
            else store_direct<TILE_N, PAIRS>(out, row, column, values);
        }
        // endregion
    }
    if constexpr (DEFERRED) deferred.send_the_rest(staging);
    staging.finish();
    stamps.begin(Doing::Nothing);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Out* out, const Addend* c,
     const Bias* bias, const Problem problem, const Schedule schedule, const __grid_constant__ TensorMap out_map,
     const __grid_constant__ TensorMap out_tail_map, u64* stamp_buffer, int stamp_capacity) {
    // region: set-up
    // A stage is empty again when each warp that reads it has said so, in every block that this block sends to.
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    Tiles tiles{schedule};
    int warp = warp_index();
    if (warp == 0 && elect_one()) pipeline.init(4 * CONSUMERS / TEAMS * (CLUSTER_M + CLUSTER_N - 1));
    if (warp == 1 && elect_one()) warm_up(tiles, a, b, 2);
    if (warp == 2 && TMA_STORE && elect_one()) tma_prefetch_map(out_map);
    start_together();
    // endregion

    // region: roles
    // All warps start with equal registers. The producer needs few, and the consumers take the rest for their sums.
    if (warp < 4) {
        if (CONSUMERS > 1) give_up_registers<PRODUCER_REGISTERS>();
        if (warp == 0 && elect_one()) produce(pipeline, tiles, a, b, {stamp_buffer, stamp_capacity, true});
    } else {
        if (CONSUMERS > 1) take_registers<CONSUMER_REGISTERS>();
        consume(pipeline, tiles, {problem, out, c, bias}, out_map, out_tail_map,
                {stamp_buffer, stamp_capacity, threadIdx.x % 128 == 0});
    }
    // endregion
}
