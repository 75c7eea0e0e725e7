// Runs one mma instruction on registers that the host chose. It knows nothing of rows or columns.
#include "config.cuh"       // Register, A_REGISTERS, B_REGISTERS, D_REGISTERS
#include "instruction.cuh"  // mma(d, a, b, metadata): the instruction under test

// region: probe
// Each block is one warp and one experiment. The arrays are (experiment, lane, register).
__global__ void one_mma(const Register* all_a, const Register* all_b, const u32* metadata, Register* all_d) {
    const int thread = 32 * blockIdx.x + threadIdx.x;
    Register a[A_REGISTERS], b[B_REGISTERS], d[D_REGISTERS] = {};
    for (int i = 0; i < A_REGISTERS; ++i) a[i] = all_a[thread * A_REGISTERS + i];
    for (int i = 0; i < B_REGISTERS; ++i) b[i] = all_b[thread * B_REGISTERS + i];

    mma(d, a, b, metadata[thread]);

    for (int i = 0; i < D_REGISTERS; ++i) all_d[thread * D_REGISTERS + i] = d[i];
}
// endregion
