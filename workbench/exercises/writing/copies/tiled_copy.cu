constexpr int TILE = 32, THREADS = 256;

// A block copies the tile in row blockIdx.x and column blockIdx.y of the tiles. Rows of `x` are `pitch` apart.
__global__ void tiled_copy(float* out, const float* x, int rows, int columns, int pitch) {
    // Find the block's tile, as local_tile does, and then this thread's elements in it, as local_partition does.
    // region: tiled_copy
    int top = blockIdx.x * TILE, left = blockIdx.y * TILE;
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS) {
        int row = top + i / TILE, column = left + i % TILE;
        if (row < rows && column < columns) out[row * columns + column] = x[row * pitch + column];
    }
    // endregion
}
