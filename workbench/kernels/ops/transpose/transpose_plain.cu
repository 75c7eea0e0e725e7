// Transpose with ordinary loads and stores, for any strides and any card. A tile in shared memory lets both the
// reads and the writes run along rows. From config.cuh:
//   Element, SIDE, THREADS  an integer of an element's size, a tile's side, and a block's threads
#include "barrier.cuh"
#include "config.cuh"

// region: transpose
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(const Element* from, Element* to, i64 row_stride, i64 column_stride, int rows, int columns,
          u32 tiles_a_row) {
    // One more word in each row moves each element of a column to another bank.
    __shared__ Element tile[SIDE][SIDE + ceil_div(4, sizeof(Element))];
    int first_row = blockIdx.x / tiles_a_row * SIDE, first_column = blockIdx.x % tiles_a_row * SIDE;
    int x = threadIdx.x % SIDE, first_y = threadIdx.x / SIDE;
    let_next_kernel_start();
    wait_for_previous_kernel();

#pragma unroll
    for (int down = 0; down < SIDE; down += THREADS / SIDE) {
        int y = first_y + down, row = first_row + y, column = first_column + x;
        tile[y][x] = row < rows && column < columns ? from[row * row_stride + column * column_stride] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int down = 0; down < SIDE; down += THREADS / SIDE) {
        int y = first_y + down, row = first_row + x, column = first_column + y;
        if (row < rows && column < columns) to[i64(column) * rows + row] = tile[x][y];
    }
}
// endregion
