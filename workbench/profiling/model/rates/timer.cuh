// Every kernel here repeats one thing `rounds` times between a Timer's start and its stop.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// One for each block.
struct Stamp {
    u64 start_cycle, stop_cycle, start_nanosecond, stop_nanosecond, unused;
};

__device__ inline u64 nanosecond() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) :: "memory");
    return now;
}

struct Timer {
    u64 start_cycle, start_nanosecond;

    __device__ Timer() {
        __syncthreads();
        start_nanosecond = nanosecond();
        start_cycle = clock64();
    }

    // The compiler deletes work whose result goes nowhere, so `result` is stored if it has one unlikely value.
    __device__ void stop(Stamp* stamps, u64 result = 0) const {
        Stamp& stamp = stamps[blockIdx.x];
        if (result == 0x9e3779b9) stamp.unused = result;
        __syncthreads();
        u64 stop_nanosecond = nanosecond(), stop_cycle = clock64();
        if (threadIdx.x == 0) {
            stamp.start_cycle = start_cycle, stamp.start_nanosecond = start_nanosecond;
            stamp.stop_cycle = stop_cycle, stamp.stop_nanosecond = stop_nanosecond;
        }
    }
};

// The timed loop stays a loop, so that a round is the same instructions however many rounds there are.
#define EACH_ROUND _Pragma("unroll 1") for (int round = 0; round < rounds; ++round)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Blocks take the chunks of an array in turn, and each goes round its own again and again. If they went round all of
// them, a block would find in L2 what another had just fetched. Groups of `sharers` blocks take the same chunks.
struct Turns {
    u32 count, first, step, at;

    __device__ explicit Turns(u32 count, u32 sharers = 1)
        : count(count), first(blockIdx.x / sharers % count), step((gridDim.x + sharers - 1) / sharers), at(first) {}
    __device__ void advance() { at = at + step < count ? at + step : first; }
};

extern __shared__ __align__(1024) u32 shared[];

__device__ inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
