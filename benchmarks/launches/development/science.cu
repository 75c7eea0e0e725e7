// Kernels of the kind that numerical, image and database code has.

// A sparse matrix in CSR form times a vector. LANES threads share a row, and rows differ in length.
template <int LANES>
__global__ void spmv(const int* __restrict__ starts, const int* __restrict__ columns, const float* __restrict__ values,
                     const float* __restrict__ x, float* y, int rows) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / LANES, lane = thread % LANES;
    float sum = 0;
    if (row < rows)
        for (int j = starts[row] + lane; j < starts[row + 1]; j += LANES) sum += values[j] * x[columns[j]];
    for (int offset = LANES / 2; offset > 0; offset >>= 1) sum += __shfl_down_sync(0xffffffff, sum, offset, LANES);
    if (row < rows && lane == 0) y[row] = sum;
}

// One step of the heat equation in a cube. A thread marches through `planes` of z, and keeps three in registers.
__global__ void heat(const float* __restrict__ u, float* __restrict__ next, int n, int planes) {
    int x = blockIdx.x * blockDim.x + threadIdx.x + 1, y = blockIdx.y * blockDim.y + threadIdx.y + 1;
    if (x >= n - 1 || y >= n - 1) return;
    int first = blockIdx.z * planes + 1, i = (first * n + y) * n + x;
    float below = u[i - n * n], here = u[i];
    for (int z = first; z < min(first + planes, n - 1); ++z, i += n * n) {
        float above = u[i + n * n];
        next[i] = 0.4f * here + 0.1f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + below + above);
        below = here, here = above;
    }
}

// A block transforms one signal of n points by Stockham's radix-2 FFT, between two buffers in shared memory.
template <bool FAST> __global__ void fft(const float2* signals, float2* spectra, int n) {
    extern __shared__ float2 buffers[];
    float2 *from = buffers, *to = buffers + n;
    for (int i = threadIdx.x; i < n; i += blockDim.x) from[i] = signals[blockIdx.x * n + i];
    __syncthreads();
    for (int span = 1; span < n; span <<= 1) {
        for (int i = threadIdx.x; i < n / 2; i += blockDim.x) {
            int k = i & (span - 1), j = 2 * i - k;
            float sine, cosine;
            if (FAST) __sincosf(-3.14159265f * k / span, &sine, &cosine);
            else sincospif(-float(k) / span, &sine, &cosine);
            float2 a = from[i], b = from[i + n / 2];
            float2 turned = {b.x * cosine - b.y * sine, b.x * sine + b.y * cosine};
            to[j] = {a.x + turned.x, a.y + turned.y};
            to[j + span] = {a.x - turned.x, a.y - turned.y};
        }
        __syncthreads();
        float2* other = from;
        from = to, to = other;
    }
    for (int i = threadIdx.x; i < n; i += blockDim.x) spectra[blockIdx.x * n + i] = from[i];
}

// The price of a European call by the formula of Black and Scholes.
template <class T> __global__ void black_scholes(const float* spots, const float* strikes, const float* years,
                                                 float* calls, int n) {
    const T rate = 0.02, volatility = 0.3, root_half = 0.7071067811865476;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        T spot = 20 + 20 * spots[i], strike = 20 + 20 * strikes[i], time = T(0.25) + 4 * years[i];
        T width = volatility * sqrt(time);
        T d1 = (log(spot / strike) + (rate + volatility * volatility / 2) * time) / width, d2 = d1 - width;
        calls[i] = (spot * erfc(-d1 * root_half) - strike * exp(-rate * time) * erfc(-d2 * root_half)) / 2;
    }
}

// Each thread solves one small system by elimination. Unless its loops are unrolled, its matrix is in local memory.
template <int N, int UNROLL> __global__ void small_solve(const float* matrices, const float* sides, float* x, int count) {
    int system = blockIdx.x * blockDim.x + threadIdx.x;
    if (system >= count) return;
    float a[N][N + 1];
#pragma unroll UNROLL
    for (int i = 0; i < N; ++i) {
        for (int j = 0; j < N; ++j) a[i][j] = matrices[(i * N + j) * count + system] + (i == j ? N : 0);
        a[i][N] = sides[i * count + system];
    }
#pragma unroll UNROLL
    for (int pivot = 0; pivot < N; ++pivot) {
        float inverse = 1 / a[pivot][pivot];
#pragma unroll UNROLL
        for (int i = 0; i < N; ++i) {
            float factor = i == pivot ? 0 : a[i][pivot] * inverse;
#pragma unroll
            for (int j = 0; j <= N; ++j) a[i][j] -= factor * a[pivot][j];
        }
    }
#pragma unroll UNROLL
    for (int i = 0; i < N; ++i) x[i * count + system] = a[i][N] / a[i][i];
}

// Bilinear resizing of a square image of interleaved red, green and blue bytes.
__global__ void resize(const unsigned char* image, unsigned char* out, int side, int out_side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= out_side || y >= out_side) return;
    float scale = float(side) / out_side;
    float u = fmaxf((x + 0.5f) * scale - 0.5f, 0), v = fmaxf((y + 0.5f) * scale - 0.5f, 0);
    int left = u, top = v, right = min(left + 1, side - 1), bottom = min(top + 1, side - 1);
    u -= left, v -= top;
    for (int c = 0; c < 3; ++c) {
        float upper = (1 - u) * image[(top * side + left) * 3 + c] + u * image[(top * side + right) * 3 + c];
        float lower = (1 - u) * image[(bottom * side + left) * 3 + c] + u * image[(bottom * side + right) * 3 + c];
        out[(y * out_side + x) * 3 + c] = (1 - v) * upper + v * lower;
    }
}

// For each query, the first place in sorted keys that is not below it.
__global__ void lower_bound(const int* __restrict__ keys, const int* __restrict__ queries, int* places, int n,
                            int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += blockDim.x * gridDim.x) {
        int query = queries[i], low = 0, high = n;
        while (low < high) {
            int middle = (low + high) / 2;
            if (keys[middle] < query) low = middle + 1;
            else high = middle;
        }
        places[i] = low;
    }
}

// Appends the values below a bound to a ring, in any order.
// Each thread claims its own room, or else each block claims it for ITEMS values a thread.
template <int ITEMS> __global__ void compact(const int* values, int* kept, int* count, int n, int bound) {
    if constexpr (ITEMS == 0) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n && values[i] < bound) kept[unsigned(atomicAdd(count, 1)) % n] = values[i];
    } else {
        __shared__ int found, base;
        if (threadIdx.x == 0) found = 0;
        __syncthreads();
        int own[ITEMS], place[ITEMS];
        for (int item = 0; item < ITEMS; ++item) {
            int i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
            own[item] = i < n ? values[i] : bound;
            if (own[item] < bound) place[item] = atomicAdd(&found, 1);
        }
        __syncthreads();
        if (threadIdx.x == 0) base = atomicAdd(count, found);
        __syncthreads();
        for (int item = 0; item < ITEMS; ++item)
            if (own[item] < bound) kept[unsigned(base + place[item]) % n] = own[item];
    }
}
