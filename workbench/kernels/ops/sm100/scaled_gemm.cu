// Blackwell's block-scaled GEMM. Its tiles are typed as bytes, whatever they hold. From config.cuh:
//   Out, THREADS                      the result's type, and a block's threads
//   STAGES, STAGE_BYTES               the ring's length, and a stage's size
//   SCALES                            the tiles of scales along a stage's K
//   A_SCALES_OFFSET, B_SCALES_OFFSET  where in a stage they lie
//   A_TENSOR_SCALED, B_TENSOR_SCALED  whether an operand has a scale for the whole tensor too
//   STAGED, PAIRS                     whether TMA stores the result, and whether a thread can store pairs
//   STAGING_BUFFERS, STAGING_OFFSET   a warp's buffers for the result, and where they lie
#include "block.cuh"
#include "store.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
scaled_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
            const __grid_constant__ TensorMap a_scales, const __grid_constant__ TensorMap b_scales,
            const __grid_constant__ TensorMap out_map, const float* a_tensor_scale, const float* b_tensor_scale,
            Out* out, int m, int n, const Schedule schedule) {
    TileScheduler tiles{schedule};
    using Staging = StagedStore<Out, STAGING_BUFFERS, true>;
    Staging staging{out_map, out_map, dynamic_shared() + STAGING_OFFSET + tmem_first_lane() / 32 * Staging::WARP_BYTES};

    // region: load-scales
    // The maps see a tile of scales as 64 words of 8 bytes. Each block of a pair makes all of the tile's columns, so it
    // needs all of B's scales, though it loads only half of B.
    auto load = [&](const Rings& rings, Cursor<STAGES> at, Work work, int step) {
        int row = tiles.row(work), column = tiles.column(work);
        u32 stage = dynamic_shared() + at.stage * STAGE_BYTES, full = rings.stages.full(at.stage);
        load_tiles(rings, at, a, b, tiles.cluster.m, row, column, step);
        tma_load(stage + A_SCALES_OFFSET, counted_by_leader(a_scales), step * SCALES * 64, row / 128, full);
        tma_load(stage + B_SCALES_OFFSET, counted_by_leader(b_scales), step * SCALES * 64, column / 128, full);
    };
    // endregion
    run_block(tiles, load, [&](Work, int row, int column, const float (&accum)[PIECE / 2]) {
        Matrix<Out> result{out, m, n, n, 1};
        float a_scale = A_TENSOR_SCALED ? *a_tensor_scale : 1.0f, b_scale = B_TENSOR_SCALED ? *b_tensor_scale : 1.0f;
        if constexpr (STAGED) staging.store<PIECE>(result, row, column, fragments_of(accum, a_scale, b_scale));
        else store_direct<PIECE, PAIRS>(result, row, column, fragments_of(accum, a_scale, b_scale));
    });
    if (STAGED) staging.finish();
}
