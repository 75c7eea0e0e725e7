// out[i] is the sum of x[i] to x[i + 8]. A block has 128 threads, and each thread makes one sum.
__global__ void moving_sum(float* out, const float* x) {
    __shared__ float window[12000];
    int t = threadIdx.x, start = 128 * blockIdx.x;
    window[t] = x[start + t];
    if (t < 8) window[128 + t] = x[start + 128 + t];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i <= 8; ++i) sum += window[t + i];
    out[start + t] = sum;
}
