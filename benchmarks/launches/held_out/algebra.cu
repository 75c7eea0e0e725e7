// Kernels that work through a table in shared memory: factors, shortest paths, transforms and prices.

// A block finds the Cholesky factor of one N x N matrix, a column at a time.
template <int N, int PAD> __global__ void batched_cholesky(const float* matrices, float* factors) {
    __shared__ float a[N][N + PAD];
    int first = blockIdx.x * N * N, thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    for (int i = thread; i < N * N; i += threads) a[i / N][i % N] = matrices[first + i];
    for (int k = 0; k < N; ++k) {
        __syncthreads();
        float scale = rsqrtf(a[k][k]);
        __syncthreads();
        for (int row = k + thread; row < N; row += threads) a[row][k] *= scale;
        __syncthreads();
        for (int row = k + 1 + threadIdx.y; row < N; row += blockDim.y)
            for (int column = k + 1 + threadIdx.x; column <= row; column += blockDim.x)
                a[row][column] -= a[row][k] * a[column][k];
    }
    __syncthreads();
    for (int i = thread; i < N * N; i += threads) factors[first + i] = i % N <= i / N ? a[i / N][i % N] : 0;
}

// The shortest way between each two vertices in two hops: a matrix product with min for plus, and plus for times.
// A block has SIDE x SIDE threads, each with PER x PER results, and stages DEPTH stopovers at a time.
template <int SIDE, int PER, int DEPTH>
__global__ void __launch_bounds__(SIDE * SIDE) min_plus(const float* __restrict__ lengths, float* out, int n) {
    constexpr int TILE = SIDE * PER;
    constexpr float FAR = 1e30f;
    __shared__ float from[TILE][DEPTH + 1], to[DEPTH][TILE];
    int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    auto length = [&](int row, int column) { return row < n && column < n ? lengths[row * n + column] : FAR; };
    float best[PER][PER];
#pragma unroll
    for (int i = 0; i < PER * PER; ++i) best[i / PER][i % PER] = FAR;
    for (int first = 0; first < n; first += DEPTH) {
        for (int i = y * SIDE + x; i < TILE * DEPTH; i += SIDE * SIDE) {
            from[i / DEPTH][i % DEPTH] = length(top + i / DEPTH, first + i % DEPTH);
            to[i / TILE][i % TILE] = length(first + i / TILE, left + i % TILE);
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
#pragma unroll
            for (int i = 0; i < PER; ++i)
#pragma unroll
                for (int j = 0; j < PER; ++j)
                    best[i][j] = fminf(best[i][j], from[y + i * SIDE][k] + to[k][x + j * SIDE]);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < PER * PER; ++i) {
        int row = top + y + i / PER * SIDE, column = left + x + i % PER * SIDE;
        if (row < n && column < n) out[row * n + column] = best[i / PER][i % PER];
    }
}

// A block transforms one polynomial modulo a prime, into bit-reversed order. A product is reduced by a division, or by
// SHOUP's method, for which each root comes with its quotient by the prime, times 2^32.
template <bool SHOUP>
__global__ void modular_transform(const unsigned* polynomials, const uint2* __restrict__ roots, unsigned* out, int n,
                                  unsigned prime) {
    extern __shared__ unsigned terms[];
    auto reduced = [&](unsigned value) { return value >= prime ? value - prime : value; };
    for (int i = threadIdx.x; i < n; i += blockDim.x) terms[i] = polynomials[blockIdx.x * n + i];
    for (int span = n / 2, stride = 1; span > 0; span /= 2, stride *= 2) {
        __syncthreads();
        for (int i = threadIdx.x; i < n / 2; i += blockDim.x) {
            int within = i & (span - 1), low = 2 * i - within;
            unsigned a = terms[low], b = terms[low + span], apart = a + prime - b;
            uint2 root = roots[within * stride];
            terms[low] = reduced(a + b);
            terms[low + span] = SHOUP ? reduced(apart * root.x - __umulhi(apart, root.y) * prime)
                                      : (unsigned long long)apart * root.x % prime;
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) out[blockIdx.x * n + i] = terms[i];
}

// A block prices an American put on a binomial tree, from its leaves to its root. An option is a spot price, a strike,
// a time and a volatility. What exercising pays at a node is computed there, or read from a TABLE.
template <bool TABLE> __global__ void binomial_tree(const float4* options, float* prices, int steps) {
    extern __shared__ float nodes[];
    float *later = nodes, *now = later + steps + 1, *payoffs = now + steps + 1;
    float4 option = options[blockIdx.x];
    float dt = option.z / steps, jump = option.w * sqrtf(dt), discount = expf(-0.04f * dt);
    float up = discount * (expm1f(0.04f * dt) - expm1f(-jump)) / (expm1f(jump) - expm1f(-jump)), down = discount - up;
    auto payoff = [&](int height) { return option.y - option.x * expf(height * jump); };
    for (int i = threadIdx.x; TABLE && i <= 2 * steps; i += blockDim.x) payoffs[i] = payoff(i - steps);
    for (int i = threadIdx.x; i <= steps; i += blockDim.x) later[i] = fmaxf(payoff(2 * i - steps), 0);
    for (int step = steps - 1; step >= 0; --step) {
        __syncthreads();
        for (int i = threadIdx.x; i <= step; i += blockDim.x) {
            float exercised = TABLE ? payoffs[steps + 2 * i - step] : payoff(2 * i - step);
            now[i] = fmaxf(up * later[i + 1] + down * later[i], exercised);
        }
        float* spare = later;
        later = now, now = spare;
    }
    if (threadIdx.x == 0) prices[blockIdx.x] = later[0];
}
