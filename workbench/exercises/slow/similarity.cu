// out[i][j] is the dot product of row i of a and row j of b. All are n x n. A block has 32 x 32 threads.
__global__ void similarity(float* out, const float* a, const float* b, int n) {
    __shared__ __align__(16) float a_tile[32][32];
    __shared__ __align__(16) float b_tile[32][32];
    int x = threadIdx.x, y = threadIdx.y;
    float sum = 0;
    for (int start = 0; start < n; start += 32) {
        a_tile[y][x] = a[(32 * blockIdx.y + y) * n + start + x];
        b_tile[y][x] = b[(32 * blockIdx.x + y) * n + start + x];
        __syncthreads();
        for (int k = 0; k < 32; ++k) {
            float from_a = a_tile[y][k];
            float from_b = b_tile[x][k];
            sum += from_a * from_b;
        }
        __syncthreads();
    }
    out[(32 * blockIdx.y + y) * n + 32 * blockIdx.x + x] = sum;
}
