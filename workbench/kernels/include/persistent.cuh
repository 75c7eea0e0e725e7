// What persistent GEMMs share: a producer and its consumers walk over the same tiles. From config.cuh:
//   TILE_M, TILE_N, TILE_K  a block's rows and columns of the result, and a stage's K
#pragma once
#include "operands.cuh"
#include "roles.cuh"
#include "schedule.cuh"
#include "stamps.cuh"

// region: persistent
// Of n clusters, each takes every nth piece of work. With as many clusters as pieces it takes one. With only as many
// as the GPU holds, the blocks stay ("persistent"), and a tile's first loads overlap the last one's epilogue.
struct TileScheduler {
    const Schedule& schedule;
    ClusterCoord cluster{ClusterCoord::SIZE > 1 ? cluster_rank() : 0};
    int first = blockIdx.x / ClusterCoord::SIZE, stride = gridDim.x / ClusterCoord::SIZE;

    __device__ int row(Work work) const { return (work.m * CLUSTER_M + cluster.m) * TILE_M; }
    __device__ int column(Work work) const { return (work.n * CLUSTER_N + cluster.n) * TILE_N; }
};
// endregion

// region: producer
// One thread keeps the ring full, tile after tile. `load(write, work, step)` starts the loads of one stage.
// WHOLE_TILES says that there are no clusters, and no splits of K.
template <bool WHOLE_TILES = false, class Load, bool ON = false>
__device__ void produce(Pipeline<STAGES> pipeline, const TileScheduler& tiles, Load load, Stamps<ON> stamps = {}) {
    Cursor<STAGES> write;
    for (int index = tiles.first; index < tiles.schedule.count; index += WHOLE_TILES ? int(gridDim.x) : tiles.stride) {
        Work work = tiles.schedule.at(index);
        int first_step = WHOLE_TILES ? 0 : work.first_step;
#pragma unroll 1
        for (int step = first_step; step < first_step + work.steps; ++step, write.advance()) {
            stamps.begin(Doing::WaitEmpty, write.stage);
            pipeline.wait_empty(write);
            stamps.begin(Doing::Load, write.stage);
            load(write, work, step);
        }
    }
    stamps.begin(Doing::Nothing);
    let_next_kernel_start();  // it can set itself up while the last stages are multiplied
    if (ClusterCoord::SIZE > 1) pipeline.drain(write);
}
// endregion

// region: release
// A warp gives a stage back to every producer that writes into it.
__device__ inline void release(const Pipeline<STAGES>& pipeline, u32 stage, ClusterCoord cluster) {
    if (ClusterCoord::SIZE == 1) pipeline.release(stage);
    else pipeline.release(stage, cluster.mask_a() | cluster.mask_b());
}
// endregion

// Calls `visit(work, k)` for what the block's first `steps` stages will hold.
template <class Visit> __device__ inline void for_first_steps(const TileScheduler& tiles, int steps, Visit visit) {
    Work work = tiles.schedule.at(tiles.first);
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + min(work.steps, steps); ++step) visit(work, step * TILE_K);
}

// While the previous kernel finishes, ask L2 for those.
template <class Map> __device__ inline void warm_up(const TileScheduler& tiles, const Map& a, const Map& b, int steps) {
    for_first_steps(tiles, steps, [&](Work work, int k) {
        TileA::prefetch<CLUSTER_N>(a, tiles.row(work), k, tiles.cluster.n);
        TileB::prefetch<CLUSTER_M>(b, tiles.column(work), k, tiles.cluster.m);
    });
}

// Other blocks of the cluster arrive on this block's barriers, so all must have made theirs before any goes on.
template <int CLUSTER_K = 1> __device__ inline void sync_cluster() {
    __syncwarp();
    if (ClusterCoord::SIZE * CLUSTER_K > 1) cluster_sync_relaxed();
    else __syncthreads();
}
