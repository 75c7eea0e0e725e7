// Fills shared and tensor memory from arrays, runs one statement, and returns tensor memory and each thread's registers.
// From config.cuh:
//   BLOCKS, COLUMNS  the blocks that work together, and how many columns are filled and returned
//   SHARED_WORDS     the size of each block's image of shared memory
//   REGISTERS        how many registers each thread gives and gets
#include "barrier.cuh"
#include "cluster.cuh"
#include "config.cuh"
#include "tcgen05.cuh"

struct Operands {
    u64 a_tile, b_tile;                            // descriptors, as if shared memory started at 0
    u32 instruction, d, a, a_scales, b_scales;     // the addresses count from the allocation's
    u32 accumulate;
};

__device__ void meet() {
    tcgen05_fence_before();
    if (BLOCKS == 2) cluster_sync();
    else __syncthreads();
    tcgen05_fence_after();
}

extern "C" __global__ void __launch_bounds__(128)
probe(const uint4* image, const Operands* given, float* cells, u32* registers) {
    __shared__ u64 barrier;
    __shared__ u32 slot;
    u32 done = shared_address(&barrier), thread = 128 * blockIdx.x + threadIdx.x, r[REGISTERS];
    for (int i = threadIdx.x; i < SHARED_WORDS / 4; i += 128)
        shared_pointer<uint4>(dynamic_shared())[i] = image[blockIdx.x * SHARED_WORDS / 4 + i];
    fence_proxy_async();
    if (threadIdx.x == 0) mbarrier_init(done, 1);
    meet();
    if (threadIdx.x < 32) tmem_allocate<BLOCKS>(shared_address(&slot), COLUMNS);
    meet();

    u32 mine = slot + tmem_offset(tmem_first_lane(), 0), start = dynamic_shared() / 16 & 0x3fff;
    auto rows = reinterpret_cast<float(*)[8]>(cells + thread * COLUMNS);
    for (int i = 0; i < COLUMNS / 8; ++i) tmem_store_row(mine + 8 * i, rows[i]);
    for (int i = 0; i < REGISTERS; ++i) r[i] = registers[thread * REGISTERS + i];
    tmem_wait_stores();
    meet();

    Operands o = *given;
    o.a_tile += start, o.b_tile += start, o.d += slot, o.a += slot, o.a_scales += slot, o.b_scales += slot;
    bool issues = thread == 0;
#include "statement.cuh"
    tmem_wait_loads(), tmem_wait_stores();
    if (issues) tcgen05_commit<BLOCKS>(done);
    mbarrier_wait(done, 0);
    meet();

    for (int i = 0; i < REGISTERS; ++i) registers[thread * REGISTERS + i] = r[i];
    for (int i = 0; i < COLUMNS / 8; ++i) tmem_load_row(rows[i], mine + 8 * i);
    tmem_wait_loads();
    meet();
    if (threadIdx.x < 32) tmem_free<BLOCKS>(slot, COLUMNS);
}
