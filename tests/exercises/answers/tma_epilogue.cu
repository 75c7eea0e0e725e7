// TILE_N = 192
for (int box = 0; box < TILE_N / 64; ++box) {  // One buffer, and plain stores.
    for (int i = 0; i < 32; i += 2) {
        u32 address = buffers + swizzle<128>(128 * accum_row(i) + 2 * accum_column(i));
        store_pair(shared_pointer<bf16>(address), accum[32 * box + i], accum[32 * box + i + 1]);
    }
    __syncwarp();
    if (elect_one()) {
        fence_proxy_async();
        tma_store(c, left + 64 * box, top, buffers);
        tma_store_commit();
        tma_store_wait<0>();
    }
    __syncwarp();
}
// ----
