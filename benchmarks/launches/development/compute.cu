// Kernels that keep an SM's pipes or its shared memory busy. Every size is a multiple of what a block takes.

// The pull of all bodies (x, y, z, mass) on each. A tile of them waits in shared memory.
template <int BODIES> __global__ void nbody(const float4* bodies, float4* out, int n) {
    extern __shared__ float4 tile[];
    int first = blockIdx.x * blockDim.x * BODIES + threadIdx.x;
    float4 mine[BODIES], pull[BODIES] = {};
    for (int b = 0; b < BODIES; ++b) mine[b] = bodies[first + b * blockDim.x];
    for (int start = 0; start < n; start += blockDim.x) {
        __syncthreads();
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int j = 0; j < blockDim.x; ++j)
            for (int b = 0; b < BODIES; ++b) {
                float x = tile[j].x - mine[b].x, y = tile[j].y - mine[b].y, z = tile[j].z - mine[b].z;
                float inverse = rsqrtf(x * x + y * y + z * z + 0.1f), weight = tile[j].w * inverse * inverse * inverse;
                pull[b].x += weight * x, pull[b].y += weight * y, pull[b].z += weight * z;
            }
    }
    for (int b = 0; b < BODIES; ++b) out[first + b * blockDim.x] = pull[b];
}

// The sum of exp(-k x) / sqrt(k + x) for k from 1 to `terms`, by the special-function unit alone or to full precision.
template <bool FAST, int UNROLL> __global__ void series(const float* x, float* out, int terms) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i], sum = 0, k = 1;
#pragma unroll UNROLL
    for (int term = 0; term < terms; ++term, ++k)
        sum += FAST ? __expf(-k * value) * rsqrtf(k + value) : expf(-k * value) / sqrtf(k + value);
    out[i] = sum;
}

// 1 + x + x^2 + ... by Horner's rule in float64: one dependent chain for each of a thread's ITEMS.
template <int ITEMS> __global__ void horner(const double* x, double* out, int degree) {
    int first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
    double value[ITEMS], sum[ITEMS];
    for (int i = 0; i < ITEMS; ++i) value[i] = x[first + i * blockDim.x], sum[i] = 1;
#pragma unroll 8
    for (int power = 0; power < degree; ++power)
        for (int i = 0; i < ITEMS; ++i) sum[i] = sum[i] * value[i] + 1;
    for (int i = 0; i < ITEMS; ++i) out[first + i * blockDim.x] = sum[i];
}

// Integer work only: a shift, an exclusive or and a multiply-add, over and over.
template <int ITEMS, int UNROLL> __global__ void hash(const unsigned* x, unsigned* out, int rounds) {
    unsigned first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x, h[ITEMS];
    for (int i = 0; i < ITEMS; ++i) h[i] = x[first + i * blockDim.x];
#pragma unroll UNROLL
    for (int round = 0; round < rounds; ++round)
        for (int i = 0; i < ITEMS; ++i) h[i] = (h[i] ^ h[i] >> 15) * 0x2c1b3c6d + round;
    for (int i = 0; i < ITEMS; ++i) out[first + i * blockDim.x] = h[i];
}

// Neighbouring pixels need different numbers of steps, so warps diverge and blocks differ in length.
__global__ void mandelbrot(int* out, int n, int limit) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y, steps = 0;
    float cx = 3.0f * column / n - 2, cy = 3.0f * row / n - 1.5f, x = 0, y = 0;
    for (; steps < limit && x * x + y * y < 4; ++steps) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy, x = next;
    }
    out[row * n + column] = steps;
}

// A block of 32 x ROWS threads filters a tile of 32 x (ROWS * EACH) pixels. The input has a border already.
template <int SIDE, int ROWS, int EACH>
__global__ void convolve(const float* x, const float* filter, float* out, int n) {
    constexpr int WIDE = 32 + SIDE - 1, HIGH = ROWS * EACH + SIDE - 1;
    __shared__ float tile[HIGH * WIDE], weights[SIDE * SIDE];
    int left = blockIdx.x * 32, top = blockIdx.y * ROWS * EACH, thread = threadIdx.y * 32 + threadIdx.x;
    for (int i = thread; i < HIGH * WIDE; i += 32 * ROWS)
        tile[i] = x[(top + i / WIDE) * (n + SIDE - 1) + left + i % WIDE];
    for (int i = thread; i < SIDE * SIDE; i += 32 * ROWS) weights[i] = filter[i];
    __syncthreads();
    float sums[EACH] = {};
#pragma unroll
    for (int tap = 0; tap < SIDE * SIDE; ++tap)
        for (int e = 0; e < EACH; ++e)
            sums[e] += weights[tap] * tile[(threadIdx.y * EACH + e + tap / SIDE) * WIDE + threadIdx.x + tap % SIDE];
    for (int e = 0; e < EACH; ++e) out[(top + threadIdx.y * EACH + e) * n + left + threadIdx.x] = sums[e];
}

// Running sums of each 1,024 elements. A thread sums its own ITEMS, and the block scans those sums by doubling.
template <int ITEMS, bool SHUFFLE> __global__ void block_scan(const float* x, float* out) {
    constexpr int THREADS = 1024 / ITEMS;
    __shared__ float sums[THREADS];
    int t = threadIdx.x, first = blockIdx.x * 1024 + t * ITEMS;
    float own[ITEMS], sum = 0;
    for (int i = 0; i < ITEMS; ++i) own[i] = sum += x[first + i];
    if (SHUFFLE) {
        for (int gap = 1; gap < 32; gap *= 2) {
            float before = __shfl_up_sync(~0u, sum, gap);
            if (t % 32 >= gap) sum += before;
        }
        if (t % 32 == 31) sums[t / 32] = sum;
        __syncthreads();
        for (int warp = 0; warp < t / 32; ++warp) sum += sums[warp];
    } else {
        for (int gap = 1; gap < THREADS; gap *= 2) {
            sums[t] = sum;
            __syncthreads();
            if (t >= gap) sum += sums[t - gap];
            __syncthreads();
        }
    }
    for (int i = 0; i < ITEMS; ++i) out[first + i] = own[i] + (sum - own[ITEMS - 1]);
}

// Sorts each 2,048 elements in shared memory.
template <int THREADS, bool UNROLL> __global__ void bitonic_sort(const float* x, float* out) {
    __shared__ float keys[2048];
    for (int i = 0; i < 2048; i += THREADS) keys[i + threadIdx.x] = x[blockIdx.x * 2048 + i + threadIdx.x];
    for (int run = 2; run <= 2048; run *= 2)
#pragma unroll 1
        for (int gap = run / 2; gap; gap /= 2) {
            __syncthreads();
#pragma unroll(UNROLL ? 8 : 1)
            for (int i = 0; i < 1024; i += THREADS) {
                int pair = i + threadIdx.x, low = 2 * pair - (pair & gap - 1);
                float a = keys[low], b = keys[low + gap];
                keys[low & run ? low + gap : low] = fminf(a, b), keys[low & run ? low : low + gap] = fmaxf(a, b);
            }
        }
    __syncthreads();
    for (int i = 0; i < 2048; i += THREADS) out[blockIdx.x * 2048 + i + threadIdx.x] = keys[i + threadIdx.x];
}
