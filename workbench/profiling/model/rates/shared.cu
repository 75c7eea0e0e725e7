// Shared memory. Lanes are `stride` bytes apart, which decides the bank conflicts.
// INSTRUCTION has %0-%3 for what it loads, the address as %4, and a zero to store or add as %5.
#include "hopper.cuh"

#define ACCESS(x, address) \
    asm volatile(INSTRUCTION : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]) : "r"(address), "r"(zero) : "memory")

constexpr int WORDS = 4096;

// With REMOTE, the two blocks of a cluster use each other's memory.
__device__ u32 start() {
#if REMOTE
    return in_block(1 - cluster_rank(), shared_address(shared));
#else
    return shared_address(shared);
#endif
}

__device__ void meet_the_other_block() {
#if REMOTE
    cluster_sync();
#endif
}

// Each word holds the address of its own 16 bytes, so what a load returns is the address of the next.
__global__ void latency(Stamp* stamps, int rounds, const u32*, int stride, u32 zero) {
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) shared[i] = start() + i / 4 * 16;
    meet_the_other_block();
    u32 x[4] = {start() + threadIdx.x * stride};
    Timer timer;
    EACH_ROUND UNROLLED(i, 32) {
        u32 address = x[0];
        ACCESS(x, address);
    }
    timer.stop(stamps, x[0] ^ x[1] ^ x[2] ^ x[3]);
    meet_the_other_block();
}

__global__ void rate(Stamp* stamps, int rounds, const u32*, int stride, u32 zero) {
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) shared[i] = 0;
    meet_the_other_block();
    u32 address = start() + threadIdx.x % 32 * stride, result = 0;
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 32) {
            u32 x[4] = {};
            ACCESS(x, address + 128 * i);
            result ^= x[0] ^ x[1] ^ x[2] ^ x[3];
        }
        address += zero;  // The compiler cannot know that the next round loads the same.
    }
    timer.stop(stamps, result);
    meet_the_other_block();
}
