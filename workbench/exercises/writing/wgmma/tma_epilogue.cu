#include "../parts/specialised.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/release.cuh"

#include "../parts/roles.cuh"

#include "../parts/tile_order.cuh"

#include "../parts/send_accum.cuh"

__global__ void __launch_bounds__(THREADS)
tma_epilogue(const __grid_constant__ TensorMap c, const __grid_constant__ TensorMap a,
             const __grid_constant__ TensorMap b, int m, int n, int k) {
    int down = ceil_div(m, TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(CONSUMER_WARPS);
    __syncthreads();

    u32 turn = 0;
    for (int index = blockIdx.x; index < down * across; index += gridDim.x) {
        int2 tile = tile_at(index, down, across);
        int top = tile.x * TILE_M, left = tile.y * TILE_N;
        if (warp < CONSUMER_WARPS) {
            float accum[TILE_N / 2] = {};
            consume(turn, accum, steps);
            send_accum(c, accum, top + 16 * warp, left);
        } else if (elect_one()) {
            produce(turn, a, b, top, left, steps);
        }
    }

    // A block must stay for as long as TMA may read its buffers.
    // region: tma_epilogue
    if (lane_index() == 0) tma_store_wait<0>();
    // endregion
}
