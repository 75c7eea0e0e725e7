// What both kernels share: where the ring lies in shared memory, and a block's work. From config.cuh:
//   STAGE_BYTES, BARRIERS_OFFSET  a stage's size, and where the barriers lie
//   SPLIT_K                       the blocks of a cluster that share a tile's K
#pragma once
#include "cluster_reduce.cuh"
#include "config.cuh"
#include "persistent.cuh"

// The shuffle keeps the address in a register. The compiler would work it out again at every step, slowly.
__device__ inline Pipeline<STAGES> find_pipeline() {
    return {__shfl_sync(0xffffffff, dynamic_shared(), 0) + BARRIERS_OFFSET};
}

__device__ inline u32 stage_start(const Pipeline<STAGES>& pipeline, u32 stage) {
    return pipeline.barriers - BARRIERS_OFFSET + stage * STAGE_BYTES;
}

// As `sync_cluster`, where a cluster may also be the parts of a split.
__device__ inline void sync_blocks() {
    if (SPLIT_K == 1) return sync_cluster();
    __syncwarp();
    cluster_sync_relaxed();
}

// With a split, a block has one piece of work.
__device__ inline TileScheduler find_tiles(const Schedule& schedule) {
    TileScheduler tiles{schedule};
    if (SPLIT_K > 1) tiles.first = piece_of_cluster<SPLIT_K>(schedule.tiles.value), tiles.stride = schedule.count;
    return tiles;
}

// The steps of all of a block's work.
__device__ inline int all_steps(const TileScheduler& tiles) {
    int pieces = SPLIT_K > 1 ? 1 : (tiles.schedule.count - 1 - tiles.first) / tiles.stride + 1;
    return pieces * tiles.schedule.at(tiles.first).steps;
}
