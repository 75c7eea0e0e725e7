#include "../parts/blackwell.cuh"

constexpr int M = 64, N = 48;
__shared__ u32 slot;

// Four warps. `a` is M x 64, `b` is N x 64, and `c` is M x N.
__global__ void tmem_tile(float* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) {
    __shared__ __align__(1024) bf16 a_tile[M * 64], b_tile[N * 64];
    __shared__ u64 barriers[2];
    u32 full = shared_address(&barriers[0]), done = shared_address(&barriers[1]);
    int warp = warp_index();
    if (threadIdx.x == 0) {
        mbarrier_init(full, 1), mbarrier_init(done, 1);
        fence_mbarrier_init();
        mbarrier_arrive_expect(full, sizeof(a_tile) + sizeof(b_tile));
        tma_load(shared_address(a_tile), a, 0, 0, full);
        tma_load(shared_address(b_tile), b, 0, 0, full);
    }
    __syncthreads();
    mbarrier_wait(full, 0);

    // Allocate tensor memory, and multiply the tiles into it.
    // region: tmem_tile
    if (warp == 0) tmem_allocate(shared_address(&slot), 64);
    __syncthreads();
    u32 accum = slot;
    if (threadIdx.x == 0) {
        tcgen05_fence_after();
        for (int slice = 0; slice < 4; ++slice)
            tcgen05_mma(accum, describe(shared_address(a_tile) + 32 * slice),
                        describe(shared_address(b_tile) + 32 * slice), instruction_descriptor<bf16>(M, N), slice > 0);
        tcgen05_commit(done);
    }
    // endregion

    // Wait for the sums, write them to `c`, and free the tensor memory.
    // region: tmem_tile
    mbarrier_wait(done, 0);
    tcgen05_fence_after();
    for (int column = 0; column < N; column += 8) {
        float sums[8];
        tmem_load_row(sums, accum + tmem_offset(tmem_first_lane(), column));
        tmem_wait_loads();
        if (lane_index() < 16)  // the other lanes of the quarter hold nothing
            for (int i = 0; i < 8; ++i) c[(16 * warp + lane_index()) * N + column + i] = sums[i];
    }
    tcgen05_fence_before();
    __syncthreads();
    tcgen05_fence_after();
    if (warp == 0) tmem_free(accum, 64);
    // endregion
}
