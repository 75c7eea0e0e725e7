// A block counts its own tiles from 0, and they go round the two accumulators.
__shared__ u64 accum_full_barriers[2], accum_empty_barriers[2];
__shared__ u32 slot;
__device__ u32 accum_of(u32 tile) { return slot + tmem_offset(0, tile % 2 * TILE_N); }
__device__ u32 accum_full_of(u32 tile) { return shared_address(&accum_full_barriers[tile % 2]); }
__device__ u32 accum_empty_of(u32 tile) { return shared_address(&accum_empty_barriers[tile % 2]); }

// Thread 0 makes their barriers. An accumulator is empty again after `releases` arrivals.
__device__ void make_accum_barriers(int releases) {
    if (threadIdx.x != 0) return;
    for (int i = 0; i < 2; ++i) mbarrier_init(accum_full_of(i), 1), mbarrier_init(accum_empty_of(i), releases);
    fence_mbarrier_init();
}

// An epilogue warp loads its 32 rows of an accumulator, and waits for the loads. The tile is at (top, left) of `c`.
__device__ void store_rows(bf16* c, u32 accum, int top, int left, int m, int n) {
    int row = top + tmem_first_lane() + lane_index();
    for (int column = 0; column < TILE_N && left + column < n; column += 8) {
        float sums[8];
        tmem_load_row(sums, accum + tmem_offset(tmem_first_lane(), column));
        tmem_wait_loads();
        for (int i = 0; i < 8 && row < m; i += 2) store_pair(c + i64(row) * n + left + column + i, sums[i], sums[i + 1]);
    }
}
