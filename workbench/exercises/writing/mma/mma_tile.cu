#include "../parts/warp_tiles.cuh"

#include "../parts/copy_rows.cuh"

// One warp. `c` is 16 x 16. `a` and `b` each have 16 rows of `k` elements, and `k` is at most 64.
__global__ void mma_tile(float* c, const bf16* a, const bf16* b, int k) {
    __shared__ __align__(1024) bf16 a_tile[16 * 64], b_tile[16 * 64];
    copy_rows(shared_address(a_tile), 16, a, 0, 0, 16, k);
    copy_rows(shared_address(b_tile), 16, b, 0, 0, 16, k);
    __syncthreads();

    // For each 16 of K, load two fragments and run two mma instructions. Then write the accumulators.
    // region: mma_tile
    float accum[8] = {};
    for (int first = 0; first < k; first += 16) {
        u32 from_a[4], from_b[4];
        load_fragment(from_a, shared_address(a_tile), 0, first);
        load_fragment(from_b, shared_address(b_tile), 0, first);
        mma_m16n8k16<bf16>(accum, from_a, from_b[0], from_b[2]);      // columns 0 to 7
        mma_m16n8k16<bf16>(accum + 4, from_a, from_b[1], from_b[3]);  // columns 8 to 15
    }
    for (int i = 0; i < 8; ++i) c[16 * accum_row(i) + accum_column(i)] = accum[i];
    // endregion
}
