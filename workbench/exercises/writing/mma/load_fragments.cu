#include "../parts/warp_tiles.cuh"

#include "../parts/copy_rows.cuh"

// One warp. `a` is 16 x 64. `out` has a row for each lane: the 8 values of each of its four fragments.
__global__ void load_fragments(u32* out, const bf16* a) {
    __shared__ __align__(1024) bf16 a_tile[16 * 64];
    copy_rows(shared_address(a_tile), 16, a, 0, 0, 16, 64);
    __syncthreads();

    // Load the fragment of each 16 columns, and write its four registers, each of which holds two values.
    // region: load_fragments
    for (int piece = 0; piece < 4; ++piece) {
        u32 fragment[4];
        load_fragment(fragment, shared_address(a_tile), 0, 16 * piece);
        for (int i = 0; i < 4; ++i) out[16 * lane_index() + 4 * piece + i] = fragment[i];
    }
    // endregion
}
