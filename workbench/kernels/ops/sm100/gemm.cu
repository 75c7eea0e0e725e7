// Blackwell's GEMM for bf16 and f16, with the epilogue of every other form. From config.cuh:
//   Out, Addend, Bias, THREADS       the types of the result, c and the bias, and a block's threads
//   STAGED, PAIRS                    whether TMA stores the result, and whether a thread can store pairs
//   STAGING_BUFFERS, STAGING_OFFSET  a warp's buffers for the result, and where they lie
//   STAGES                           the length of the ring of stages
#include "../gemm/epilogue.cuh"
#include "block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Out* out, const Addend* c,
     const Bias* bias, const Problem problem, const Schedule schedule, const __grid_constant__ TensorMap out_map) {
    TileScheduler tiles{schedule};
    using Staging = StagedStore<Out, STAGING_BUFFERS, true>;
    Staging staging{out_map, out_map, dynamic_shared() + STAGING_OFFSET + tmem_first_lane() / 32 * Staging::WARP_BYTES};

    auto load = [&](const Rings& rings, Cursor<STAGES> at, Work work, int step) {
        Layers layers = problem.batch.at(work.product);
        load_tiles(rings, at, layer_of(a, layers.a), layer_of(b, layers.b), tiles.cluster.m, tiles.row(work),
                   tiles.column(work), step);
    };
    run_block(tiles, load, [&](Work work, int row, int column, const float (&accum)[PIECE / 2]) {
        Epilogue epilogue{problem, out, c, bias, problem.batch.at(work.product)};
        Columns<PIECE> columns(epilogue, column);
        columns.spread_bias();
        if constexpr (STAGED) staging.store<PIECE>(epilogue.output(0), row, column, columns.finished(accum, row));
        else store_direct<PIECE, PAIRS>(epilogue.output(0), row, column, columns.finished(accum, row));
    });
    if (STAGED) staging.finish();
}
