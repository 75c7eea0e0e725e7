// TILE_N = 128, STAGES = 3
int half = 1 - cluster_rank();
mbarrier_arrive_expect(full, A_BYTES + 128 * TILE_N);
tma_multicast(stage + A_BYTES + half * 64 * TILE_N, b, 64 * step, left + half * TILE_N / 2, full, 3);
tma_load(stage, a, 64 * step, top, full);
// ----
if (threadIdx.x % 128 == 0) mbarrier_arrive_in(0, empty_of(turn)), mbarrier_arrive_in(1, empty_of(turn));
// ----
make_barriers(2 * CONSUMER_WARPS / 4);
__syncthreads();
cluster_sync_relaxed();
// ----
__syncthreads();
cluster_sync();
