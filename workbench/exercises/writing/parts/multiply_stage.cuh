// Each warpgroup has 64 rows of the block's tile, and all its columns. A stage is A's rows and then B's, for 64 of K.
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = (TILE_M + TILE_N) * 128;

// Start to add a stage's products to this warpgroup's accumulators, as one group. The caller waits for it.
__device__ void multiply_stage(float (&accum)[TILE_N / 2], u32 stage) {
    // region: k_loop
    u32 a = stage + warp_index() / 4 * 64 * 128, b = stage + A_BYTES;
    wgmma_fence();
#pragma unroll
    for (int bytes = 0; bytes < 128; bytes += 32) wgmma<bf16>(accum, describe(a + bytes), describe(b + bytes), true);
    wgmma_commit();
    // endregion
}
