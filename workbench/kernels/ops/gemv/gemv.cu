// out = w x. Each weight is used once, so tensor cores have nothing to offer: all that counts is to keep enough loads
// in flight. A block takes ROWS rows of w, and its threads take turns along K, 16 bytes at a time. From config.cuh:
//   In, Out               the types of the operands and of the result
//   THREADS, ROWS, DEPTH  a block's threads and rows, and a thread's loads in flight for each row
#include "barrier.cuh"
#include "config.cuh"
#include "convert.cuh"

struct alignas(16) Eight {
    In values[8];
};

__device__ inline Eight load(const In* from, bool inside) {
    Eight eight;
    *reinterpret_cast<uint4*>(&eight) = inside ? *reinterpret_cast<const uint4*>(from) : uint4{};
    return eight;
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemv(const In* x, const In* w, i64 pitch, int n, int k, Out* out) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    int first_row = blockIdx.x * ROWS;

    // region: main-loop
    float accum[ROWS] = {};
    for (int first = 8 * threadIdx.x; first < k; first += 8 * THREADS * DEPTH) {
        // Start all the loads, and only then use the first.
        Eight weights[DEPTH][ROWS];
#pragma unroll
        for (int i = 0; i < DEPTH * ROWS; ++i) {
            int row = first_row + i % ROWS, column = first + i / ROWS * 8 * THREADS;
            weights[i / ROWS][i % ROWS] = load(w + row * pitch + column, row < n && column < k);
        }
#pragma unroll
        for (int turn = 0; turn < DEPTH; ++turn) {
            int column = first + turn * 8 * THREADS;
            Eight inputs = load(x + column, column < k);
#pragma unroll
            for (int i = 0; i < 8 * ROWS; ++i) {
                int row = i / 8, j = i % 8;
                accum[row] = fmaf(to_float(weights[turn][row].values[j]), to_float(inputs.values[j]), accum[row]);
            }
        }
    }
    // endregion

    // Add up the lanes of each warp, and then the warps, in a fixed order.
    __shared__ float of_warp[THREADS / 32][ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
#pragma unroll
        for (int mask = 16; mask; mask /= 2) accum[row] += __shfl_xor_sync(0xffffffff, accum[row], mask);
        if (lane_index() == 0) of_warp[threadIdx.x / 32][row] = accum[row];
    }
    __syncthreads();
    if (threadIdx.x < ROWS && first_row + threadIdx.x < n) {
        float sum = 0;
        for (auto& partial : of_warp) sum += partial[threadIdx.x];
        out[first_row + threadIdx.x] = from_float<Out>(sum);
    }
}
