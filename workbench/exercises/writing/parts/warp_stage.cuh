// Each warp has 16 rows of the block's tile, and all its columns. A stage is A's rows and then B's, for 64 of K.
constexpr int TILE_M = 128, TILE_N = 64, THREADS = TILE_M / 16 * 32;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = (TILE_M + TILE_N) * 128;

// Add a stage's products to this warp's accumulators. Each 8 columns have four of them.
__device__ void multiply_stage(float (&accum)[TILE_N / 2], u32 stage) {
    // region: mma_gemm
#pragma unroll
    for (int k = 0; k < 64; k += 16) {
        u32 a[4], b[4];
        load_fragment(a, stage, threadIdx.x / 32 * 16, k);
#pragma unroll
        for (int column = 0; column < TILE_N; column += 16) {
            load_fragment(b, stage + A_BYTES, column, k);
            mma_m16n8k16<bf16>(accum + column / 2, a, b[0], b[2]);
            mma_m16n8k16<bf16>(accum + column / 2 + 4, a, b[1], b[3]);
        }
    }
    // endregion
}
