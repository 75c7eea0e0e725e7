// Transpose by TMA. A block loads a square tile with rows of 128 bytes, turns it in shared memory, and stores it.
// TMA clips at the edges, and the swizzle lets both a row and a column of 16-byte chunks cover all the banks.
// From config.cuh:
//   Element, SIDE, THREADS  an integer of an element's size, a tile's side, and a block's threads
#include "barrier.cuh"
#include "config.cuh"
#include "shared.cuh"
#include "tma.cuh"

constexpr int TILE_BYTES = SIDE * 128;

__device__ u32 address(u32 tile, int row, int column) {
    return tile + swizzle<128>(row * 128 + column * sizeof(Element));
}

// region: turn
__device__ void turn(u32 from, u32 to) {
    int warp = threadIdx.x / 32, lane = lane_index();
    if constexpr (sizeof(Element) == 2) {
        // ldmatrix transposes four 8x8 matrices as it loads them, and stmatrix puts each at its mirrored position.
#pragma unroll
        for (int piece = warp; piece < 16; piece += THREADS / 32) {
            int row = piece / 2 * 8, column = piece % 2 * 32 + lane / 8 * 8;
            u32 matrices[4];
            ldmatrix_x4<true>(matrices, address(from, row + lane % 8, column));
            stmatrix_x4(address(to, column + lane % 8, row), matrices);
        }
    } else {
        // Other sizes go one by one, along diagonals, so that neither side reads or writes down a single column.
#pragma unroll 8
        for (int i = threadIdx.x; i < SIDE * SIDE; i += THREADS) {
            int column = i % SIDE, row = (i / SIDE + column) % SIDE;
            *shared_pointer<Element>(address(to, column, row)) = *shared_pointer<Element>(address(from, row, column));
        }
    }
}
// endregion

// region: transpose
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const __grid_constant__ TensorMap from, const __grid_constant__ TensorMap to, u32 tiles_a_row) {
    int row = blockIdx.x / tiles_a_row * SIDE, column = blockIdx.x % tiles_a_row * SIDE;
    u32 loaded = dynamic_shared(), turned = loaded + TILE_BYTES, barrier = turned + TILE_BYTES;
    let_next_kernel_start();
    wait_for_previous_kernel();

    // One thread asks for the tile, and all wait for its bytes.
    if (threadIdx.x == 0) {
        mbarrier_init(barrier, 1);
        fence_mbarrier_init();
        mbarrier_arrive_expect(barrier, TILE_BYTES);
        tma_load(loaded, from, column, row, barrier);
    }
    __syncthreads();
    mbarrier_wait(barrier, 0);

    turn(loaded, turned);

    // Every writer fences before the barrier; then one thread stores, and stays until TMA has read the tile.
    fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
        tma_store(to, row, column, turned);
        tma_store_commit();
        tma_store_wait<0>();
    }
}
// endregion
