// TILE_N = 128, STAGES = 2
__shared__ u64 bars[2];  // Double buffering, where the next load starts after this step's wgmmas have.
u32 bar = shared_address(bars), base = dynamic_shared();
if (threadIdx.x == 0) {
    mbarrier_init(bar, 1), mbarrier_init(bar + 8, 1), fence_mbarrier_init();
    load_stage(base, bar, a, b, top, left, 0);
}
for (int step = 0; step < steps; ++step) {
    int now = step & 1, next = now ^ 1;
    __syncthreads();
    mbarrier_wait(bar + 8 * now, step >> 1 & 1);
    multiply_stage(accum, base + now * STAGE_BYTES);
    if (threadIdx.x == 0 && step + 1 < steps)
        load_stage(base + next * STAGE_BYTES, bar + 8 * next, a, b, top, left, step + 1);
    wgmma_wait<0>();
}
