#include "barrier.cuh"
#include "convert.cuh"
#include "mma.cuh"
#include "shared.cuh"
#include "tma.cuh"
#include "wgmma.cuh"
using namespace wb;

// The descriptor of an operand that starts at this address, in a tile with rows of 128 bytes and that swizzle.
__device__ u64 describe(u32 start) {
    // region: one_wgmma
    return make_descriptor(start, 16, 8 * 128, 128);  // with a swizzle, the leading offset is not used
    // endregion
    // stub: return 0;
}
