// A transpose as the CUDA programming guide uses TMA: <cuda/barrier> for the wait, <cuda/ptx> for the copies.
#include <cuda.h>
#include <cuda/barrier>
#include <cuda/ptx>
namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

// Where the 128-byte swizzle puts a column of a 32 x 32 tile of ints.
__device__ int swizzled(int row, int column) { return (column / 4 ^ row % 8) * 4 + column % 4; }

extern "C" __global__ void transpose(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to) {
    __shared__ alignas(1024) int loaded[32][32], turned[32][32];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ Barrier barrier;
    if (threadIdx.x == 0) {
        init(&barrier, blockDim.x);
        ptx::fence_proxy_async(ptx::space_shared);
    }
    __syncthreads();

    int corner[2] = {32 * (int)blockIdx.x, 32 * (int)blockIdx.y}, mirrored[2] = {corner[1], corner[0]};
    Barrier::arrival_token token;
    if (threadIdx.x == 0) {
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, loaded, &from, corner,
                                  cuda::device::barrier_native_handle(barrier));
        token = cuda::device::barrier_arrive_tx(barrier, 1, sizeof(loaded));
    } else {
        token = barrier.arrive();
    }
    barrier.wait(cuda::std::move(token));

    for (int row = threadIdx.x / 32, column = threadIdx.x % 32; row < 32; row += blockDim.x / 32)
        turned[column][swizzled(column, row)] = loaded[row][swizzled(row, column)];
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();

    if (threadIdx.x == 0) {
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, mirrored, turned);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
        (&barrier)->~Barrier();
    }
}
