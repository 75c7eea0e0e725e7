constexpr int TILE = 32, THREADS = 256;

// `x` has `rows` rows, and `out` has `columns` rows. A block takes the same tile of `x` as in tiled_copy.
__global__ void tiled_transpose(float* out, const float* x, int rows, int columns) {
    // Copy the tile into shared memory, as tiled_copy did. Then write it out, running along the rows of `out`.
    // region: tiled_transpose
    __shared__ float tile[TILE][TILE];
    int top = blockIdx.x * TILE, left = blockIdx.y * TILE;
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS) {
        int r = i / TILE, c = i % TILE;
        if (top + r < rows && left + c < columns) tile[r][c ^ r] = x[(top + r) * columns + left + c];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS) {
        int c = i / TILE, r = i % TILE;  // neighbouring lanes now go down a column of the tile
        if (top + r < rows && left + c < columns) out[(left + c) * rows + top + r] = tile[r][c ^ r];
    }
    // endregion
}
