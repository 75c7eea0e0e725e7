#include "cluster.cuh"
#include "../parts/specialised.cuh"

#include "../parts/multicast.cuh"

#include "../parts/roles.cuh"

#include "../parts/store_accum.cuh"

#include "../parts/tile_order.cuh"

constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;

__global__ void __cluster_dims__(2) __launch_bounds__(THREADS)
multicast(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n, int k) {
    int down = ceil_div(m, 2 * TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();

    // Make the barriers. No block may go on until the other one's exist too.
    // region: multicast
    make_barriers(2 * CONSUMER_WARPS);
    __syncwarp();
    cluster_sync();
    // endregion

    u32 turn = 0;
    for (int index = blockIdx.x / 2; index < down * across; index += gridDim.x / 2) {
        int2 pair = tile_at(index, down, across);
        int top = (2 * pair.x + cluster_rank()) * TILE_M, left = pair.y * TILE_N;
        if (warp < CONSUMER_WARPS) {
            float accum[TILE_N / 2] = {};
            consume(turn, accum, steps);
            store_accum(c, accum, top + 16 * warp, left, m, n);
        } else if (elect_one()) {
            produce(turn, a, b, top, left, steps);
        }
    }

    // A block must stay for as long as the other one may arrive on its barriers.
    // region: multicast
    __syncwarp();
    cluster_sync();
    // endregion
}
