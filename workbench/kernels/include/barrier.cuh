// Ways to wait: mbarriers, named barriers, the proxy fence, and the order between two launches.
#pragma once
#include "types.cuh"

namespace wb {

// region: mbarrier
// An mbarrier is 8 bytes of shared memory. A phase ends when `arrivals` threads have arrived and every byte
// that was expected has landed; the next phase then begins by itself.
__device__ inline void mbarrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void mbarrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

// Arrive, and make this phase wait for `bytes` more bytes from TMA.
__device__ inline void mbarrier_arrive_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

// Wait for the end of the phase with this parity: 0 for the first phase, 1 for the second, 0 for the third.
// On a new barrier, a wait for parity 1 returns at once.
__device__ inline void mbarrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }"
                 :: "r"(barrier), "r"(parity) : "memory");
}
// endregion

// Make this phase wait for `bytes` more bytes, without arriving.
__device__ inline void mbarrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

// Arrive on the barrier at the same address in block `rank` of the cluster.
__device__ inline void mbarrier_arrive_in(u32 rank, u32 barrier) {
    asm volatile("{ .reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                 :: "r"(barrier), "r"(rank) : "memory");
}

// Publish new mbarriers. A block or cluster barrier must follow before anyone else uses them.
__device__ inline void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Order this thread's ordinary accesses to shared memory before those of TMA and wgmma, which go another way.
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A barrier for `threads` threads of the block. `id` is 1 to 15, since __syncthreads() has 0.
__device__ inline void named_barrier_sync(u32 id, u32 threads) {
    asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory");
}
__device__ inline void named_barrier_arrive(u32 id, u32 threads) {
    asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(threads) : "memory");
}

// region: dependent-launch
// From sm_90 on, a kernel launched as "dependent" may start while the one before it in the stream still runs.
// It can set itself up, but must call this before it reads or writes global memory.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Let a dependent kernel start as soon as there is room for it. Its own wait still lasts until this grid ends.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
// endregion

}  // namespace wb
