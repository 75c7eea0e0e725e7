// Hopper's barriers.
#include "hopper.cuh"

// One thread arrives, which ends the phase, and then sees that it has ended.
__global__ void mbarrier_alone(Stamp* stamps, int rounds, const u32*) {
    u32 barrier = shared_address(shared);
    make_barriers(barrier, 1, 1);
    Timer timer;
    if (threadIdx.x == 0) EACH_ROUND UNROLLED(i, 16) arrive(barrier), wait(barrier, i % 2);
    timer.stop(stamps);
}

// Two threads wake each other in turn: in two warps of a block, or if REMOTE in the two blocks of a cluster.
template <bool REMOTE> __global__ void mbarrier_handover(Stamp* stamps, int rounds, const u32*) {
    u32 me = REMOTE ? cluster_rank() : threadIdx.x / 32;
    u32 barriers = shared_address(shared), mine = barriers + 8 * me, theirs = barriers + 8 * (1 - me);
    make_barriers(barriers, 2, 1);
    Timer timer;
    if (threadIdx.x % 32 == 0) EACH_ROUND UNROLLED(i, 8) {
        if (me == 1) wait(mine, i % 2);
        REMOTE ? arrive_in(1 - me, theirs) : arrive(theirs);
        if (me == 0) wait(mine, i % 2);
    }
    timer.stop(stamps);
    cluster_sync();
}

// The relaxed form publishes no writes, so it needs no fence.
template <bool RELAXED> __global__ void cluster_barrier(Stamp* stamps, int rounds, const u32*) {
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) {
        if (RELAXED) asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
        else cluster_sync();
    }
    timer.stop(stamps);
}

__global__ void proxy_fence(Stamp* stamps, int rounds, const u32*) {
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) shared[threadIdx.x] = round + i, fence_proxy_async();
    timer.stop(stamps);
}
