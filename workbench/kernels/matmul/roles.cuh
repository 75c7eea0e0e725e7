// What the dense, FP8 and sparse kernels share. In each, a producer and its consumers walk over the same tiles.
#pragma once
#include "schedule.cuh"
#include "stage.cuh"

// region: persistent
// A cluster takes every so-manyth piece of work. With as many clusters as pieces it takes one; with only as many
// as the GPU holds, the blocks stay ("persistent"), and a tile's first loads overlap the last one's epilogue.
struct Tiles {
    const Schedule& schedule;
    Place place{Place::SIZE > 1 ? cluster_rank() : 0};
    int first = blockIdx.x / Place::SIZE, stride = gridDim.x / Place::SIZE;

    __device__ int row(Work work) const { return (work.m * CLUSTER_M + place.m) * TILE_M; }
    __device__ int column(Work work) const { return (work.n * CLUSTER_N + place.n) * TILE_N; }
};
// endregion

// region: release
// A warp gives a stage back to every producer that writes into it.
__device__ inline void release(const Pipeline<STAGES>& pipeline, u32 stage, Place place) {
    if (Place::SIZE == 1) pipeline.release(stage);
    else pipeline.release(stage, place.mask_a() | place.mask_b());
}
// endregion

// While the previous kernel finishes, ask L2 for what the first `steps` stages will hold.
__device__ inline void warm_up(const Tiles& tiles, const TensorMap& a, const TensorMap& b, int steps) {
    Work work = tiles.schedule.at(tiles.first);
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + min(work.steps, steps); ++step) {
        TileA::prefetch<CLUSTER_N>(a, tiles.row(work), step * TILE_K, tiles.place.n);
        TileB::prefetch<CLUSTER_M>(b, tiles.column(work), step * TILE_K, tiles.place.m);
    }
}

// Wait until every block of the cluster has made its barriers, and then for the kernel before this one.
__device__ inline void start_together() {
    __syncwarp();
    if (Place::SIZE > 1) cluster_sync_relaxed();
    else __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();
}
