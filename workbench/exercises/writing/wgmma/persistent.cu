#include "../parts/specialised.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/release.cuh"

#include "../parts/roles.cuh"

#include "../parts/store_accum.cuh"

#include "../parts/tile_order.cuh"

constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;

__global__ void __launch_bounds__(THREADS)
persistent(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n, int k) {
    int down = ceil_div(m, TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(CONSUMER_WARPS);
    __syncthreads();

    // There are fewer blocks than tiles. The producer and the consumers walk over the same tiles, in the same order.
    // region: persistent
    u32 turn = 0;
    for (int index = blockIdx.x; index < down * across; index += gridDim.x) {
        int2 tile = tile_at(index, down, across);
        int top = tile.x * TILE_M, left = tile.y * TILE_N;
        if (warp < CONSUMER_WARPS) {
            float accum[TILE_N / 2] = {};
            consume(turn, accum, steps);
            store_accum(c, accum, top + 16 * warp, left, m, n);
        } else if (elect_one()) {
            produce(turn, a, b, top, left, steps);
        }
    }
    // endregion
}
