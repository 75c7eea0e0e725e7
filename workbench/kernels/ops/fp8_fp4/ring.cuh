// Where the ring lies in shared memory, for both kernels. From config.cuh:
//   STAGE_BYTES, BARRIERS_OFFSET  a stage's size, and where the barriers lie
#pragma once
#include "config.cuh"
#include "pipeline.cuh"

// The shuffle keeps the address in a register. The compiler would work it out again at every step, slowly.
__device__ inline Pipeline<STAGES> find_pipeline() {
    return {__shfl_sync(0xffffffff, dynamic_shared(), 0) + BARRIERS_OFFSET};
}

__device__ inline u32 stage_start(const Pipeline<STAGES>& pipeline, u32 stage) {
    return pipeline.barriers - BARRIERS_OFFSET + stage * STAGE_BYTES;
}
