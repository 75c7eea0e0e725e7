// Clusters: blocks that run at the same time and can reach each other's shared memory (sm_90 and later).
#pragma once
#include "types.cuh"

namespace wb {

__device__ inline u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// __syncthreads() for the whole cluster.
__device__ inline void cluster_sync() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// A cheaper form that publishes no ordinary writes. It is enough after `fence_mbarrier_init`.
__device__ inline void cluster_sync_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

enum class Order { RowMajor, ColumnMajor };

// region: cluster
// A block's coordinates (m, n) in a cluster that covers M x N output tiles. Ranks count along n first if RowMajor.
template <int M, int N, Order ORDER = Order::RowMajor> struct Cluster {
    static constexpr int SIZE = M * N;
    int m, n;

    __device__ explicit Cluster(u32 rank)
        : m(ORDER == Order::RowMajor ? rank / N : rank % M), n(ORDER == Order::RowMajor ? rank % N : rank / M) {}

    __device__ static constexpr int rank_of(int m, int n) { return ORDER == Order::RowMajor ? m * N + n : n * M + m; }

    // The blocks with this block's m need the same tile of A.
    __device__ u16 mask_a() const {
        u32 mask = 0;
        for (int other = 0; other < N; ++other) mask |= 1 << rank_of(m, other);
        return mask;
    }

    // The blocks with this block's n need the same tile of B.
    __device__ u16 mask_b() const {
        u32 mask = 0;
        for (int other = 0; other < M; ++other) mask |= 1 << rank_of(other, n);
        return mask;
    }
};
// endregion

}  // namespace wb
