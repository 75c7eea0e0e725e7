// A layout without its nesting: up to four modes, the fastest first. Modes that are not needed have extent 1.
struct Layout {
    int extent[4], stride[4];
};

// The offset that a layout gives to an index.
__device__ int offset_of(const Layout& layout, int index) {
    int offset = 0;
    // region: layout_copy
    for (int mode = 0; mode < 4; ++mode) {
        offset += index % layout.extent[mode] * layout.stride[mode];
        index /= layout.extent[mode];
    }
    // endregion
    return offset;
}

__global__ void layout_copy(float* out, const float* x, Layout to, Layout from, int size) {
    // Each thread copies the element with one index. The last block may have threads to spare.
    // region: layout_copy
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < size) out[offset_of(to, index)] = x[offset_of(from, index)];
    // endregion
}
