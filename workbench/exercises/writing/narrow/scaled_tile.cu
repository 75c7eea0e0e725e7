#include "mma.cuh"
#include "mma_sm120.cuh"
using namespace wb;

// One warp. `a` has 16 rows and `b` has 8. A row is 64 codes, in 8 words, and its two scales are one u16.
__global__ void scaled_tile(float* c, const u32* a, const u32* b, const u16* a_scales, const u16* b_scales) {
    float accum[4] = {};

    // Load this lane's four words of A, its two of B, and its scales. Then run the instruction.
    // region: scaled_tile
    int quad = lane_index() / 4, in_quad = lane_index() % 4;
    u32 from_a[4], from_b[2];
    for (int r = 0; r < 4; ++r) from_a[r] = a[(quad + r % 2 * 8) * 8 + r / 2 * 4 + in_quad];
    for (int r = 0; r < 2; ++r) from_b[r] = b[quad * 8 + r * 4 + in_quad];
    u32 sfa = a_scales[quad + in_quad % 2 * 8], sfb = b_scales[quad];
    sm120::mma<mxf4, e2m1, e2m1>(accum, from_a, from_b, {sfa, 0, 0}, {sfb, 0, 0});
    // endregion
    for (int i = 0; i < 4; ++i) c[8 * accum_row(i) + accum_column(i)] = accum[i];
}
