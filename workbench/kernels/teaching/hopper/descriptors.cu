// Which bytes does a descriptor name? wgmma multiplies them by an identity matrix, and so hands them back.
#include "barrier.cuh"
#include "config.cuh"
#include "wgmma.cuh"

// `memory` has `size` elements, and becomes shared memory from address 1,024 on. The result is the first 16 rows of
// the product: B, transposed.
extern "C" __global__ void __launch_bounds__(128)
read_operand(const u16* memory, int size, u32 start, u32 leading, u32 stride, int swizzle, u64* bits, float* out) {
    for (int i = threadIdx.x; i < size; i += 128) shared_pointer<u16>(dynamic_shared())[i] = memory[i];
    fence_proxy_async();
    __syncthreads();

    // Each warp's 16 rows of A are an identity matrix, in registers.
    int row = lane_index() / 4, column = lane_index() % 4 * 2;
    constexpr u32 ONE = 0x3f80;
    u32 diagonal = (row == column ? ONE : 0) | (row == column + 1 ? ONE << 16 : 0);
    u32 identity[4] = {diagonal, 0, 0, diagonal};

    u64 b = make_descriptor(dynamic_shared() - 1024 + start, leading, stride, swizzle);
    float d[N / 2];
    wgmma_fence();
    wgmma<bf16, K_MAJOR ? Major::K : Major::MN>(d, identity, b, false);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(d);

    if (threadIdx.x == 0) *bits = b;
    if (threadIdx.x < 32) {
#pragma unroll
        for (int i = 0; i < N / 2; ++i) out[(row + i / 2 % 2 * 8) * N + i / 4 * 8 + column + i % 2] = d[i];
    }
}
