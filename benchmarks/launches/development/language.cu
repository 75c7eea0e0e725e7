// Kernels that train and serve networks, without tensor cores.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH) Vector {
    T at[WIDTH];
};

// Adds a bias to each row, and applies the tanh form of GELU.
template <int WIDTH>
__global__ void bias_gelu(const Vector<half, WIDTH>* x, const Vector<half, WIDTH>* bias, Vector<half, WIDTH>* out,
                          int rows, int columns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, across = columns / WIDTH;
    if (i >= rows * across) return;
    Vector<half, WIDTH> values = x[i], added = bias[i % across];
    for (int j = 0; j < WIDTH; ++j) {
        float z = float(values.at[j]) + float(added.at[j]);
        values.at[j] = 0.5f * z * (1 + tanhf(0.79788456f * (z + 0.044715f * z * z * z)));
    }
    out[i] = values;
}

// A block copies one token's keys and values to its slot in a cache, whose pages hold 16 tokens head by head.
template <int WIDTH>
__global__ void cache_append(const Vector<half, WIDTH>* __restrict__ fresh, const long long* __restrict__ slots,
                             Vector<half, WIDTH>* __restrict__ cache, int heads, int dim) {
    long long slot = slots[blockIdx.x], page = slot / 16;
    int across = dim / WIDTH, count = 2 * heads * across;
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        cache[((page * 2 * heads + i / across) * 16 + slot % 16) * across + i % across] = fresh[blockIdx.x * count + i];
}

// 4-bit codes that index 16 levels, with a scale for each 64, times a vector. A warp takes ROWS rows.
template <int WORDS, int ROWS>
__global__ void codebook_gemv(const Vector<unsigned, WORDS>* __restrict__ codes, const float* __restrict__ scales,
                              const float* __restrict__ levels, const Vector<half, 8>* __restrict__ x, float* y,
                              int k) {
    __shared__ float table[16];
    if (threadIdx.x < 16) table[threadIdx.x] = levels[threadIdx.x];
    __syncthreads();
    int lane = threadIdx.x % 32, first = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * ROWS, across = k / 8 / WORDS;
    float sums[ROWS] = {};
    for (int i = lane; i < across; i += 32) {
        Vector<half, 8> inputs[WORDS];
        for (int word = 0; word < WORDS; ++word) inputs[word] = x[i * WORDS + word];
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            Vector<unsigned, WORDS> words = codes[(first + row) * across + i];
            float part = 0;
#pragma unroll
            for (int j = 0; j < 8 * WORDS; ++j)
                part += table[words.at[j / 8] >> j % 8 * 4 & 15] * float(inputs[j / 8].at[j % 8]);
            sums[row] += part * scales[(first + row) * (k / 64) + i * WORDS / 8];
        }
    }
    for (int row = 0; row < ROWS; ++row) {
        for (int lanes = 16; lanes; lanes /= 2) sums[row] += __shfl_down_sync(~0u, sums[row], lanes);
        if (lane == 0) y[first + row] = sums[row];
    }
}

struct Candidate {
    float score;
    int token;
};

__device__ Candidate warp_best(Candidate own) {
    for (int lanes = 16; lanes; lanes /= 2) {
        Candidate other = {__shfl_xor_sync(~0u, own.score, lanes), __shfl_xor_sync(~0u, own.token, lanes)};
        if (other.score > own.score || (other.score == own.score && other.token < own.token)) own = other;
    }
    return own;
}

// The K likeliest tokens of a row. Each thread keeps its own best in order, and the block then draws K winners.
template <int K, int WIDTH> __global__ void top_k(const Vector<float, WIDTH>* logits, int* tokens, int vocabulary) {
    __shared__ Candidate leaders[K][32];
    const Candidate none = {-3.4e38f, -1};
    Candidate best[K];
    for (Candidate& each : best) each = none;
    for (int i = threadIdx.x; i < vocabulary / WIDTH; i += blockDim.x) {
        Vector<float, WIDTH> scores = logits[blockIdx.x * (vocabulary / WIDTH) + i];
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) {
            if (scores.at[j] <= best[K - 1].score) continue;
            best[K - 1] = {scores.at[j], i * WIDTH + j};
#pragma unroll
            for (int place = K - 1; place > 0; --place) {
                Candidate above = best[place - 1], below = best[place];
                if (below.score > above.score) best[place - 1] = below, best[place] = above;
            }
        }
    }
    for (int round = 0, lane = threadIdx.x % 32; round < K; ++round) {
        Candidate winner = warp_best(best[0]);
        if (lane == 0) leaders[round][threadIdx.x / 32] = winner;
        __syncthreads();
        winner = warp_best(lane < blockDim.x / 32 ? leaders[round][lane] : none);
        if (winner.token != best[0].token) continue;
        tokens[blockIdx.x * K + round] = winner.token;
#pragma unroll
        for (int place = 0; place < K; ++place) best[place] = place + 1 < K ? best[place + 1] : none;
    }
}

// A block finds one channel's mean and variance by Welford's method. threadIdx.y picks images, and threadIdx.x pixels.
__global__ void channel_moments(const float* __restrict__ x, float2* moments, int images, int pixels) {
    __shared__ float counts[1024], means[1024], squares[1024];
    float count = 0, mean = 0, square = 0;
    for (int image = threadIdx.y; image < images; image += blockDim.y)
        for (int pixel = threadIdx.x; pixel < pixels; pixel += blockDim.x) {
            float value = x[(image * gridDim.x + blockIdx.x) * pixels + pixel], apart = value - mean;
            mean += apart / ++count;
            square += apart * (value - mean);
        }
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (int span = blockDim.x * blockDim.y / 2; span; span /= 2) {
        if (thread / span == 1) counts[thread] = count, means[thread] = mean, squares[thread] = square;
        __syncthreads();
        if (thread < span) {
            float more = counts[thread + span], apart = means[thread + span] - mean;
            float share = more / fmaxf(count + more, 1);
            square += squares[thread + span] + apart * apart * count * share;
            mean += apart * share, count += more;
        }
    }
    if (thread == 0) moments[blockIdx.x] = {mean, square / count};
}

// The Walsh-Hadamard transform of a row, which spreads outliers before quantising.
// Partners in one thread meet in registers, those in one warp by SHUFFLE, and the others in shared memory.
template <int N, int THREADS, bool SHUFFLE>
__global__ void __launch_bounds__(THREADS) hadamard(const __nv_bfloat16* x, __nv_bfloat16* out) {
    constexpr int ITEMS = N / THREADS;
    __shared__ float exchange[ITEMS][THREADS];
    float own[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) own[i] = x[blockIdx.x * N + i * THREADS + threadIdx.x];
#pragma unroll
    for (int span = 1; span < ITEMS; span *= 2)
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (!(i & span)) {
                float a = own[i], b = own[i + span];
                own[i] = a + b, own[i + span] = a - b;
            }
#pragma unroll
    for (int span = 1; span < THREADS; span *= 2) {
        float sign = threadIdx.x & span ? -1 : 1;
        bool near = SHUFFLE && span < 32;
        if (!near) {
            __syncthreads();
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) exchange[i][threadIdx.x] = own[i];
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            own[i] = sign * own[i] + (near ? __shfl_xor_sync(~0u, own[i], span) : exchange[i][threadIdx.x ^ span]);
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) out[blockIdx.x * N + i * THREADS + threadIdx.x] = own[i] * rsqrtf(N);
}
