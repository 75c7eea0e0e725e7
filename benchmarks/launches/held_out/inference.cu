// Kernels of inference on CUDA cores: quantising, sampling, vision, recommending, and two products.
#include <cuda_fp16.h>

// Each 64 weights become nine words: their largest magnitude, and for each the number of the nearest of 16 levels.
// A thread makes one word. It counts the 15 edges between the levels that lie below a weight, or does a binary SEARCH.
template <bool SEARCH>
__global__ void quantize_levels(const uint4* weights, const float* between, int* out, int words) {
    __shared__ float edges[15];
    if (threadIdx.x < 15) edges[threadIdx.x] = between[threadIdx.x];
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
        uint4 raw = weights[i];
        float x[8], top = 1e-12f;
        for (int j = 0; j < 8; ++j) x[j] = reinterpret_cast<half*>(&raw)[j], top = fmaxf(top, fabsf(x[j]));
        for (int lanes = 1; lanes < 8; lanes *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, lanes));
        unsigned word = 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            float value = x[j] * (1 / top);
            unsigned code = 0;
            if (SEARCH)
                for (int reach = 8; reach > 0; reach /= 2) code += value > edges[code + reach - 1] ? reach : 0;
            else
                for (float edge : edges) code += value > edge;
            word |= code << 4 * j;
        }
        if (i % 8 == 0) out[i / 8 * 9] = __float_as_int(top);
        out[i / 8 * 9 + 1 + i % 8] = word;
    }
}

// Top-p filtering without a sort. A block searches for the highest threshold that keeps a mass of p, BITS of its bits
// in each pass over the row, and then renormalises what is kept.
template <int BITS>
__global__ void nucleus_filter(const float* __restrict__ probs, float* out, int vocabulary, float p) {
    constexpr int PIVOTS = (1 << BITS) - 1;
    __shared__ float parts[PIVOTS][32];
    probs += size_t(blockIdx.x) * vocabulary, out += size_t(blockIdx.x) * vocabulary;
    int threshold = 0, lane = threadIdx.x % 32;
    float kept = 1;
    for (int shift = 30 - BITS; shift >= 10; shift -= BITS) {
        float mass[PIVOTS] = {};
        int base = threshold;
        auto pivot = [&](int j) { return base + ((j + 1) << shift); };
        for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
            float prob = probs[i];
            for (int j = 0; j < PIVOTS; ++j) mass[j] += prob >= __int_as_float(pivot(j)) ? prob : 0;
        }
        for (int j = 0; j < PIVOTS; ++j) {
            for (int lanes = 16; lanes > 0; lanes /= 2) mass[j] += __shfl_xor_sync(~0u, mass[j], lanes);
            if (lane == 0) parts[j][threadIdx.x / 32] = mass[j];
        }
        __syncthreads();
        for (int j = 0; j < PIVOTS; ++j) {
            float total = lane < blockDim.x / 32 ? parts[j][lane] : 0;
            for (int lanes = 16; lanes > 0; lanes /= 2) total += __shfl_xor_sync(~0u, total, lanes);
            if (total >= p) threshold = pivot(j), kept = total;
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < vocabulary; i += blockDim.x)
        out[i] = probs[i] >= __int_as_float(threshold) ? probs[i] / kept : 0;
}

// RoIAlign: a box of a feature map becomes 7 x 7 bins. A thread averages four bilinear samples of one bin and channel.
template <bool CHANNELS_LAST>
__global__ void roi_align(const float* __restrict__ maps, const float4* __restrict__ boxes, float* out, int n,
                          int per_image, int channels, int side) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int channel = CHANNELS_LAST ? i % channels : i / 49 % channels, bin = (CHANNELS_LAST ? i / channels : i) % 49;
        int number = i / (49 * channels);
        const float* map = maps + number / per_image * channels * side * side;
        auto at = [&](int y, int x) {
            return map[CHANNELS_LAST ? (y * side + x) * channels + channel : (channel * side + y) * side + x];
        };
        float4 box = boxes[number];  // Its left, top, width and height.
        float sum = 0;
        for (int sample = 0; sample < 4; ++sample) {
            float x = fminf(box.x + (bin % 7 + 0.25f + 0.5f * (sample % 2)) * (box.z / 7), side - 1);
            float y = fminf(box.y + (bin / 7 + 0.25f + 0.5f * (sample / 2)) * (box.w / 7), side - 1);
            int left = x, top = y, right = min(left + 1, side - 1), bottom = min(top + 1, side - 1);
            x -= left, y -= top;
            sum += (1 - y) * ((1 - x) * at(top, left) + x * at(top, right)) +
                   y * ((1 - x) * at(bottom, left) + x * at(bottom, right));
        }
        out[i] = sum / 4;
    }
}

// A block thins one point cloud: again and again it picks the point that is farthest from all that it has picked.
template <int THREADS, bool STAGED>
__global__ void __launch_bounds__(THREADS) farthest_points(const float* clouds, int* picks, int n, int samples) {
    extern __shared__ float nearest[];
    __shared__ float distances[THREADS];
    __shared__ int owners[THREADS];
    const float* points = clouds + blockIdx.x * 3 * n;
    int me = threadIdx.x, last = 0;
    for (int i = me; i < n; i += THREADS) nearest[i] = 1e30f;
    if (STAGED) {
        for (int i = me; i < 3 * n; i += THREADS) nearest[n + i] = points[i];
        points = nearest + n;
    }
    for (int sample = 0; sample < samples; ++sample) {
        __syncthreads();
        if (me == 0) picks[blockIdx.x * samples + sample] = last;
        float x = points[3 * last], y = points[3 * last + 1], z = points[3 * last + 2], best = -1;
        int owner = 0;
        for (int i = me; i < n; i += THREADS) {
            float dx = points[3 * i] - x, dy = points[3 * i + 1] - y, dz = points[3 * i + 2] - z;
            float distance = nearest[i] = fminf(nearest[i], dx * dx + dy * dy + dz * dz);
            if (distance > best) best = distance, owner = i;
        }
        distances[me] = best, owners[me] = owner;
        __syncthreads();
#pragma unroll
        for (int reach = THREADS / 2; reach > 0; reach /= 2) {
            if (me < reach) {
                float other = distances[me + reach];
                if (other > best || (other == best && owners[me + reach] < owner))
                    distances[me] = best = other, owners[me] = owner = owners[me + reach];
            }
            __syncthreads();
        }
        last = owners[0];
    }
}

// A factorisation machine's logit: a weight for each field's id, and the products of all pairs of their embeddings,
// which are half of the squared sum less the summed squares. DIM / WIDTH lanes share a sample.
template <int DIM, int WIDTH, int UNROLL>
__global__ void factorization_machine(const int* __restrict__ ids, const float* __restrict__ embeddings,
                                      const float* __restrict__ weights, float* logits, int samples, int fields) {
    constexpr int LANES = DIM / WIDTH;
    struct alignas(4 * WIDTH) Piece {
        float at[WIDTH];
    };
    int sample = (blockIdx.x * blockDim.x + threadIdx.x) / LANES, lane = threadIdx.x % LANES;
    float sums[WIDTH] = {}, logit = 0;
    if (sample < samples)
#pragma unroll UNROLL
        for (int field = 0; field < fields; ++field) {
            int id = ids[sample * fields + field];
            Piece piece = reinterpret_cast<const Piece*>(embeddings)[size_t(id) * LANES + lane];
            for (int j = 0; j < WIDTH; ++j) sums[j] += piece.at[j], logit -= 0.5f * piece.at[j] * piece.at[j];
            if (lane == 0) logit += weights[id];
        }
    for (float sum : sums) logit += 0.5f * sum * sum;
    for (int lanes = LANES / 2; lanes > 0; lanes /= 2) logit += __shfl_xor_sync(~0u, logit, lanes);
    if (sample < samples && lane == 0) logits[sample] = logit;
}

// A times B with 8 x 8 results a thread, in four squares. The next tiles wait in registers during the arithmetic, and
// then go to the other of two buffers. n is a multiple of 4, and k of DEPTH.
template <int ROWS, int COLUMNS, int DEPTH>
__global__ void __launch_bounds__(ROWS * COLUMNS / 64)
sgemm_prefetched(const float4* __restrict__ a, const float4* __restrict__ b, float4* c, int m, int n, int k) {
    constexpr int THREADS = ROWS * COLUMNS / 64, A_LOADS = 16 * DEPTH / COLUMNS, B_LOADS = 16 * DEPTH / ROWS;
    __shared__ __align__(16) float as[2][DEPTH][ROWS + 4], bs[2][DEPTH][COLUMNS];
    int row = blockIdx.y * ROWS, column = blockIdx.x * COLUMNS;
    int y = threadIdx.x / (COLUMNS / 8) * 4, x = threadIdx.x % (COLUMNS / 8) * 4;
    float4 next_a[A_LOADS], next_b[B_LOADS];
    auto four = [](float& first) -> float4& { return reinterpret_cast<float4&>(first); };
    auto fetch = [&](int first) {
#pragma unroll
        for (int j = 0; j < A_LOADS; ++j) {
            unsigned i = 4 * (j * THREADS + threadIdx.x), r = row + i / DEPTH;
            next_a[j] = r < m ? a[(r * k + first + i % DEPTH) / 4] : float4{};
        }
#pragma unroll
        for (int j = 0; j < B_LOADS; ++j) {
            unsigned i = 4 * (j * THREADS + threadIdx.x), at = column + i % COLUMNS;
            next_b[j] = at < n ? b[((first + i / COLUMNS) * n + at) / 4] : float4{};
        }
    };
    float sums[8][8] = {};
    fetch(0);
    for (int first = 0, buffer = 0; first < k; first += DEPTH, buffer ^= 1) {
#pragma unroll
        for (int j = 0; j < A_LOADS; ++j) {
            unsigned i = 4 * (j * THREADS + threadIdx.x);
            for (int d = 0; d < 4; ++d) as[buffer][i % DEPTH + d][i / DEPTH] = (&next_a[j].x)[d];
        }
#pragma unroll
        for (int j = 0; j < B_LOADS; ++j) {
            unsigned i = 4 * (j * THREADS + threadIdx.x);
            four(bs[buffer][i / COLUMNS][i % COLUMNS]) = next_b[j];
        }
        __syncthreads();
        if (first + DEPTH < k) fetch(first + DEPTH);
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            float4 left[] = {four(as[buffer][d][y]), four(as[buffer][d][y + ROWS / 2])};
            float4 right[] = {four(bs[buffer][d][x]), four(bs[buffer][d][x + COLUMNS / 2])};
#pragma unroll
            for (int i = 0; i < 64; ++i)
                sums[i / 8][i % 8] += (&left[i / 32].x)[i / 8 % 4] * (&right[i / 4 % 2].x)[i % 4];
        }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        int r = row + y + i / 8 * (ROWS / 2) + i / 2 % 4, at = column + x + i % 2 * (COLUMNS / 2);
        const float* sum = sums[i / 2] + i % 2 * 4;
        if (r < m && at < n) c[(r * n + at) / 4] = {sum[0], sum[1], sum[2], sum[3]};
    }
}

// A linear layer in int8 by dp4a, with a scale for each token and each output. Each of 16 x 16 threads has SIDE x SIDE
// results, and a step takes DEPTH of a row's words.
template <int SIDE, int DEPTH>
__global__ void __launch_bounds__(256)
dp4a_linear(const int* x, const int* weights, const float* x_scales, const float* w_scales, half* out, int m, int n,
            int words) {
    constexpr int TILE = 16 * SIDE;
    __shared__ int xs[TILE][DEPTH + 1], ws[TILE][DEPTH + 1];
    int row = blockIdx.y * TILE, column = blockIdx.x * TILE, sums[SIDE][SIDE] = {};
    for (int first = 0; first < words; first += DEPTH) {
        for (int i = threadIdx.y * 16 + threadIdx.x; i < TILE * DEPTH; i += 256) {
            int r = i / DEPTH, d = i % DEPTH;
            xs[r][d] = row + r < m && first + d < words ? x[(row + r) * words + first + d] : 0;
            ws[r][d] = column + r < n && first + d < words ? weights[(column + r) * words + first + d] : 0;
        }
        __syncthreads();
#pragma unroll 8
        for (int d = 0; d < DEPTH; ++d)
#pragma unroll
            for (int i = 0; i < SIDE; ++i)
#pragma unroll
                for (int j = 0; j < SIDE; ++j)
                    sums[i][j] = __dp4a(xs[threadIdx.y + 16 * i][d], ws[threadIdx.x + 16 * j][d], sums[i][j]);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i) {
        int r = row + threadIdx.y + i / SIDE * 16, c = column + threadIdx.x + i % SIDE * 16;
        if (r < m && c < n) out[r * n + c] = sums[i / SIDE][i % SIDE] * x_scales[r] * w_scales[c];
    }
}
