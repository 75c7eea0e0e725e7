// A stage that holds a tile of A and a tile of B: how TMA fills it, and how wgmma finds it. From config.cuh:
//   TileA, TileB                   the two tiles' types
//   STAGES, STAGE_BYTES, B_OFFSET  how many stages there are, their size, and where in one B starts
//   CLUSTER_M, CLUSTER_N           a cluster's blocks along M and along N
#pragma once
#include "cluster.cuh"
#include "config.cuh"
#include "pipeline.cuh"

using ClusterCoord = Cluster<CLUSTER_M, CLUSTER_N>;

// region: load-stage
// One thread starts the loads of A at (row, k) and B at (column, k). In a cluster it fetches only its share of
// each tile, but the barrier expects the whole of both: the other shares come from the other blocks.
template <class Map>
__device__ inline void load_stage(const Pipeline<STAGES>& pipeline, Cursor<STAGES> at, const Map& a, const Map& b,
                                  int row, int column, int k, ClusterCoord cluster) {
    u32 stage = dynamic_shared() + at.stage * STAGE_BYTES;
    u32 barrier = pipeline.expect(at, TileA::BYTES + TileB::BYTES);
    TileA::load<CLUSTER_N>(stage, a, row, k, barrier, cluster.n, cluster.mask_a());
    TileB::load<CLUSTER_M>(stage + B_OFFSET, b, column, k, barrier, cluster.m, cluster.mask_b());
}
// endregion

// region: stage-tiles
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
// endregion
