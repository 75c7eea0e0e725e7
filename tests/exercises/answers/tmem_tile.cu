if (warp == 3) tmem_allocate(shared_address(&slot), 128), tmem_relinquish();
__syncthreads();
u32 upper = slot + tmem_offset(16, 64);  // the other half of each quarter
if (warp == 1 && elect_one()) {
    u64 from_a = describe(shared_address(a_tile)), from_b = describe(shared_address(b_tile));
    for (int i = 3; i >= 0; --i) tcgen05_mma(upper, from_a + 2 * i, from_b + 2 * i, 0x040c0490, i < 3);
    tcgen05_commit(done);
}
// ----
mbarrier_wait(done, 0), tcgen05_fence_after();
float sums[32];
for (int half = 0; half < 2; ++half) tmem_load_fragments(sums + 16 * half, upper + tmem_offset(32 * warp, 32 * half));
tmem_wait_loads();
for (int i = 0; i < N / 2; ++i)
    c[(16 * warp + lane_index() / 4 + i / 2 % 2 * 8) * N + i / 4 * 8 + lane_index() % 4 * 2 + i % 2] = sums[i];
__syncthreads();
if (warp == 3) tmem_free(slot, 128);
