// One warp for each 16 x 16 tile of relu(A B), through <mma.h>.
#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void wmma_gemm(const half* a, const half* b, float* c, int n, int k) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    int row = 16 * blockIdx.x, column = threadIdx.x / 32 * 16;
    fill_fragment(sums, 0);
    for (int start = 0; start < k; start += 16) {
        load_matrix_sync(left, a + row * k + start, k);
        load_matrix_sync(right, b + start * n + column, n);
        mma_sync(sums, left, right, sums);
    }
    for (float& x : sums.x) x = fmaxf(x, 0);
    store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}
