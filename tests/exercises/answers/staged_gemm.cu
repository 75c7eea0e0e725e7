// TILE_M = 64, STAGES = 2
for (int row = threadIdx.x / 8, k = threadIdx.x % 8 * 8; row < height; row += THREADS / 8)
    cp_async_16(address_of(tile, row, k), matrix + (top + row) * columns + left + k,
                top + row < rows && left + k < columns ? 16 : 0);
// ----
for (int step = -1; step < steps; ++step) {
    cp_async_wait<0>();
    __syncthreads();
    if (step + 1 < steps) {
        start_rows(stage_of(step + 1), TILE_M, a, top, 64 * step + 64, m, k);
        start_rows(stage_of(step + 1) + A_BYTES, TILE_N, b, left, 64 * step + 64, n, k);
        cp_async_commit();
    }
    if (step >= 0) multiply_stage(accum, stage_of(step));
}
