// Adds bias[col] to each column of an n x n matrix. A block of 32 x 8 threads takes a tile of 32 x 32.
__global__ void add_bias(float* out, const float* x, const float* bias, int n) {
    for (int i = 0; i < 32; i += 8) {
        int row = 32 * blockIdx.y + threadIdx.x;
        int col = 32 * blockIdx.x + threadIdx.y + i;
        float value = x[row * n + col];
        out[row * n + col] = value + bias[col];
    }
}
