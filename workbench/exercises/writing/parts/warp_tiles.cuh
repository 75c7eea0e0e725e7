#include "convert.cuh"
#include "mma.cuh"
#include "shared.cuh"
using namespace wb;

// A tile's rows have 64 elements, which is 128 bytes or eight chunks. This is where (row, k) lies, with the swizzle.
__device__ u32 address_of(u32 tile, int row, int k) { return tile + swizzle<128>(row * 128 + k * 2); }

// Load the 16 x 16 piece whose corner is (row, k), in the order of mma's A.
__device__ void load_fragment(u32 (&fragment)[4], u32 tile, int row, int k) {
    // region: load_fragments
    int matrix = lane_index() / 8, line = lane_index() % 8;
    ldmatrix_x4(fragment, address_of(tile, row + matrix % 2 * 8 + line, k + matrix / 2 * 8));
    // endregion
}
