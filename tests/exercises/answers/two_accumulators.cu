// TILE_N = 64, STAGES = 2
if (tile >= 2) mbarrier_wait(accum_empty_of(tile), (tile / 2 - 1) & 1), tcgen05_fence_after();
for (u32 first = turn; turn < first + steps; ++turn) {
    mbarrier_wait(full_of(turn), turn / STAGES & 1);
    multiply_stage(accum_of(tile), stage_of(turn), turn != first);
    if (turn + 1 == first + steps) tcgen05_commit(accum_full_of(tile));
    tcgen05_commit(empty_of(turn));
}
// ----
mbarrier_wait(accum_full_of(tile), tile >> 1 & 1), tcgen05_fence_after();
store_rows(c, accum_of(tile), top, left, m, n);
tcgen05_fence_before();
if (elect_one()) mbarrier_arrive(accum_empty_of(tile));
