#include "elements.cuh"
using namespace wb;

constexpr int THREADS = 256;

// `x` has `size` floats, a multiple of 32. A thread takes one of them, so a warp has the 32 that share a scale.
__global__ void quantize_mxfp4(u8* codes, u8* scales, const float* x, int size) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= size) return;

    // Find the largest magnitude of the 32, and from it the scale. Then round each element, and pack the codes.
    // region: quantize_mxfp4
    float value = x[i], largest = fabsf(value);
    for (int apart = 1; apart < 32; apart *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, apart));
    int scale = max(int(__float_as_uint(largest) >> 23) - 2, 0);  // a float's exponent has the same bias of 127
    u32 code = encode<e2m1>(value * power_of_two(127 - scale));
    u32 next = __shfl_down_sync(~0u, code, 1);
    if (i % 2 == 0) codes[i / 2] = code | next << 4;
    if (i % 32 == 0) scales[i / 32] = scale;
    // endregion
}
