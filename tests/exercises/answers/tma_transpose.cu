// THREADS = 32
return swizzle<128>(128 * row + 4 * column) / 4;
// ----
if (elect_one()) {
    tma_load(shared_address(loaded), x, left, top, full);
    mbarrier_arrive_expect(full, 4096);
}
mbarrier_wait(full, 0);
float column[32];
for (int row = 0; row < 32; ++row) column[row] = loaded[place(row, threadIdx.x)];
__syncwarp();
for (int i = 0; i < 32; ++i) loaded[place(threadIdx.x, i)] = column[i];
__syncwarp();
if (elect_one()) {
    fence_proxy_async();
    tma_store(out, top, left, shared_address(loaded));
    tma_store_commit();
    tma_store_wait<0>();
}
