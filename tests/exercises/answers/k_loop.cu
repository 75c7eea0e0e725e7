// TILE_M = 64, TILE_N = 96
wgmma_fence();
for (int i = 0; i < 4; ++i) {
    wgmma<bf16>(accum, describe(stage) + 2 * i, describe(stage + A_BYTES) + 2 * i, true);
    wgmma_commit();
}
// ----
for (int step = 0, parity = 0; step < steps; ++step, parity ^= 1) {
    __syncthreads();
    if (threadIdx.x == 33) load_stage(stage, full, a, b, top, left, step);
    mbarrier_wait(full, parity);
    multiply_stage(accum, stage);
    wgmma_wait<0>();
}
