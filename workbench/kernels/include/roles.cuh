// How every kernel with a producer and consumers starts. From config.cuh:
//   CONSUMERS                               the warpgroups that multiply, beside the one that loads
//   PRODUCER_REGISTERS, CONSUMER_REGISTERS  what a thread of each role owns
#pragma once
#include "config.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

// region: prologue
// One thread of each of three warps has a job, so that the jobs overlap. `sync` then shows the new barriers to all
// who use them. None of this needs the previous kernel's results, so it runs while that kernel ends.
template <bool NEXT_MAY_START = true, class Init, class Prefetch, class Sync>
__device__ inline int prologue(Init init_barriers, Prefetch prefetch, Sync sync, const TensorMap* out_map = nullptr) {
    int warp = warp_index();
    if (warp == 0 && elect_one()) init_barriers();
    if constexpr (!same_type<Prefetch, decltype(nullptr)>)
        if (warp == 1 && elect_one()) prefetch();
    if (warp == 2 && out_map && elect_one()) tma_prefetch_map(*out_map);
    sync();
    wait_for_previous_kernel();
    if (NEXT_MAY_START) let_next_kernel_start();
    return warp;
}
// endregion

// region: roles
// All warps start with equal registers. The producer needs few, so the consumers take the rest for their accumulators.
template <class Producer, class Consumer>
__device__ inline void split_roles(int warp, Producer producer, Consumer consumer) {
    if (warp < 4) {
        if (CONSUMERS > 1) give_up_registers<PRODUCER_REGISTERS>();
        producer();
    } else {
        if (CONSUMERS > 1) take_registers<CONSUMER_REGISTERS>();
        consumer();
    }
}
// endregion
