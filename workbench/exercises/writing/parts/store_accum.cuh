// A warp writes its 16 rows of accumulators to (top, left) of `c`, which is m x n. `n` is even.
template <class T, int COUNT>
__device__ void store_accum(T* c, const float (&accum)[COUNT], int top, int left, int m, int n) {
    // region: mma_gemm
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) {
        int row = top + accum_row(i), column = left + accum_column(i);
        if (row < m && column < n) store_pair(c + i64(row) * n + column, accum[i], accum[i + 1]);
    }
    // endregion
}
