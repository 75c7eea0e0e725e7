// What all wgmma forms of the GEMM do with one stage: fill it, and multiply it.
#pragma once
#include "cluster.cuh"
#include "config.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

using Place = Cluster<CLUSTER_M, CLUSTER_N>;

// A warpgroup's part of the tile: SLABS slabs of 64 rows, each the result of one wgmma. A warp has 16 rows of each.
using Sums = float[SLABS][TILE_N / 2];

// region: load-stage
// One thread starts the loads of A at (row, k) and B at (column, k). In a cluster it fetches only its share of
// each tile, but the barrier expects the whole of both: the other shares come from the other blocks.
__device__ inline void load_stage(const Pipeline<STAGES>& pipeline, Cursor<STAGES> at, const TensorMap& a,
                                  const TensorMap& b, int row, int column, int k, Place place) {
    u32 stage = dynamic_shared() + at.stage * STAGE_BYTES;
    u32 barrier = pipeline.expect(at, TileA::BYTES + TileB::BYTES);
    TileA::load<CLUSTER_N>(stage, a, row, k, barrier, place.n, place.mask_a());
    TileB::load<CLUSTER_M>(stage + B_OFFSET, b, column, k, barrier, place.m, place.mask_b());
}
// endregion

// region: multiply-stage
// The descriptors of a stage's two tiles, with A's from `first_row`.
struct StageTiles {
    DescriptorIterator<STAGES, STAGE_BYTES> a, b;

    __device__ StageTiles(u32 stage, int first_row, u32 ring = dynamic_shared())
        : a(TileA::descriptor(ring + TileA::offset(first_row, 0))),
          b(TileB::descriptor(ring + B_OFFSET)) {
        a.reset(stage);
        b.reset(stage);
    }
};

// A warpgroup starts the wgmmas of one stage, for its rows from `first_row`, as one group.
__device__ inline void multiply_stage(Sums& sums, u32 stage, int first_row, bool accumulate) {
    auto [a, b] = StageTiles(stage, first_row);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
            // The first wgmma of a tile overwrites the sums, so nobody has to clear them.
            wgmma<In, TileA::MAJOR, TileB::MAJOR>(sums[slab], a.at(TileA::offset(64 * slab, k)),
                                                  b.at(TileB::offset(0, k)), accumulate || k > 0);
        }
    }
    wgmma_commit();
}
// endregion
