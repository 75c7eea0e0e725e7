// region: fast_gemm
#include "cluster.cuh"
#include "../parts/specialised.cuh"

#include "../parts/multicast.cuh"

#include "../parts/roles.cuh"

#include "../parts/tile_order.cuh"

#include "../parts/send_accum.cuh"

__global__ void __cluster_dims__(2) __launch_bounds__(THREADS)
fast_gemm(const __grid_constant__ TensorMap c, const __grid_constant__ TensorMap a,
          const __grid_constant__ TensorMap b, int m, int n, int k) {
    int down = ceil_div(m, 2 * TILE_M), across = ceil_div(n, TILE_N), steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(2 * CONSUMER_WARPS);
    __syncwarp();
    cluster_sync();

    u32 turn = 0;
    for (int index = blockIdx.x / 2; index < down * across; index += gridDim.x / 2) {
        int2 pair = tile_at(index, down, across);
        int top = (2 * pair.x + cluster_rank()) * TILE_M, left = pair.y * TILE_N;
        if (warp < CONSUMER_WARPS) {
            float accum[TILE_N / 2] = {};
            consume(turn, accum, steps);
            send_accum(c, accum, top + 16 * warp, left);
        } else if (elect_one()) {
            produce(turn, a, b, top, left, steps);
        }
    }
    if (lane_index() == 0) tma_store_wait<0>();
    __syncwarp();
    cluster_sync();
}
// endregion
// stub: __global__ void fast_gemm() {}
