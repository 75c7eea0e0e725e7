// The second half of split-K: add the partial sums, and run the epilogue. The order of the additions is fixed,
// so the result is the same from run to run, as it would not be with atomics. With K = 0 there is nothing to add.
// From config.cuh:
//   Out, Addend, Bias, THREADS  the types of the result, c and the bias, and a block's threads
//   BATCH_AXES                  how many batch axes there are
#include "epilogue.cuh"

// region: reduce
// `partials` is splits x products x M x pitch, and the pitch a multiple of 4. Each thread makes four neighbours.
extern "C" __global__ void __launch_bounds__(THREADS)
reduce(const float4* partials, Out* out, const Addend* c, const Bias* bias, const Problem problem, int splits) {
    u32 quads_a_row = ceil_div(problem.n, 4);
    i64 quads = i64(problem.batch.products) * problem.m * quads_a_row, quad = i64(blockIdx.x) * THREADS + threadIdx.x;
    i64 line = quad / quads_a_row;
    int product = BATCH_AXES ? line / problem.m : 0, row = line - i64(product) * problem.m;
    int first_column = quad % quads_a_row * 4;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (quad >= quads) return;

    // Eight loads at a time are in flight, or each would cost a whole trip to L2.
    float accum[4] = {};
    for (int first = 0; first < splits; first += 8) {
        float4 parts[8] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i)
            if (first + i < splits) parts[i] = partials[(first + i) * quads + quad];
#pragma unroll
        for (float4 part : parts) accum[0] += part.x, accum[1] += part.y, accum[2] += part.z, accum[3] += part.w;
    }

    Epilogue epilogue{problem, out, c, bias, problem.batch.at(product)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        int column = first_column + i;
        float value = epilogue.finish(accum[i], to_float(epilogue.bias_at(column)), row, column);
        if (column < problem.n) epilogue.output(0).at(row, column) = from_float<Out>(value);
    }
}
// endregion
