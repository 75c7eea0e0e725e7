// TILE_M = 32, TILE_N = 32
for (int j = 0; j < TILE_N / 8; ++j)
    for (int k = 0; k < 64; k += 16) {
        u32 a[4], b[4];
        load_fragment(a, stage, warp_index() * 16, k);
        load_fragment(b, stage + A_BYTES, j / 2 * 16, k);
        mma_m16n8k16<bf16>(accum + 4 * j, a, b[j % 2], b[j % 2 + 2]);
    }
// ----
for (int i = 0; i < COUNT; ++i)
    if (top + accum_row(i) < m && left + accum_column(i) < n)
        c[(top + accum_row(i)) * n + left + accum_column(i)] = from_float<T>(accum[i]);
// ----
for (int step = ceil_div(k, 64) - 1; step >= 0; --step) {
    __syncthreads();
    copy_rows(stage + A_BYTES, TILE_N, b, left, 64 * step, n, k);
    copy_rows(stage, TILE_M, a, top, 64 * step, m, k);
    __syncthreads();
    multiply_stage(accum, stage);
}
