// TILE_M = 64, TILE_N = 64
for (int i = 0; i < 4; ++i) {  // Promotes after every wgmma.
    wgmma_fence();
    wgmma<e4m3>(scratch, describe(stage + 32 * i), describe(stage + A_BYTES + 32 * i), false);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(scratch);
    for (int j = 0; j < TILE_N / 2; ++j)
        if (int row = top + 16 * warp + accum_row(j); row < m)
            accum[j] += a_scales[row * steps + step] * b_scales[left / 128 * steps + step] * scratch[j];
}
