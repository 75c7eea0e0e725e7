#include "barrier.cuh"
#include "cluster.cuh"
#include "convert.cuh"
#include "descriptor.cuh"
#include "shared.cuh"
#include "tcgen05.cuh"
using namespace wb;

// The descriptor of an operand that starts at this address, in a tile with rows of 128 bytes and that swizzle.
__device__ u64 describe(u32 start) { return tcgen05_descriptor(make_descriptor(start, 16, 8 * 128, 128)); }
