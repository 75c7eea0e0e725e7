// A cluster is two blocks, one above the other. They have different rows of A, and need the same rows of B.
// One thread starts to load a step: its own block's A, and half of B for both blocks. The box of `b` is that half.
__device__ void load_stage(u32 stage, u32 full, const TensorMap& a, const TensorMap& b, int top, int left, int step) {
    // region: multicast
    int skipped = cluster_rank() * (TILE_N / 2);
    mbarrier_arrive_expect(full, STAGE_BYTES);  // all that lands here, whoever sent it
    tma_load(stage, a, 64 * step, top, full);
    tma_multicast(stage + A_BYTES + skipped * 128, b, 64 * step, left + skipped, full, 0b11);
    // endregion
}

// A consumer warp says that it has read a turn's stage, to each producer that writes into it.
__device__ void release(u32 turn) {
    // region: multicast
    if (lane_index() < 2) mbarrier_arrive_in(lane_index(), empty_of(turn));
    // endregion
}
