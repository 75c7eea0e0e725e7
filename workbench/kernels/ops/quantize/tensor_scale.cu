// A tensor's scale follows from its largest finite magnitude, so it takes a pass of its own before quantising.
#include "runs.cuh"

// Each block of threads leaves the largest that it saw.
extern "C" __global__ void __launch_bounds__(THREADS)
find_largest(const In* __restrict__ x, const Input input, u32 turns, u32* found) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    u32 top = 0;
    for (u32 turn = blockIdx.x; turn < turns; turn += gridDim.x) {
        Run runs[RUNS];
#pragma unroll
        for (int i = 0; i < RUNS; ++i)
            runs[i].load(x, input, place_of_run(input, (turn * RUNS + i) * THREADS + threadIdx.x));
#pragma unroll
        for (int j = 0; j < RUNS; ++j) {
            Run& run = runs[j];
            run.settle();
            u32 bits = run.largest();
            if (bits >= INFINITY_BITS) {  // look again, at the finite ones alone
                bits = 0;
#pragma unroll
                for (int i = 0; i < RUN; ++i)
                    if (u32 size = __float_as_uint(run[i]) & 0x7fffffff; size < INFINITY_BITS) bits = max(bits, size);
            }
            top = max(top, bits);
        }
    }
    top = largest_of_threads(top);
    if (threadIdx.x == 0) found[blockIdx.x] = top;
}

// One block of threads. The scale brings the largest of all to `range`, the top of the format.
extern "C" __global__ void __launch_bounds__(THREADS)
choose_scale(const u32* found, int count, float range, float smallest, float* scale) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    u32 top = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) top = max(top, found[i]);
    top = largest_of_threads(top);
    if (threadIdx.x == 0) *scale = fmaxf(__uint_as_float(top) / range, smallest);
}
