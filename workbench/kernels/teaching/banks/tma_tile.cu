// TMA loads one box, and the warp copies shared memory out as it lies.
#include "barrier.cuh"
#include "config.cuh"
#include "shared.cuh"
#include "tma.cuh"

extern "C" __global__ void tma_tile(const __grid_constant__ TensorMap tile, u16* memory) {
    u32 base = dynamic_shared(), barrier = base + 2 * SIZE;
    if (threadIdx.x == 0) {
        mbarrier_init(barrier, 1);
        fence_mbarrier_init();
    }
    __syncthreads();

    // region: load
    // No address arithmetic here: the swizzle is a setting of the tensor map.
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(barrier, 2 * SIZE);
        tma_load(base, tile, 0, 0, barrier);
    }
    mbarrier_wait(barrier, 0);
    for (int i = threadIdx.x; i < SIZE; i += 32) memory[i] = shared_pointer<u16>(base)[i];
    // endregion
}
