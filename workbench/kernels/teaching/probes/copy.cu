// Copies between any two layouts of one size. Gather, transpose and broadcast are all this kernel.
#include "layout.cuh"
#include "config.cuh"  // Element, Source, Target, SIZE

// region: copy
__global__ void layout_copy(const Element* source, Element* target) {
    // One thread for each index. The two layouts decide where it reads and where it writes.
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < SIZE) target[Target::offset(index)] = source[Source::offset(index)];
}
// endregion
