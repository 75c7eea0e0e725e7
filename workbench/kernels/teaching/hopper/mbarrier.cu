// One thread does a list of things to an mbarrier, and after each asks which waits would return.
#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
using namespace wb;

enum Action { ARRIVE, EXPECT, COPY };
constexpr int BOX_BYTES = 256;

// What `mbarrier_wait` asks again and again, asked once.
__device__ bool would_return(u32 barrier, u32 parity) {
    u32 done;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    return done;
}

// `steps` has an action and its bytes for each step. `returns` gets two answers before the first and after each.
extern "C" __global__ void run_steps(const __grid_constant__ TensorMap map, int arrivals, const int* steps, int count,
                                     int* returns) {
    u32 boxes = dynamic_shared(), barrier = boxes + count * BOX_BYTES;
    mbarrier_init(barrier, arrivals);
    fence_mbarrier_init();
    __syncthreads();

    for (int i = 0; i <= count; ++i) {
        // Ask twice, since a phase may end between the two questions.
        for (int ask = 0; ask < 4; ++ask) returns[2 * i + ask % 2] = would_return(barrier, ask % 2);
        if (i == count) break;
        if (steps[2 * i] == ARRIVE) mbarrier_arrive(barrier);
        if (steps[2 * i] == EXPECT) mbarrier_arrive_expect(barrier, steps[2 * i + 1]);
        if (steps[2 * i] == COPY) {
            tma_load(boxes + i * BOX_BYTES, map, 0, 0, barrier);
            __nanosleep(500000);  // Nothing says when bytes land that end no phase, so give them ample time.
        }
    }
}
