// Codes and scales back to floats. A thread takes four neighbours, which fill whole bytes in every format.
#include "barrier.cuh"
#include "elements.cuh"
#include "schedule.cuh"

#include "config.cuh"  // last, since it names the types above

constexpr int BITS = Fields<Element>::BITS;

// A stack of matrices, with strides in elements of their own arrays.
struct Stack {
    i64 data_strides[3], scale_strides[3];
    Divisor rows;
    int all_rows, columns;
};

template <class T, class Wide> __device__ inline T narrowed(Wide x) {
    if constexpr (sizeof(T) == 8) return x;
    else return from_float<T>(x);
}

// A block of threads covers 2^`shift` fours of a row, in as many rows as that leaves room for.
extern "C" __global__ void __launch_bounds__(THREADS)
dequantize(const u8* data, const StoredScale* scales, const float* tensor_scale, const Stack stack, Divisor pieces,
           int shift, Out* out) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    u32 piece = blockIdx.x;
    u32 out_row = (pieces.take_from(piece) * THREADS >> shift) + (threadIdx.x >> shift), row = out_row;
    i64 first = 4 * ((i64(piece) << shift) + threadIdx.x % (1 << shift));
    if (out_row >= stack.all_rows || first >= stack.columns) return;
    int matrix = stack.rows.take_from(row), count = min(4, int(stack.columns - first));

    u32 codes = 0;
    data += matrix * stack.data_strides[0] + row * stack.data_strides[1];
#pragma unroll
    for (int i = 0; i < BITS / 2; ++i)
        if (8 * i < count * BITS) codes |= u32(data[(first * BITS / 8 + i) * stack.data_strides[2]]) << 8 * i;

    struct alignas(WHOLE_FOURS ? 4 * sizeof(Out) : sizeof(Out)) Four { Out values[4]; } four;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        Wide value = decode<Element>(codes >> i * BITS);
        if constexpr (!same_type<Scale, void>) {
            int block = (first + (BLOCK_COLUMNS % 4 ? min(i, count - 1) : 0)) / BLOCK_COLUMNS;
            auto scale = scales[matrix * stack.scale_strides[0] + row / BLOCK_ROWS * stack.scale_strides[1] +
                                block * stack.scale_strides[2]];
            value *= scale_value<Scale>(scale);
        }
        four.values[i] = narrowed<Out>(TENSOR_SCALED ? value * *tensor_scale : value);
    }
    out += i64(out_row) * stack.columns + first;
    if constexpr (WHOLE_FOURS) {
        *reinterpret_cast<Four*>(out) = four;
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (i < count) out[i] = four.values[i];
    }
}
