// One TMA load and one TMA store of a box of 16-bit elements.
#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
using namespace wb;

// `memory` has `size` elements. It becomes shared memory before the load, and gets shared memory back after it.
extern "C" __global__ void load_box(const __grid_constant__ TensorMap map, int row, int column, int box_bytes,
                                    u16* memory, int size) {
    u32 tile = dynamic_shared(), barrier = tile + 2 * size;
    for (int i = threadIdx.x; i < size; i += blockDim.x) shared_pointer<u16>(tile)[i] = memory[i];
    fence_proxy_async();

    // region: load
    // The barrier's phase will end after one arrival, and all the bytes that this arrival announces.
    if (threadIdx.x == 0) {
        mbarrier_init(barrier, 1);
        fence_mbarrier_init();
    }
    __syncthreads();

    // One thread asks for the whole box. The contiguous axis comes first.
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(barrier, box_bytes);
        tma_load(tile, map, column, row, barrier);
    }

    // Every thread that will read the tile waits for the end of phase 0.
    mbarrier_wait(barrier, 0);
    for (int i = threadIdx.x; i < size; i += blockDim.x) memory[i] = shared_pointer<u16>(tile)[i];
    // endregion
}

// The last parameter is the whole of the array that the map is a slice of, since a store may write past a row's end.
extern "C" __global__ void store_box(const __grid_constant__ TensorMap map, int row, int column, const u16* memory,
                                     int size, u16*) {
    u32 tile = dynamic_shared();

    // region: store
    // Every writer fences, so that TMA will see its stores, and then all meet.
    for (int i = threadIdx.x; i < size; i += blockDim.x) shared_pointer<u16>(tile)[i] = memory[i];
    fence_proxy_async();
    __syncthreads();

    // A store has no mbarrier. Its thread commits a group, and stays until TMA has read the tile.
    if (threadIdx.x == 0) {
        tma_store(map, column, row, tile);
        tma_store_commit();
        tma_store_wait<0>();
    }
    // endregion
}
