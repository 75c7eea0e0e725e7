// TILE_N = 256, STAGES = 3
tma_load_for_pair(stage + A_BYTES, b, 64 * step, left + blockIdx.x % 2 * TILE_N / 2, full);
tma_load_for_pair(stage, a, 64 * step, top, full);
if (blockIdx.x % 2 == 0) mbarrier_arrive_expect(full, 2 * STAGE_BYTES);
// ----
u64 a = describe(stage);
for (u64 end = a + 8; a < end; a += 2, accumulate = true)
    tcgen05_mma<2>(accum, a, a + A_BYTES / 16, instruction_descriptor<bf16>(256, TILE_N), accumulate);
// ----
if (tile >= 2) mbarrier_wait(accum_empty_of(tile), (tile / 2 - 1) & 1), tcgen05_fence_after();
for (int left = steps; left > 0; --left) {
    mbarrier_wait(full_of(turn), turn / STAGES & 1);
    multiply_stage(accum_of(tile), stage_of(turn), left < steps);
    tcgen05_commit<2>(empty_of(turn++));
}
tcgen05_commit<2>(accum_full_of(tile));
// ----
mbarrier_wait(accum_full_of(tile), tile >> 1 & 1), tcgen05_fence_after();
store_rows(c, accum_of(tile), top, left, m, n);
tcgen05_fence_before();
if (elect_one()) mbarrier_arrive_in(0, accum_empty_of(tile));
