// WARPS_M x WARPS_N warps multiply one tile with ldmatrix and mma, and write out every register on the way.
#include "mma.cuh"
#include "shared.cuh"
#include "config.cuh"  // WARPS_M, WARPS_N

constexpr int M = 16 * WARPS_M, N = 16 * WARPS_N, K = 16, THREADS = 32 * WARPS_M * WARPS_N;

// Each block is one product: a is (M, K), b is (N, K) and d is (M, N), all row-major.
__global__ void warp_tile(const f16* a, const f16* b, float* d, u32* held_a, u32* held_b, float* held_d) {
    __shared__ __align__(16) f16 shared_a[M * K], shared_b[N * K];
    for (int i = threadIdx.x; i < M * K; i += THREADS) shared_a[i] = a[blockIdx.x * M * K + i];
    for (int i = threadIdx.x; i < N * K; i += THREADS) shared_b[i] = b[blockIdx.x * N * K + i];
    __syncthreads();

    // region: warps
    // Warps are numbered down M first. Each takes 16 rows, and two runs of 8 columns that lie 8 * WARPS_N apart.
    const int lane = lane_index(), warp = threadIdx.x / 32;
    const int first_m = warp % WARPS_M * 16, first_n = warp / WARPS_M * 8;

    // A's four matrices go down, then along K. B's go along K, then on to the second run of columns.
    u32 a_fragment[4], b_fragment[4];
    const int a_row = first_m + lane % 16, a_k = lane / 16 * 8;
    const int b_row = first_n + lane % 8 + lane / 16 * 8 * WARPS_N, b_k = lane / 8 % 2 * 8;
    ldmatrix_x4(a_fragment, shared_address(shared_a + a_row * K + a_k));
    ldmatrix_x4(b_fragment, shared_address(shared_b + b_row * K + b_k));

    // Two instructions share the fragment of A.
    float sums[8] = {};
    mma_m16n8k16<f16>(sums, a_fragment, b_fragment[0], b_fragment[1]);
    mma_m16n8k16<f16>(sums + 4, a_fragment, b_fragment[2], b_fragment[3]);
    // endregion

    // Store the product.
    for (int i = 0; i < 8; ++i) {
        const int row = first_m + accum_row(i), column = first_n + accum_column(i % 4) + i / 4 * 8 * WARPS_N;
        d[(blockIdx.x * M + row) * N + column] = sums[i];
    }

    // Write out the registers untouched.
    const int thread = blockIdx.x * THREADS + threadIdx.x;
    for (int i = 0; i < 4; ++i) held_a[4 * thread + i] = a_fragment[i];
    for (int i = 0; i < 4; ++i) held_b[4 * thread + i] = b_fragment[i];
    for (int i = 0; i < 8; ++i) held_d[8 * thread + i] = sums[i];
}
