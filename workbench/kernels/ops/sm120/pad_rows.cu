// Packed rows of any strides become aligned ones of `groups` times 16 elements, with zeros after the last element.
// Each group gets GROUP_WORDS words: just enough, or 4 to pad it as SM120's TMA does. From config.cuh:
//   BITS, GROUP_WORDS, THREADS  an element's bits, a group's words, and a block's threads
#include "barrier.cuh"
#include "config.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
pad_rows(const u8* data, i64 row_stride, i64 column_stride, int rows, int k, int groups, u32* padded) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    i64 index = i64(blockIdx.x) * THREADS + threadIdx.x, row = index / groups, group = index % groups;
    if (row >= rows) return;
    int bits = min(k - 16 * group, 16LL) * BITS;
    u32 words[GROUP_WORDS] = {};
#pragma unroll
    for (int i = 0; i < 2 * BITS; ++i) {
        if (8 * i >= bits) break;
        u32 byte = data[row * row_stride + (group * 2 * BITS + i) * column_stride];
        words[i / 4] |= (byte & ((1 << min(bits - 8 * i, 8)) - 1)) << i % 4 * 8;
    }
#pragma unroll
    for (int i = 0; i < GROUP_WORDS; ++i) padded[index * GROUP_WORDS + i] = words[i];
}
