#include "../parts/specialised.cuh"

#include "../parts/load_stage.cuh"

#include "../parts/release.cuh"

#include "../parts/roles.cuh"

#include "../parts/store_accum.cuh"

constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;

__global__ void __launch_bounds__(THREADS)
producer_consumers(bf16* c, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n,
                   int k) {
    int top = blockIdx.x * TILE_M, left = blockIdx.y * TILE_N, steps = ceil_div(k, 64), warp = warp_index();
    make_barriers(CONSUMER_WARPS);
    __syncthreads();  // the block's last

    u32 turn = 0;
    if (warp < CONSUMER_WARPS) {
        float accum[TILE_N / 2] = {};
        fence_operands(accum);  // zero them here: among the wgmmas, that would make those run one at a time
        consume(turn, accum, steps);
        store_accum(c, accum, top + 16 * warp, left, m, n);
    } else if (elect_one()) {
        produce(turn, a, b, top, left, steps);
    }
}
