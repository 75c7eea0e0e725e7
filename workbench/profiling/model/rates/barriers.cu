// Hopper's barriers.
#include "hopper.cuh"

// One thread arrives, which ends the phase, and then sees that it has ended.
__global__ void mbarrier_alone(Stamp* stamps, int rounds, const u32*) {
    u32 barrier = shared_address(shared);
    make_barriers(barrier, 1, 1);
    Timer timer;
    if (threadIdx.x == 0) EACH_ROUND UNROLLED(i, 16) mbarrier_arrive(barrier), mbarrier_wait(barrier, i % 2);
    timer.stop(stamps);
}

// Two threads wake each other in turn: in two warps of a block, or if REMOTE in the two blocks of a cluster.
template <bool REMOTE> __global__ void mbarrier_handover(Stamp* stamps, int rounds, const u32*) {
    u32 me = REMOTE ? cluster_rank() : threadIdx.x / 32;
    u32 barriers = shared_address(shared), mine = barriers + 8 * me, theirs = barriers + 8 * (1 - me);
    make_barriers(barriers, 2, 1);
    Timer timer;
    if (threadIdx.x % 32 == 0) EACH_ROUND UNROLLED(i, 8) {
        if (me == 1) mbarrier_wait(mine, i % 2);
        REMOTE ? mbarrier_arrive_in(1 - me, theirs) : mbarrier_arrive(theirs);
        if (me == 0) mbarrier_wait(mine, i % 2);
    }
    timer.stop(stamps);
    cluster_sync();
}

// The relaxed form publishes no writes, so it needs no fence.
template <bool RELAXED> __global__ void cluster_barrier(Stamp* stamps, int rounds, const u32*) {
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) RELAXED ? cluster_sync_relaxed() : cluster_sync();
    timer.stop(stamps);
}

__global__ void proxy_fence(Stamp* stamps, int rounds, const u32*) {
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) shared[threadIdx.x] = round + i, fence_proxy_async();
    timer.stop(stamps);
}

// The two blocks of a cluster fill each other's shared memory with st.async. Rounds alternate between two buffers.
__global__ void remote_stores(Stamp* stamps, int rounds, const u32*) {
    u32 bytes = 8 * 16 * blockDim.x, mine = shared_address(shared), theirs = in_block(1 - cluster_rank(), mine);
    make_barriers(mine + 2 * bytes, 2, 1);
    Timer timer;
    EACH_ROUND {
        u32 buffer = round % 2 * bytes, barrier = 2 * bytes + round % 2 * 8;
        if (threadIdx.x == 0) mbarrier_arrive_expect(mine + barrier, bytes);
        u32 first = theirs + buffer + 16 * threadIdx.x;
        UNROLLED(i, 8) asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %1, %1, %1}, [%2];"
            :: "r"(first + 16 * i * blockDim.x), "r"(round), "r"(theirs + barrier) : "memory");
        mbarrier_wait(mine + barrier, round / 2 % 2);
    }
    timer.stop(stamps);
    cluster_sync();
}
