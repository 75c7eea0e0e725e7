#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
using namespace wb;

constexpr int TILE = 32, THREADS = 256;  // a row of 32 floats is 128 bytes, as wide as the swizzle

// Where element (row, column) lies in a box that has the 128-byte swizzle. The answer counts floats.
__device__ int place(int row, int column) {
    // region: tma_transpose
    return row * TILE + (column / 4 ^ row % 8) * 4 + column % 4;
    // endregion
    // stub: return 0;
}

__global__ void tma_transpose(const __grid_constant__ TensorMap out, const __grid_constant__ TensorMap x) {
    [[maybe_unused]] __shared__ __align__(1024) float loaded[TILE * TILE], turned[TILE * TILE];
    __shared__ u64 barrier;
    u32 full = shared_address(&barrier);
    [[maybe_unused]] int top = blockIdx.x * TILE, left = blockIdx.y * TILE;
    if (threadIdx.x == 0) {
        mbarrier_init(full, 1);
        fence_mbarrier_init();
    }
    __syncthreads();

    // Load the box of `x` at (top, left), transpose it from `loaded` into `turned`, and store that.
    // region: tma_transpose
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(full, sizeof(loaded));
        tma_load(shared_address(loaded), x, left, top, full);
    }
    mbarrier_wait(full, 0);
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS)
        turned[place(i % TILE, i / TILE)] = loaded[place(i / TILE, i % TILE)];
    fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
        tma_store(out, top, left, shared_address(turned));
        tma_store_commit();
        tma_store_wait<0>();
    }
    // endregion
}
