#include "../parts/hopper.cuh"

#include "../parts/one_barrier.cuh"

#include "../parts/store_accum.cuh"

// One warpgroup. `a`, `b` and `c` are 64 x 64. Only the 16 values of k from 16 * slice on are multiplied.
__global__ void one_wgmma(float* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                          int slice) {
    __shared__ __align__(1024) bf16 a_tile[64 * 64], b_tile[64 * 64];
    u32 full = make_barrier();
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(full, sizeof(a_tile) + sizeof(b_tile));
        tma_load(shared_address(a_tile), a, 0, 0, full);
        tma_load(shared_address(b_tile), b, 0, 0, full);
    }
    mbarrier_wait(full, 0);
    float accum[32] = {};

    // Run one wgmma on the slice, and wait for it.
    // region: one_wgmma
    u32 skipped = 32 * slice;
    wgmma_fence();
    wgmma<bf16>(accum, describe(shared_address(a_tile) + skipped), describe(shared_address(b_tile) + skipped), true);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(accum);
    // endregion
    store_accum(c, accum, 16 * warp_index(), 0, 64, 64);
}
