#include "../parts/hopper.cuh"

#include "../parts/one_barrier.cuh"

#include "../parts/store_accum.cuh"

// A row of a stage still has 128 bytes, which is now 128 of K.
constexpr int TILE_M = 128, TILE_N = 128, THREADS = TILE_M / 64 * 128;
constexpr int A_BYTES = TILE_M * 128, SHARED_BYTES = (TILE_M + TILE_N) * 128;

// For each step, `a_scales` has a scale for each row of A, and `b_scales` one for each 128 rows of B.
__global__ void __launch_bounds__(THREADS)
promoted_gemm(float* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const float* a_scales, const float* b_scales, int m, int n, int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N, steps = k / 128, warp = warp_index();
    u32 stage = dynamic_shared(), full = make_barrier();
    [[maybe_unused]] float accum[TILE_N / 2] = {}, scratch[TILE_N / 2] = {};
    for (int step = 0; step < steps; ++step) {
        if (threadIdx.x == 0) {
            mbarrier_arrive_expect(full, SHARED_BYTES);
            tma_load(stage, a, 128 * step, top, full);
            tma_load(stage + A_BYTES, b, 128 * step, left, full);
        }
        mbarrier_wait(full, step % 2);

        // Multiply the stage into `scratch`. Then add that to `accum`, times this step's scales.
        // region: promoted_gemm
        u32 a_tile = stage + warp / 4 * 64 * 128, b_tile = stage + A_BYTES;
        wgmma_fence();
#pragma unroll
        for (int bytes = 0; bytes < 128; bytes += 32)
            wgmma<e4m3>(scratch, describe(a_tile + bytes), describe(b_tile + bytes), bytes > 0);
        wgmma_commit();
        int row = top + 16 * warp + accum_row(0);  // a thread has this row, and the one 8 below
        float of_b = b_scales[left / 128 * steps + step];
        float upper = a_scales[min(row, m - 1) * steps + step] * of_b;
        float lower = a_scales[min(row + 8, m - 1) * steps + step] * of_b;
        wgmma_wait<0>();
        fence_operands(scratch);
#pragma unroll
        for (int i = 0; i < TILE_N / 2; ++i) accum[i] += scratch[i] * (i / 2 % 2 ? lower : upper);
        // endregion
        __syncthreads();
    }
    store_accum(c, accum, top + 16 * warp, left, m, n);
}
