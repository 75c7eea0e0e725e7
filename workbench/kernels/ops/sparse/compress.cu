// Pruning and compressing, for matrices of any strides. They work on the elements' bits: without its sign, a float's
// bits sort as its magnitude does. From config.cuh:
//   Bits, PAIRS, THREADS  an integer of an element's size, whether that is two e2m1, and a block's threads
#include "barrier.cuh"
#include "config.cuh"

constexpr Bits MAGNITUDE = PAIRS ? 0x77 : Bits(~Bits(0)) >> 1;  // a byte with a pair of e2m1 has two signs

// Four neighbours in a row, with zeros past the edges.
struct Group {
    Bits elements[4];

    __device__ Group(const Bits* matrix, i64 row_stride, i64 column_stride, int rows, int k, i64 row, int first) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
            elements[i] = row < rows && first + i < k ? matrix[row * row_stride + (first + i) * column_stride] : 0;
    }

    // region: two-largest
    // An element stays if fewer than two others beat it. Of equals, the earlier wins.
    __device__ bool keeps(int i) const {
        int beaten = 0;
#pragma unroll
        for (int other = 0; other < 4; ++other)
            beaten += other < i ? size(other) >= size(i) : size(other) > size(i);
        return beaten < 2;
    }
    // endregion

    __device__ Bits size(int i) const { return elements[i] & MAGNITUDE; }
};

// A thread for each group.
extern "C" __global__ void __launch_bounds__(THREADS)
prune(const Bits* matrix, i64 row_stride, i64 column_stride, int rows, int k, Bits* pruned) {
    wait_for_previous_kernel();
    i64 index = i64(blockIdx.x) * THREADS + threadIdx.x, row = index / ceil_div(k, 4);
    int first = (index - row * ceil_div(k, 4)) * 4;
    Group group(matrix, row_stride, column_stride, rows, k, row, first);
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (row < rows && first + i < k) pruned[row * k + first + i] = group.keeps(i) ? group.elements[i] : 0;
}

// region: compress
// A warp takes 16 rows by 64 elements, and each lane the eight groups whose codes make its own word of metadata.
// `faults` gets the number of groups with too many non-zeros, and the complement of the first one's index.
extern "C" __global__ void __launch_bounds__(THREADS)
compress(const Bits* matrix, i64 row_stride, i64 column_stride, int rows, int k, Bits* values, u32* metadata,
         u64* faults) {
    wait_for_previous_kernel();
    i64 piece = i64(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32;
    int words = ceil_div(k, 64), g = lane_index() / 4, t = lane_index() % 4;
    if (piece >= i64(ceil_div(rows, 16)) * words) return;
    u32 word = 0, faulty = 0;
    u64 first_fault = 0;
#pragma unroll
    for (int nibble = 0; nibble < 8; ++nibble) {
        // With 16-bit elements a lane has 16 columns of two rows, and with bytes it has 32 of one.
        i64 row = piece / words * 16 + g + 8 * (sizeof(Bits) == 2 ? nibble / 4 : t % 2);
        int first = piece % words * 64 + (sizeof(Bits) == 2 ? 16 * t + 4 * (nibble % 4) : t / 2 * 32 + 4 * nibble);
        Group group(matrix, row_stride, column_stride, rows, k, row, first);
        int stored = 0;
        bool lost = false;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (group.keeps(i)) {
                if (row < rows) values[row * 32 * words + first / 2 + stored] = group.elements[i];
                word |= i << (4 * nibble + 2 * stored++);
            } else {
                lost |= group.size(i) != 0;
            }
        }
        if (lost) ++faulty, first_fault = max(first_fault, ~u64(row * k + first));
    }
    metadata[32 * piece + lane_index()] = word;
    if (faulty) atomicAdd(&faults[0], u64(faulty)), atomicMax(&faults[1], first_fault);
}
// endregion
