// One warp takes a tile of 16-bit elements through shared memory, and shows what was there.
#include "config.cuh"
#include "shared.cuh"

// region: offset
// The layout gives an offset, in elements. Swizzle<B, M, S> then XORs B of its bits into the B that lie S lower.
__device__ u32 plain(u32 row, u32 column) { return row * PITCH + column; }
__device__ u32 swizzled(u32 row, u32 column) {
    u32 offset = plain(row, column), mask = ((1 << B) - 1) << M;
    return offset ^ (offset >> S & mask);
}
// endregion

// Register i of an ldmatrix holds two neighbours in a row of matrix i. Put them where they belong in the block.
__device__ void save(u16* block, const u32 (&fragment)[4]) {
    for (int i = 0; i < 4; ++i) {
        int row = i % 2 * 8 + threadIdx.x / 4, column = i / 2 * 8 + threadIdx.x % 4 * 2;
        *reinterpret_cast<u32*>(block + row * COLUMNS + column) = fragment[i];
    }
}

extern "C" __global__ void round_trip(const u16* tile, u16* memory, u16* tile_again) {
    u32 base = dynamic_shared(), lane = threadIdx.x;
    u16* shared = shared_pointer<u16>(base);
    for (int i = lane; i < SIZE; i += 32) shared[i] = 0xffff;  // so that padding shows in the dump
    __syncwarp();

    // region: write-and-read
    // Write along the rows, 16 bytes to a lane.
    for (int first = 8 * lane; first < ROWS * COLUMNS; first += 8 * 32) {
        u32 offset = swizzled(first / COLUMNS, first % COLUMNS);
        *reinterpret_cast<uint4*>(shared + offset) = *reinterpret_cast<const uint4*>(tile + first);
    }
    __syncwarp();

    // Read blocks of 16 x 16. Lanes 0 to 15 name the rows of the left half, and the others those of the right.
    for (int row = 0; row < ROWS; row += 16) {
        for (int column = 0; column < COLUMNS; column += 16) {
            u32 fragment[4];
            ldmatrix_x4(fragment, base + 2 * swizzled(row + lane % 16, column + lane / 16 * 8));
            save(tile_again + row * COLUMNS + column, fragment);
        }
    }
    // endregion

    for (int i = lane; i < SIZE; i += 32) memory[i] = shared[i];
}
