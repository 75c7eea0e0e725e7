// From row-major scales to tiles of 128 rows by 4 columns, with zeros where they overhang. A warp writes one tile, and
// a lane the 16 bytes of four rows that are 32 apart.
#include "barrier.cuh"
#include "config.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
tile_scales(const u8* scales, i64 row_stride, i64 column_stride, int rows, int columns, uint4* tiled) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    i64 tile = i64(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32;
    int across = ceil_div(columns, 4);
    if (tile >= i64(ceil_div(rows, 128)) * across) return;
    u32 words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        int row = tile / across * 128 + i / 4 * 32 + lane_index(), column = tile % across * 4 + i % 4;
        if (row < rows && column < columns)
            words[i / 4] |= scales[row * row_stride + column * column_stride] << i % 4 * 8;
    }
    tiled[32 * tile + lane_index()] = {words[0], words[1], words[2], words[3]};
}
