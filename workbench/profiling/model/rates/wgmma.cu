// wgmma of 64 x N. A round is one group of STEPS instructions, and then a wait until PENDING groups are left.
#include "hopper.cuh"

// Tiles are K-major, with 128 bytes of K, in panels as wide as the swizzle. Each warpgroup has an A of its own.
constexpr int PANEL = SWIZZLE ? SWIZZLE : 32, A_BYTES = 64 * 128, B_BYTES = 256 * 128;

__device__ u64 descriptor(u32 tile, int rows, int k_bytes) {
    constexpr u64 MODE = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : SWIZZLE == 32 ? 3 : 0;
    u32 start = tile + k_bytes / PANEL * rows * PANEL + k_bytes % PANEL;
    return start / 16 % 0x4000 | u64(128 / 16) << 16 | u64(8 * PANEL / 16) << 32 | MODE << 62;
}

__global__ void wgmma(Stamp* stamps, int rounds, const u32* data) {
    for (int i = threadIdx.x; i < (B_BYTES + blockDim.x / 128 * A_BYTES) / 4; i += blockDim.x) shared[i] = data[i];
    fence_proxy_async();
    u32 b_tile = shared_address(shared), a_tile = b_tile + B_BYTES + __shfl_sync(~0u, threadIdx.x / 128, 0) * A_BYTES;
    u32 sums[N / 2] = {}, a[4][4];
    UNROLLED(i, 16) a[i / 4][i % 4] = data[i * blockDim.x + threadIdx.x];
    u32 landing = b_tile + B_BYTES + blockDim.x / 128 * A_BYTES, barrier = landing + COPY_BYTES;
    if (COPY_BYTES) make_barriers(barrier, 1, 1);
    Timer timer;
    EACH_ROUND {
        if (COPY_BYTES && threadIdx.x == 0) {  // TMA writes to the banks that wgmma reads
            if (round) mbarrier_wait(barrier, (round - 1) % 2);
            mbarrier_arrive_expect(barrier, COPY_BYTES);
            const u32* source = data + (blockIdx.x + round * gridDim.x) % COPY_SOURCES * (COPY_BYTES / 4);
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         :: "r"(landing), "l"(source), "r"(COPY_BYTES), "r"(barrier) : "memory");
        }
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        // SUMS names every element of `sums` as an operand, and INSTRUCTION takes what it needs of the others.
        UNROLLED(k, STEPS) asm volatile(
            INSTRUCTION : SUMS
            : "l"(descriptor(a_tile, 64, k * 32 % 128)), "l"(descriptor(b_tile, N, k * B_STEP % 128)),
              "r"(a[k % 4][0]), "r"(a[k % 4][1]), "r"(a[k % 4][2]), "r"(a[k % 4][3]), "r"(0x44444444));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (ISSUE_ONLY) timer.start_cycle -= clock64();  // the wait is taken out of the time
        asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
        if (ISSUE_ONLY) timer.start_cycle += clock64();
    }
    if (COPY_BYTES && threadIdx.x == 0) mbarrier_wait(barrier, (rounds - 1) % 2);
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
    u32 result = 0;
    UNROLLED(i, N / 2) result ^= sums[i];
    timer.stop(stamps, result);
}
