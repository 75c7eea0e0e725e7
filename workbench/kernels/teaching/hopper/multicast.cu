// Each block of a cluster multicasts its own rank as its share of A and of B, and reports whose shares it got.
#include "barrier.cuh"
#include "cluster.cuh"
#include "config.cuh"

constexpr int SHARE_BYTES = 128;

// Row r of `ranks` is all r. Each block reports m, n, its two masks, then the senders of N shares of A and M of B.
extern "C" __global__ void multicast(const __grid_constant__ TensorMap ranks, int* reports) {
    u32 a_tile = dynamic_shared(), b_tile = a_tile + N * SHARE_BYTES, barrier = b_tile + M * SHARE_BYTES;
    int rank = cluster_rank();

    // region: multicast
    // No block may send before every block has its barrier.
    Cluster<M, N, ROW_MAJOR ? Order::RowMajor : Order::ColumnMajor> place(rank);
    if (threadIdx.x == 0) {
        mbarrier_init(barrier, 1);
        fence_mbarrier_init();
    }
    __syncwarp();
    cluster_sync();

    // A block sends one share of each tile, and expects all the shares of both.
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(barrier, (N + M) * SHARE_BYTES);
        tma_multicast(a_tile + place.n * SHARE_BYTES, ranks, 0, rank, barrier, place.mask_a());
        tma_multicast(b_tile + place.m * SHARE_BYTES, ranks, 0, rank, barrier, place.mask_b());
    }
    mbarrier_wait(barrier, 0);
    // endregion

    int* report = reports + rank * (4 + N + M);
    if (threadIdx.x == 0) {
        report[0] = place.m, report[1] = place.n, report[2] = place.mask_a(), report[3] = place.mask_b();
        for (int share = 0; share < N + M; ++share) report[4 + share] = *shared_pointer<int>(a_tile + share * SHARE_BYTES);
    }

    // Stay until the others have all that this block sent.
    __syncwarp();
    cluster_sync();
}
