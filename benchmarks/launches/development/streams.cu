// Kernels that move more than they compute. Every size is a multiple of what a block takes.

__device__ float warp_sum(float x) {
    for (int lanes = 16; lanes; lanes /= 2) x += __shfl_xor_sync(~0u, x, lanes);
    return x;
}

template <int WIDTH> struct alignas(4 * WIDTH) Floats {
    float at[WIDTH];
};

template <int WIDTH, int ITEMS>
__global__ void axpy(const Floats<WIDTH>* __restrict__ x, const Floats<WIDTH>* __restrict__ y,
                     Floats<WIDTH>* __restrict__ out) {
    for (int item = 0; item < ITEMS; ++item) {
        int i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
        Floats<WIDTH> a = x[i], b = y[i];
        for (int j = 0; j < WIDTH; ++j) b.at[j] += 2 * a.at[j];
        out[i] = b;
    }
}

// LANES threads share a row. With one, neighbouring threads read a whole row apart.
template <int LANES> __global__ void row_sums(const float* x, float* out, int columns) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / LANES;
    float sum = 0;
    for (int column = thread % LANES; column < columns; column += LANES) sum += x[row * columns + column];
    for (int lanes = LANES / 2; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (thread % LANES == 0) out[row] = sum;
}

__global__ void transpose_naive(const float* x, float* out, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    out[column * n + row] = x[row * n + column];
}

template <int TILE, int PAD, int ROWS> __global__ void transpose_tiled(const float* x, float* out, int n) {
    __shared__ float tile[TILE][TILE + PAD];
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int i = 0; i < TILE; i += ROWS)
        tile[threadIdx.y + i][threadIdx.x] = x[(top + threadIdx.y + i) * n + left + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < TILE; i += ROWS)
        out[(left + threadIdx.y + i) * n + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y + i];
}

// The first three steps of Mark Harris's reduction: divergent, then with bank conflicts, then with neither.
template <int STEP> __global__ void block_sums(const float* x, float* out) {
    extern __shared__ float sums[];
    unsigned t = threadIdx.x;
    sums[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned gap = 1, half = blockDim.x / 2; half; gap *= 2, half /= 2) {
        if (STEP == 1 && t % (2 * gap) == 0) sums[t] += sums[t + gap];
        if (STEP == 2 && t < half) sums[2 * gap * t] += sums[2 * gap * t + gap];
        if (STEP == 3 && t < half) sums[t] += sums[t + half];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}

// A fixed grid strides over the vectors, and each warp adds its sum to the one result.
__global__ void dot(const float* x, const float* y, float* out, int n) {
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += x[i] * y[i];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) atomicAdd(out, sum);
}

template <bool PRIVATE> __global__ void histogram(const int* x, int* out, int n, int bins) {
    extern __shared__ int counts[];
    if (PRIVATE) {
        for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) counts[bin] = 0;
        __syncthreads();
    }
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd((PRIVATE ? counts : out) + x[i], 1);
    if (PRIVATE) {
        __syncthreads();
        for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(out + bin, counts[bin]);
    }
}

// An embedding lookup. threadIdx.y picks the token, and threadIdx.x walks along its row.
template <int WIDTH>
__global__ void gather(const Floats<WIDTH>* table, const int* tokens, Floats<WIDTH>* out, int dim) {
    int token = blockIdx.x * blockDim.y + threadIdx.y, row = tokens[token], pieces = dim / WIDTH;
    for (int i = threadIdx.x; i < pieces; i += blockDim.x) out[token * pieces + i] = table[row * pieces + i];
}

// The sum of four neighbours, with zeros beyond the edge. The caches must catch the reuse.
__global__ void stencil(const float* x, float* out, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    int i = row * n + column;
    out[i] = (row ? x[i - n] : 0) + (row < n - 1 ? x[i + n] : 0)
           + (column ? x[i - 1] : 0) + (column < n - 1 ? x[i + 1] : 0);
}

// A warp reads its row three times.
template <int UNROLL> __global__ void softmax_rows(const float* x, float* out, int columns) {
    int first = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * columns + threadIdx.x % 32;
    float top = -1e30f, sum = 0;
#pragma unroll UNROLL
    for (int i = 0; i < columns; i += 32) top = fmaxf(top, x[first + i]);
    for (int lanes = 16; lanes; lanes /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, lanes));
#pragma unroll UNROLL
    for (int i = 0; i < columns; i += 32) sum += expf(x[first + i] - top);
    sum = warp_sum(sum);
#pragma unroll UNROLL
    for (int i = 0; i < columns; i += 32) out[first + i] = expf(x[first + i] - top) / sum;
}

// Running sums down the columns. There are few threads, so only a thread's own loads overlap.
template <int AHEAD> __global__ void column_scan(const float* x, float* out, int rows, int columns) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0, next[AHEAD];
#pragma unroll 1
    for (int row = 0; row < rows; row += AHEAD) {
        for (int i = 0; i < AHEAD; ++i) next[i] = x[(row + i) * columns + column];
        for (int i = 0; i < AHEAD; ++i) out[(row + i) * columns + column] = sum += next[i];
    }
}

// Each thread follows LISTS chains of links, and each load needs the one before.
template <int LISTS> __global__ void list_walk(const int* links, int* out, int hops) {
    int first = blockIdx.x * blockDim.x * LISTS + threadIdx.x, at[LISTS];
    for (int i = 0; i < LISTS; ++i) at[i] = first + i * blockDim.x;
    for (int hop = 0; hop < hops; ++hop)
        for (int i = 0; i < LISTS; ++i) at[i] = links[at[i]];
    for (int i = 0; i < LISTS; ++i) out[first + i * blockDim.x] = at[i];
}
