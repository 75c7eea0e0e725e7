// TILE_M = 64, TILE_N = 128, STAGES = 2
if (elect_one()) mbarrier_arrive(empty_of(turn));
// ----
for (int step = 0; step < steps; ++step) {
    if (turn >= STAGES) mbarrier_wait(empty_of(turn), (turn / STAGES - 1) & 1);
    load_stage(stage_of(turn), full_of(turn), a, b, top, left, step);
    ++turn;
}
// ----
for (u32 end = turn + steps; turn < end; release(turn++)) {
    mbarrier_wait(full_of(turn), turn / STAGES & 1);
    multiply_stage(accum, stage_of(turn));
    wgmma_wait<0>();
    fence_operands(accum);
}
