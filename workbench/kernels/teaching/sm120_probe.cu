// Runs one instruction on registers that the host chose. Each block is one warp and one experiment.
#include "sm120_instructions.cuh"

struct Registers {
    union { float d[4]; u32 result[4]; };
    u32 a[4], b[4], sfa, sfb, metadata, unused;
};

struct Selectors {
    u16 byte_a, thread_a, byte_b, thread_b;
};

extern "C" __global__ void probe(const Registers* lanes, const Selectors* selectors, uint4* results) {
    [[maybe_unused]] Selectors s = *selectors;
    Registers r = lanes[32 * blockIdx.x + threadIdx.x];

    // For ldmatrix: each lane's `a` is also a row of shared memory.
    __shared__ uint4 rows[32];
    rows[threadIdx.x] = {r.a[0], r.a[1], r.a[2], r.a[3]};
    __syncwarp();
    [[maybe_unused]] u32 row = shared_address(&rows[threadIdx.x]);

#include "statement.cuh"

    results[32 * blockIdx.x + threadIdx.x] = {r.result[0], r.result[1], r.result[2], r.result[3]};
}
