// Kernels of training on CUDA cores: layers, gradients, losses and an optimiser.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <int WIDTH> struct alignas(2 * WIDTH) Pack {
    nv_bfloat16 at[WIDTH];
};

// Combines a value along threadIdx.x, and gives every thread the result. Rows wider than a warp need a block each.
template <class Combine> __device__ float across_row(float value, Combine combine) {
    __shared__ float parts[32];
    for (int lanes = 16; lanes > 0; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
    if (blockDim.x == 32) return value;
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, parts[warp]);
    __syncthreads();
    return value;
}
__device__ float row_sum(float value) { return across_row(value, [](float a, float b) { return a + b; }); }
__device__ float row_max(float value) { return across_row(value, [](float a, float b) { return fmaxf(a, b); }); }

// The gradient through a softmax, from its result y. A warp or a block reads a row twice.
template <int WIDTH>
__global__ void softmax_backward(const Pack<WIDTH>* __restrict__ y, const Pack<WIDTH>* __restrict__ dy,
                                 Pack<WIDTH>* __restrict__ dx, int rows, int columns) {
    int row = blockIdx.x * blockDim.y + threadIdx.y, packs = columns / WIDTH;
    if (row >= rows) return;
    y += size_t(row) * packs, dy += size_t(row) * packs, dx += size_t(row) * packs;
    float dot = 0;
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> p = y[i], g = dy[i];
        for (int j = 0; j < WIDTH; ++j) dot += float(p.at[j]) * float(g.at[j]);
    }
    dot = row_sum(dot);
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> p = y[i], g = dy[i];
        for (int j = 0; j < WIDTH; ++j) g.at[j] = float(p.at[j]) * (float(g.at[j]) - dot);
        dx[i] = g;
    }
}

// What an LSTM does after its two products: four gates give the new hidden state, and behind it the new cell.
template <bool FAST>
__global__ void lstm_cell(const half* from_input, const half* from_hidden, const float* bias, const float* cell,
                          float* out, int batch, int hidden) {
    auto sigmoid = [](float x) { return FAST ? __fdividef(1, 1 + __expf(-x)) : 1 / (1 + expf(-x)); };
    auto squash = [&](float x) { return FAST ? 2 * sigmoid(2 * x) - 1 : tanhf(x); };
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < batch * hidden; i += gridDim.x * blockDim.x) {
        int unit = i % hidden, first = i / hidden * 4 * hidden + unit;
        float gates[4];
        for (int g = 0; g < 4; ++g)
            gates[g] = float(from_input[first + g * hidden]) + float(from_hidden[first + g * hidden]) +
                       bias[g * hidden + unit];
        float next = sigmoid(gates[1]) * cell[i] + sigmoid(gates[0]) * squash(gates[2]);
        out[i] = sigmoid(gates[3]) * squash(next), out[batch * hidden + i] = next;
    }
}

// The gradient of a padded 3 x 3 convolution's weights. A block sums TAPS taps of one filter and channel.
template <int TAPS>
__global__ void filter_gradient(const float* __restrict__ x, const float* __restrict__ dy, float* dw, int images,
                                int side) {
    int channel = blockIdx.x, channels = gridDim.x, filter = blockIdx.y, filters = gridDim.y, area = side * side;
    int first = TAPS == 9 ? 0 : blockIdx.z * TAPS;
    float sums[TAPS] = {};
    for (int i = threadIdx.x; i < images * area; i += blockDim.x) {
        int image = i / area, pixel = i % area;
        float gradient = dy[(image * filters + filter) * area + pixel];
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            int row = pixel / side + (first + tap) / 3 - 1, column = pixel % side + (first + tap) % 3 - 1;
            if (row >= 0 && row < side && column >= 0 && column < side)
                sums[tap] += gradient * x[(image * channels + channel) * area + row * side + column];
        }
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        float sum = row_sum(sums[tap]);
        if (threadIdx.x == 0) dw[(filter * channels + channel) * 9 + first + tap] = sum;
    }
}

// The CTC loss of speech recognition. A block walks through one utterance, with a state for each label and each blank.
template <bool FAST>
__global__ void ctc_loss(const float* __restrict__ log_probs, const int* __restrict__ labels, const int* frames,
                         const int* lengths, float* loss, int longest, int classes) {
    extern __shared__ float alphas[];
    constexpr float NEVER = -1e30f;
    int sample = blockIdx.x, states = 2 * lengths[sample] + 1, steps = frames[sample];
    float *before = alphas, *after = alphas + states;
    labels += sample * longest;
    auto log_sum = [](float a, float b, float c) {
        float top = fmaxf(a, fmaxf(b, c));
        return top + (FAST ? __logf(__expf(a - top) + __expf(b - top) + __expf(c - top))
                           : logf(expf(a - top) + expf(b - top) + expf(c - top)));
    };
    for (int s = threadIdx.x; s < states; s += blockDim.x) before[s] = s ? NEVER : 0;
    __syncthreads();
    for (int t = 0; t < steps; ++t) {
        for (int s = threadIdx.x; s < states; s += blockDim.x) {
            int label = s % 2 ? labels[s / 2] : 0;
            bool skips = s % 2 && s > 1 && labels[s / 2 - 1] != label;
            after[s] = log_sum(before[s], s ? before[s - 1] : NEVER, skips ? before[s - 2] : NEVER) +
                       log_probs[(t * gridDim.x + sample) * classes + label];
        }
        __syncthreads();
        float* spare = before;
        before = after, after = spare;
    }
    if (threadIdx.x == 0) loss[sample] = -log_sum(before[states - 1], before[states - 2], NEVER);
}

// The divergence of a student's softened distribution from its teacher's. A block finds a row's maxima, then its sums.
template <int WIDTH>
__global__ void distillation_loss(const Pack<WIDTH>* teacher, const Pack<WIDTH>* student, float* loss, int vocabulary,
                                  float coolness) {
    int packs = vocabulary / WIDTH;
    teacher += size_t(blockIdx.x) * packs, student += size_t(blockIdx.x) * packs;
    float t_max = -1e30f, s_max = -1e30f, t_sum = 0, s_sum = 0, gap = 0;
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> t = teacher[i], s = student[i];
        for (int j = 0; j < WIDTH; ++j) t_max = fmaxf(t_max, t.at[j]), s_max = fmaxf(s_max, s.at[j]);
    }
    t_max = row_max(t_max), s_max = row_max(s_max);
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> t = teacher[i], s = student[i];
        for (int j = 0; j < WIDTH; ++j) {
            float a = (float(t.at[j]) - t_max) * coolness, b = (float(s.at[j]) - s_max) * coolness, weight = expf(a);
            t_sum += weight, s_sum += expf(b), gap += weight * (a - b);
        }
    }
    t_sum = row_sum(t_sum), s_sum = row_sum(s_sum), gap = row_sum(gap);
    if (threadIdx.x == 0) loss[blockIdx.x] = gap / t_sum + logf(s_sum / t_sum);
}

// Nesterov's step for all of a model's tensors in one launch. A block looks up its chunk: where it starts, how long it
// is, and whether it decays. The new momenta go behind the n new weights.
template <int ITEMS>
__global__ void multi_tensor_sgd(const int3* chunks, const float* weights, const float* gradients, const float* momenta,
                                 float* out, int n, float rate, float beta, float decay) {
    auto [start, length, decays] = chunks[blockIdx.x];
    for (int first = threadIdx.x; first < length; first += ITEMS * blockDim.x) {
        float w[ITEMS], g[ITEMS], m[ITEMS];
#pragma unroll
        for (int j = 0; j < ITEMS; ++j)
            if (int i = first + j * blockDim.x; i < length)
                w[j] = weights[start + i], g[j] = gradients[start + i], m[j] = momenta[start + i];
#pragma unroll
        for (int j = 0; j < ITEMS; ++j)
            if (int i = first + j * blockDim.x; i < length) {
                if (decays) g[j] += decay * w[j];
                m[j] = beta * m[j] + g[j];
                out[start + i] = w[j] - rate * (g[j] + beta * m[j]), out[n + start + i] = m[j];
            }
    }
}
