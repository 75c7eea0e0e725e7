// One warpgroup multiplies 64 rows of A by N columns of B over 64 of K, and hands back its registers as they are.
#include "barrier.cuh"
#include "config.cuh"
#include "wgmma.cuh"

// `registers` has N / 2 floats for each thread: its accumulators before the product, and then after it.
extern "C" __global__ void __launch_bounds__(128)
one_tile(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, float* registers,
         int accumulate) {
    u32 a_tile = dynamic_shared(), b_tile = a_tile + 64 * 128, barrier = b_tile + N * 128;
    if (threadIdx.x == 0) {
        mbarrier_init(barrier, 1);
        fence_mbarrier_init();
        mbarrier_arrive_expect(barrier, (64 + N) * 128);
        tma_load(a_tile, a_map, 0, 0, barrier);
        tma_load(b_tile, b_map, 0, 0, barrier);
    }
    __syncthreads();

    float d[N / 2];
    float* mine = registers + threadIdx.x * (N / 2);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) d[i] = mine[i];
    mbarrier_wait(barrier, 0);

    // region: multiply
    // TMA left rows of 128 bytes, swizzled, so each group of 8 rows is 1,024 bytes after the one before.
    u64 a = make_descriptor(a_tile, 16, 1024, 128);
    u64 b = make_descriptor(b_tile, 16, 1024, 128);

    // Four wgmmas of 16 in K each. That is 32 bytes along a row, and so 2 in the start field.
    fence_operands(d);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k) wgmma<In>(d, a + 2 * k, b + 2 * k, accumulate || k > 0);
    wgmma_commit();

    // The warps are free until here. Only after the wait does `d` hold the result.
    wgmma_wait<0>();
    fence_operands(d);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) mine[i] = d[i];
    // endregion
}
