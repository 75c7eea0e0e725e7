// cp.async: a thread copies 16 bytes from global to shared memory without waiting for them (sm_80 and later).
#pragma once
#include "types.cuh"

namespace wb {

// Read `bytes` (0 to 16) and fill the rest of the 16 with zeros. Both addresses are multiples of 16.
__device__ inline void cp_async_16(u32 to, const void* from, int bytes = 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes) : "memory");
}

// Close this thread's copies since the last commit into one group.
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Wait until at most PENDING of this thread's groups are unfinished. Other threads' copies need a barrier too.
template <int PENDING> __device__ inline void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// All 16 bytes, or else zeros. With no size to work out, this takes fewer instructions than `cp_async_16`.
__device__ inline void cp_async_16_or_zeros(u32 to, const void* from, bool read) {
    asm volatile("{ .reg .pred zeros; setp.eq.b32 zeros, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zeros; }"
                 :: "r"(to), "l"(from), "r"(int(read)) : "memory");
}

// Four bytes, between any multiples of 4.
__device__ inline void cp_async_4(u32 to, const void* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(from) : "memory");
}

// Arrive on an mbarrier once all of this thread's copies so far have landed, without waiting for them.
__device__ inline void cp_async_arrive(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(barrier) : "memory");
}

}  // namespace wb
