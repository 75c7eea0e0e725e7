#include "../parts/hopper.cuh"

#include "../parts/one_barrier.cuh"

#include "../parts/store_accum.cuh"

// A row of the accumulators lies in the four lanes of a quad. These give each of them the whole row's result.
__device__ float quad_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
    return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}
__device__ float quad_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}

// One warpgroup takes 64 queries, and walks over the keys in steps of 64. Every row of q, k and v has 64 elements.
__global__ void __launch_bounds__(128)
attention_tile(float* o, const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
               const __grid_constant__ TensorMap v, int queries, int keys) {
    __shared__ __align__(1024) bf16 tiles[3][64 * 64];
    u32 q_tile = shared_address(tiles[0]), k_tile = shared_address(tiles[1]), v_tile = shared_address(tiles[2]);
    u32 full = make_barrier();
    // A thread has two rows. Accumulator i is in the one with the number i / 2 % 2.
    [[maybe_unused]] float acc_o[32] = {}, acc_s[32] = {}, row_max[2] = {-1e30f, -1e30f}, row_sum[2] = {};
    for (int step = 0; step < keys / 64; ++step) {
        if (threadIdx.x == 0) {
            mbarrier_arrive_expect(full, (step == 0 ? 3 : 2) * sizeof(tiles[0]));
            if (step == 0) tma_load(q_tile, q, 0, 64 * blockIdx.x, full);
            tma_load(k_tile, k, 0, 64 * step, full);
            tma_load(v_tile, v, 0, 64 * step, full);
        }
        mbarrier_wait(full, step % 2);

        // The scores, S = Q K^T.
        wgmma_fence();
        for (int bytes = 0; bytes < 128; bytes += 32)
            wgmma<bf16>(acc_s, describe(q_tile + bytes), describe(k_tile + bytes), bytes > 0);
        wgmma_commit();
        wgmma_wait<0>();
        fence_operands(acc_s);

        // Move each row's max, and rescale its sum and its O. Turn the scores into weights, exp((S - max) / 8).
        // region: attention_tile
        float new_max[2] = {row_max[0], row_max[1]}, shrink[2];
        for (int i = 0; i < 32; ++i) new_max[i / 2 % 2] = fmaxf(new_max[i / 2 % 2], acc_s[i]);
        for (int r = 0; r < 2; ++r) {
            new_max[r] = quad_max(new_max[r]);
            shrink[r] = __expf((row_max[r] - new_max[r]) / 8);
            row_max[r] = new_max[r];
            row_sum[r] *= shrink[r];
        }
        for (int i = 0; i < 32; ++i) {
            acc_o[i] *= shrink[i / 2 % 2];
            acc_s[i] = __expf((acc_s[i] - row_max[i / 2 % 2]) / 8);
            row_sum[i / 2 % 2] += acc_s[i];
        }
        // endregion

        // Round the weights P to bf16, and add P V to O. Each wgmma takes 16 keys: four registers, and 16 rows of V.
        // region: attention_tile
        u32 p[4][4];
        for (int i = 0; i < 16; ++i) p[i / 4][i % 4] = pack<bf16>(acc_s[2 * i], acc_s[2 * i + 1]);
        fence_operands(acc_o);
        wgmma_fence();
        for (int i = 0; i < 4; ++i) wgmma<bf16, Major::MN>(acc_o, p[i], describe(v_tile + i * 16 * 128), true);
        wgmma_commit();
        wgmma_wait<0>();
        fence_operands(acc_o);
        // endregion
        __syncthreads();
    }

    // Divide each row of O by the sum of all its weights.
    // region: attention_tile
    for (int r = 0; r < 2; ++r) row_sum[r] = quad_sum(row_sum[r]);
    for (int i = 0; i < 32; ++i) acc_o[i] /= row_sum[i / 2 % 2];
    // endregion
    store_accum(o, acc_o, 64 * blockIdx.x + 16 * warp_index(), 0, queries, 64);
}
