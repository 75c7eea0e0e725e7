// What happens to a sum between the accumulator and memory. Every form of the GEMM ends with this code.
// From config.cuh:
//   HAS_ALPHA, HAS_BETA, HAS_C, HAS_BIAS, HAS_SCALE  which of its terms the call has
//   TRANSPOSED                                       whether the kernel's rows are the caller's columns
#pragma once
#include "batch.cuh"
#include "config.cuh"
#include "store.cuh"

// All that is known only at launch. Rows and columns are the kernel's: if TRANSPOSED, the caller's are the reverse.
struct Problem {
    i64 a_layer_stride, a_pitch, b_layer_stride, b_pitch;
    i64 out_layer_stride, out_row_stride, out_column_stride;
    i64 c_layer_stride, c_row_stride, c_column_stride, bias_stride;
    int m, n, k;
    float alpha, beta, scale;
    Batch batch;
};

// region: activations
__device__ inline float relu(float x) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));  // fmaxf would turn a NaN into 0
    return x;
}
__device__ inline float gelu(float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); }
__device__ inline float silu(float x) { return __fdividef(x, 1.0f + __expf(-x)); }
// endregion

// Defines `float epilogue(float x, float c, int row, int column)`: one of the above, or the reader's own.
#include "your_epilogue.cuh"

struct Epilogue {
    const Problem& problem;
    Out* out;
    const Addend* c;
    const Bias* bias;
    Layers layers;

    // Each split of K has matrices of its own.
    __device__ Matrix<Out> output(int split) const {
        int layer = split * problem.batch.products + layers.out;
        return {out + layer * problem.out_layer_stride, problem.m, problem.n, problem.out_row_stride,
                problem.out_column_stride, layer};
    }

    // The bias of the caller's column `index`.
    __device__ Bias bias_at(int index) const {
        bool inside = index < (TRANSPOSED ? problem.m : problem.n);
        return HAS_BIAS && inside ? bias[index * problem.bias_stride] : Bias{};
    }

    // region: epilogue
    // The flags are constants, so a step that was not asked for costs nothing. The intrinsics fix where the
    // rounding happens, which the compiler would otherwise be free to move.
    __device__ float finish(float x, float column_bias, int row, int column) const {
        float c_value = 0.0f;
        if constexpr (HAS_C) {
            Matrix<const Addend> addend{c + layers.c * problem.c_layer_stride, problem.m, problem.n,
                                        problem.c_row_stride, problem.c_column_stride};
            if (addend.has(row, column)) c_value = to_float(addend.at(row, column));
        }
        if constexpr (HAS_ALPHA) x = __fmul_rn(problem.alpha, x);
        if constexpr (HAS_BETA) x = __fmaf_rn(problem.beta, c_value, x);
        if constexpr (HAS_BIAS) x = __fadd_rn(x, TRANSPOSED ? to_float(bias_at(row)) : column_bias);
        x = TRANSPOSED ? epilogue(x, c_value, column, row) : epilogue(x, c_value, row, column);
        if constexpr (HAS_SCALE) x = __fmul_rn(x, problem.scale);
        return x;
    }
    // endregion
};

// The epilogue of WIDTH columns, for a warp. Made before the main loop, it has the bias in registers by the end
// of it: each lane fetches every 32nd column's, and shuffles then bring each to the lanes that have that column.
template <int WIDTH> struct Columns {
    const Epilogue& epilogue;
    int first_column;
    Bias fetched[ceil_div(WIDTH, 32)];
    float bias[WIDTH / 8][2] = {};

    __device__ Columns(const Epilogue& epilogue, int first_column) : epilogue(epilogue), first_column(first_column) {
        if constexpr (HAS_BIAS && !TRANSPOSED) {
#pragma unroll
            for (int i = 0; i < WIDTH; i += 32) fetched[i / 32] = epilogue.bias_at(first_column + i + lane_index());
        }
    }

    __device__ void spread_bias() {
        if constexpr (HAS_BIAS && !TRANSPOSED) {
#pragma unroll
            for (int i = 0; i < WIDTH / 4; ++i) {
                int lane = i / 2 % 4 * 8 + accum_column(i % 2);
                bias[i / 2][i % 2] = __shfl_sync(0xffffffff, to_float(fetched[i / 8]), lane);
            }
        }
    }

    // The function that the stores call, for the 16 rows of `accum` from `first_row`.
    __device__ auto finished(const float (&accum)[WIDTH / 2], int first_row) const {
        return [this, &accum, first_row](int offset) {
            Fragment fragment;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                int i = offset / 2 + side, row = first_row + accum_row(i), column = first_column + accum_column(i);
                fragment.upper[side] = epilogue.finish(accum[i], bias[offset / 8][side], row, column);
                fragment.lower[side] = epilogue.finish(accum[i + 2], bias[offset / 8][side], row + 8, column);
            }
            return fragment;
        };
    }
};
