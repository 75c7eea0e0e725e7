// mbarriers and clusters.
#pragma once
#include "timer.cuh"

__device__ inline u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// One thread of the warp with this number. Unlike a test of threadIdx.x, this tells the compiler that there is only
// one, and it leaves out a loop over the lanes that would cost each TMA load some 50 cycles.
__device__ inline bool elected_in(u32 warp) {
    if (__shfl_sync(~0u, threadIdx.x / 32, 0) != warp) return false;
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// The same place in the shared memory of another block of the cluster.
__device__ inline u32 in_block(u32 rank, u32 address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

__device__ inline void cluster_sync() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// `count` mbarriers in a row, ready for the whole cluster.
__device__ inline void make_barriers(u32 first, int count, u32 arrivals) {
    if (threadIdx.x == 0) {
        for (int i = 0; i < count; ++i)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(first + 8 * i), "r"(arrivals) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_sync();
}

__device__ inline void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

__device__ inline void arrive_in(u32 rank, u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(in_block(rank, barrier)) : "memory");
}

__device__ inline void arrive_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }"
                 :: "r"(barrier), "r"(parity) : "memory");
}
