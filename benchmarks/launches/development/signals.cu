// Kernels for images and for sampled signals.
#include <cuda_fp16.h>

template <int COUNT, int ALIGNMENT> struct alignas(ALIGNMENT) Bytes {
    unsigned char at[COUNT];
};

// Interleaved red, green and blue to grey. Four PIXELS are three whole words.
template <int PIXELS>
__global__ void greyscale(const Bytes<3 * PIXELS, PIXELS>* image, Bytes<PIXELS, PIXELS>* out, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width / PIXELS || y >= height) return;
    auto colours = image[y * (width / PIXELS) + x];
    Bytes<PIXELS, PIXELS> greys;
    for (int i = 0; i < PIXELS; ++i)
        greys.at[i] = (77 * colours.at[3 * i] + 150 * colours.at[3 * i + 1] + 29 * colours.at[3 * i + 2]) >> 8;
    out[y * (width / PIXELS) + x] = greys;
}

// A depthwise convolution with channels last. A thread makes RUN neighbouring pixels of two channels.
template <int WINDOW, int RUN>
__global__ void depthwise(const half2* __restrict__ x, const half2* __restrict__ weights, half2* __restrict__ out,
                          int images, int side, int pairs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, pair = i % pairs, pixel = i / pairs * RUN;
    if (pixel >= images * side * side) return;
    int column = pixel % side, row = pixel / side % side;
    float2 sums[RUN] = {};
    for (int down = -WINDOW / 2; down <= WINDOW / 2; ++down) {
        if (row + down < 0 || row + down >= side) continue;
        float2 line[RUN + WINDOW - 1] = {};
#pragma unroll
        for (int right = -WINDOW / 2; right < RUN + WINDOW / 2; ++right)
            if (column + right >= 0 && column + right < side)
                line[right + WINDOW / 2] = __half22float2(x[(pixel + down * side + right) * pairs + pair]);
#pragma unroll
        for (int tap = 0; tap < WINDOW; ++tap) {
            float2 weight = __half22float2(weights[((down + WINDOW / 2) * WINDOW + tap) * pairs + pair]);
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                sums[j].x += weight.x * line[j + tap].x, sums[j].y += weight.y * line[j + tap].y;
        }
    }
    for (int j = 0; j < RUN; ++j) out[(pixel + j) * pairs + pair] = __float22half2_rn(sums[j]);
}

// The textbook's convolutional layer, straight from global memory. A thread makes one pixel of EACH output maps.
template <int EACH>
__global__ void conv_layer(const float* x, const float* weights, float* out, int channels, int side, int window) {
    int out_side = side - window + 1, across = (out_side + blockDim.x - 1) / blockDim.x;
    int row = blockIdx.y / across * blockDim.y + threadIdx.y, column = blockIdx.y % across * blockDim.x + threadIdx.x;
    int map = blockIdx.x * EACH, maps = gridDim.x * EACH, image = blockIdx.z;
    if (row >= out_side || column >= out_side) return;
    float sums[EACH] = {};
    for (int c = 0; c < channels; ++c)
        for (int p = 0; p < window; ++p)
            for (int q = 0; q < window; ++q) {
                float value = x[((image * channels + c) * side + row + p) * side + column + q];
                for (int i = 0; i < EACH; ++i)
                    sums[i] += value * weights[(((map + i) * channels + c) * window + p) * window + q];
            }
    for (int i = 0; i < EACH; ++i) out[((image * maps + map + i) * out_side + row) * out_side + column] = sums[i];
}

// The median of each window, by half a selection sort in registers. The image's edge is repeated.
template <int WINDOW, bool STAGED>
__global__ void median_filter(const unsigned char* image, unsigned char* out, int side) {
    extern __shared__ unsigned char patch[];
    constexpr int COUNT = WINDOW * WINDOW;
    int left = blockIdx.x * blockDim.x, top = blockIdx.y * blockDim.y, pitch = blockDim.x + WINDOW - 1;
    auto pixel = [&](int y, int x) {
        return image[min(max(top + y - WINDOW / 2, 0), side - 1) * side + min(max(left + x - WINDOW / 2, 0), side - 1)];
    };
    if (STAGED) {
        for (int y = threadIdx.y; y < blockDim.y + WINDOW - 1; y += blockDim.y)
            for (int x = threadIdx.x; x < pitch; x += blockDim.x) patch[y * pitch + x] = pixel(y, x);
        __syncthreads();
    }
    int values[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        int y = threadIdx.y + i / WINDOW, x = threadIdx.x + i % WINDOW;
        values[i] = STAGED ? patch[y * pitch + x] : pixel(y, x);
    }
#pragma unroll
    for (int i = 0; i <= COUNT / 2; ++i)
#pragma unroll
        for (int j = i + 1; j < COUNT; ++j) {
            int least = min(values[i], values[j]);
            values[j] = max(values[i], values[j]), values[i] = least;
        }
    out[(top + threadIdx.y) * side + left + threadIdx.x] = values[COUNT / 2];
}

// The first step of non-maximum suppression: a bit for each later box that overlaps a thread's own by more than half.
template <bool STAGED> __global__ void box_overlaps(const float4* boxes, unsigned long long* masks, int n) {
    __shared__ float4 others[64];
    int first = blockIdx.x * 64, count = min(n - first, 64), row = blockIdx.y * blockDim.x + threadIdx.x;
    if (STAGED) {
        for (int i = threadIdx.x; i < count; i += blockDim.x) others[i] = boxes[first + i];
        __syncthreads();
    }
    if (row >= n) return;
    float4 a = boxes[row];
    unsigned long long mask = 0;
    for (int i = max(row + 1 - first, 0); i < count; ++i) {
        float4 b = STAGED ? others[i] : boxes[first + i];
        float common = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
        if (common / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common) > 0.5f) mask |= 1ull << i;
    }
    masks[row * gridDim.x + blockIdx.x] = mask;
}

// Tomography with parallel beams: a pixel sums what each view saw of it. A view has 1.5 detectors for each column.
template <int UNROLL>
__global__ void backproject(const float* __restrict__ views, const float2* __restrict__ directions, float* image,
                            int side, int angles) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, detectors = 3 * side / 2;
    float sum = 0;
#pragma unroll UNROLL
    for (int angle = 0; angle < angles; ++angle) {
        float2 direction = directions[angle];
        float place = (x - side / 2) * direction.x + (y - side / 2) * direction.y + detectors / 2;
        int below = place;
        const float* seen = views + angle * detectors + below;
        sum += seen[0] + (place - below) * (seen[1] - seen[0]);
    }
    image[y * side + x] = sum;
}

// A filter with a finite response. A block stages the taps and its stretch of the signal.
template <int EACH> __global__ void fir(const float* signal, const float* response, float* out, int n, int taps) {
    extern __shared__ float staged[];
    float *weights = staged, *samples = staged + taps, sums[EACH] = {};
    int first = blockIdx.x * blockDim.x * EACH;
    for (int i = threadIdx.x; i < taps; i += blockDim.x) weights[i] = response[i];
    for (int i = threadIdx.x; i < blockDim.x * EACH + taps - 1; i += blockDim.x)
        samples[i] = first + i < n + taps - 1 ? signal[first + i] : 0;
    __syncthreads();
    for (int tap = 0; tap < taps; ++tap)
        for (int j = 0; j < EACH; ++j) sums[j] += weights[tap] * samples[j * blockDim.x + threadIdx.x + tap];
    for (int j = 0, i = first + threadIdx.x; j < EACH && i < n; ++j, i += blockDim.x) out[i] = sums[j];
}

// Four second-order sections in a row. A thread follows one channel through time.
template <int UNROLL>
__global__ void biquads(const float* __restrict__ x, float* __restrict__ y, int channels, int length, float b0,
                        float b1, float b2, float a1, float a2) {
    int channel = blockIdx.x * blockDim.x + threadIdx.x;
    if (channel >= channels) return;
    float2 delays[4] = {};
#pragma unroll UNROLL
    for (int time = 0; time < length; ++time) {
        float value = x[time * channels + channel];
        for (float2& delay : delays) {
            float result = b0 * value + delay.x;
            delay = {b1 * value - a1 * result + delay.y, b2 * value - a2 * result};
            value = result;
        }
        y[time * channels + channel] = value;
    }
}

// Half the cosines of the multiples of pi / 16, up to a right angle.
__constant__ float COSINES[] = {0.5f, 0.49039264f, 0.46193977f, 0.41573481f, 0.35355339f, 0.27778512f, 0.19134172f,
                                0.09754516f, 0};

__device__ float frequency(const float (&values)[8], int u) {
    float sum = 0;
#pragma unroll
    for (int x = 0; x < 8; ++x) {
        int angle = u ? abs(((2 * x + 1) * u + 16) % 32 - 16) : 4;
        sum += values[x] * (angle > 8 ? -COSINES[16 - angle] : COSINES[angle]);
    }
    return sum;
}

// JPEG's cosine transform of squares of 8 x 8. A thread transforms a column, and then a row.
template <int THREADS, int PAD> __global__ void dct(const float* image, float* out, int width) {
    __shared__ float strip[8][THREADS + PAD];
    int corner = blockIdx.y * 8 * width + blockIdx.x * THREADS, row = threadIdx.x % 8, left = threadIdx.x - row;
    float values[8];
    for (int i = 0; i < 8; ++i) values[i] = image[corner + i * width + threadIdx.x];
#pragma unroll
    for (int u = 0; u < 8; ++u) strip[u][threadIdx.x] = frequency(values, u);
    __syncthreads();
    for (int i = 0; i < 8; ++i) values[i] = strip[row][left + i];
#pragma unroll
    for (int u = 0; u < 8; ++u) strip[row][left + u] = frequency(values, u);
    __syncthreads();
    for (int i = 0; i < 8; ++i) out[corner + i * width + threadIdx.x] = strip[i][threadIdx.x];
}
