// Layers on the tensor cores of one warp at a time: by WMMA, and by mma.sync.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "cp_async.cuh"
#include "mma.cuh"
#include "shared.cuh"

using namespace wb;
namespace wmma = nvcuda::wmma;

// Attention's scaled scores, straight from global memory. A warp makes TILES tiles side by side.
template <int TILES> __global__ void wmma_scores(const half* q, const half* k, float* scores, int length, int dim) {
    int row = (blockIdx.y * blockDim.y + threadIdx.y) * 16, head = blockIdx.z * length;
    int column = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * 16 * TILES;
    if (row >= length || column >= length) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[TILES];
    for (auto& sum : sums) wmma::fill_fragment(sum, 0.0f);
    for (int d = 0; d < dim; d += 16) {
        wmma::load_matrix_sync(a, q + (head + row) * dim + d, dim);
#pragma unroll
        for (int j = 0; j < TILES; ++j) {
            wmma::load_matrix_sync(b, k + (head + column + 16 * j) * dim + d, dim);
            wmma::mma_sync(sums[j], a, b, sums[j]);
        }
    }
#pragma unroll
    for (int j = 0; j < TILES; ++j) {
        for (int i = 0; i < sums[j].num_elements; ++i) sums[j].x[i] *= rsqrtf(dim);
        wmma::store_matrix_sync(scores + (head + row) * length + column + 16 * j, sums[j], length, wmma::mem_row_major);
    }
}

// A linear layer with its bias and ReLU, in TF32. Each of 2 x 2 warps has DOWN x ACROSS tiles. k is a multiple of 4.
template <int DOWN, int ACROSS, int PAD>
__global__ void __launch_bounds__(128)
tf32_linear(const float* x, const float* weights, const float* bias, float* out, int m, int n, int k) {
    constexpr int PITCH = 32 + PAD;
    __shared__ __align__(32) float xs[32 * DOWN][PITCH], ws[32 * ACROSS][PITCH], patches[4][256];
    int warp = threadIdx.x / 32, top = warp / 2 * 16 * DOWN, left = warp % 2 * 16 * ACROSS;
    int row = blockIdx.y * 32 * DOWN, column = blockIdx.x * 32 * ACROSS;
    wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::row_major> a[DOWN];
    wmma::fragment<wmma::matrix_b, 16, 16, 8, wmma::precision::tf32, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 8, float> sums[DOWN * ACROSS];
    for (auto& sum : sums) wmma::fill_fragment(sum, 0.0f);
    auto load = [](auto& fragment, const float* from) {
        wmma::load_matrix_sync(fragment, from, PITCH);
        for (int i = 0; i < fragment.num_elements; ++i) fragment.x[i] = wmma::__float_to_tf32(fragment.x[i]);
    };
    for (int first = 0; first < k; first += 32) {
        int r = threadIdx.x / 8, c = threadIdx.x % 8 * 4;
        auto read = [&](const float* from, int at, int rows) {
            return at < rows && first + c < k ? *reinterpret_cast<const float4*>(from + at * k + first + c) : float4{};
        };
#pragma unroll
        for (int i = 0; i < 32 * DOWN; i += 16) reinterpret_cast<float4&>(xs[r + i][c]) = read(x, row + r + i, m);
#pragma unroll
        for (int i = 0; i < 32 * ACROSS; i += 16)
            reinterpret_cast<float4&>(ws[r + i][c]) = read(weights, column + r + i, n);
        __syncthreads();
#pragma unroll
        for (int d = 0; d < 32; d += 8) {
            for (int i = 0; i < DOWN; ++i) load(a[i], &xs[top + 16 * i][d]);
#pragma unroll
            for (int j = 0; j < ACROSS; ++j) {
                load(b, &ws[left + 16 * j][d]);
                for (int i = 0; i < DOWN; ++i) wmma::mma_sync(sums[i * ACROSS + j], a[i], b, sums[i * ACROSS + j]);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int tile = 0; tile < DOWN * ACROSS; ++tile) {  // A fragment's layout is opaque, so it passes through a patch.
        wmma::store_matrix_sync(patches[warp], sums[tile], 16, wmma::mem_row_major);
        __syncwarp();
        for (int i = lane_index(); i < 256; i += 32) {
            int r = row + top + tile / ACROSS * 16 + i / 16, c = column + left + tile % ACROSS * 16 + i % 16;
            if (r < m && c < n) out[r * n + c] = fmaxf(patches[warp][i] + bias[c], 0);
        }
        __syncwarp();
    }
}

// A recommender's interaction layer. A warp copies a sample's first feature, and appends the product of each pair of
// its features, of which there are at most 32. It has `room` bytes for the features and later for their products.
template <int DIM, int PAD>
__global__ void feature_interaction(const half* x, half* out, int samples, int features, int room) {
    constexpr int PITCH = DIM + PAD;
    int lane = lane_index(), warp = threadIdx.x / 32, sample = blockIdx.x * blockDim.x / 32 + warp;
    if (sample >= samples) return;
    half* rows = shared_pointer<half>(dynamic_shared() + warp * room);
    x += sample * features * DIM, out += sample * (DIM + features * (features - 1) / 2);
#pragma unroll 4
    for (int i = 8 * lane; i < 32 * DIM; i += 256)
        reinterpret_cast<uint4&>(rows[i / DIM * PITCH + i % DIM]) =
            i < features * DIM ? *reinterpret_cast<const uint4*>(x + i) : uint4{};
    __syncwarp();
    for (int i = lane; i < DIM; i += 32) out[i] = rows[i];
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[2];
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b[2];
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[3];  // The quarter above the diagonal is not needed.
    for (auto& sum : sums) wmma::fill_fragment(sum, 0.0f);
#pragma unroll
    for (int d = 0; d < DIM; d += 16) {
        for (int i = 0; i < 2; ++i) {
            wmma::load_matrix_sync(a[i], rows + 16 * i * PITCH + d, PITCH);
            wmma::load_matrix_sync(b[i], rows + 16 * i * PITCH + d, PITCH);
        }
        for (int i = 0; i < 3; ++i) wmma::mma_sync(sums[i], a[i > 0], b[i / 2], sums[i]);
    }
    __syncwarp();
    float* products = reinterpret_cast<float*>(rows);
    for (int i = 0; i < 3; ++i)
        wmma::store_matrix_sync(products + (i > 0) * 16 * 32 + i / 2 * 16, sums[i], 32, wmma::mem_row_major);
    __syncwarp();
    for (int i = 1; i < features; ++i)
        if (lane < i) out[DIM + i * (i - 1) / 2 + lane] = products[32 * i + lane];
}

// A warp adds A times B transposed to its sums. Both lie in shared memory, in rows of 64 elements.
template <class T, int SWIZZLE, int DOWN, int COUNT>
__device__ void multiply(float (&sums)[DOWN][COUNT], u32 a, u32 b) {
    int lane = lane_index();
#pragma unroll
    for (int d = 0; d < 128; d += 32) {
        u32 as[DOWN][4], bs[4];
#pragma unroll
        for (int i = 0; i < DOWN; ++i)
            ldmatrix_x4(as[i], a + swizzle<SWIZZLE>(lane % 16 * 128 + d + lane / 16 * 16) + i * 2048);
#pragma unroll
        for (int j = 0; j < COUNT / 8; ++j) {
            ldmatrix_x4(bs, b + swizzle<SWIZZLE>((lane / 16 * 8 + lane % 8) * 128 + d + lane / 8 % 2 * 16) + j * 2048);
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
                mma_m16n8k16<T>(sums[i] + 8 * j, as[i], bs[0], bs[1]);
                mma_m16n8k16<T>(sums[i] + 8 * j + 4, as[i], bs[2], bs[3]);
            }
        }
    }
}

// A 3 x 3 convolution with channels last, as a product whose rows are pixels. Each step takes 64 channels of one tap.
template <int ROWS, int COLUMNS, int STAGES>
__global__ void __launch_bounds__(128)
implicit_conv(const half* x, const half* weights, half2* out, int pixels, int side, int channels, int filters) {
    auto stage = [](int step) { return dynamic_shared() + step % STAGES * (ROWS + COLUMNS) * 128; };
    int row = blockIdx.x * ROWS, column = blockIdx.y * COLUMNS, steps = 9 * channels / 64;
    int r = threadIdx.x / 8, c = threadIdx.x % 8 * 8, ys[ROWS / 16], xs[ROWS / 16];
#pragma unroll
    for (int i = 0; i < ROWS / 16; ++i) {
        int pixel = row + r + 16 * i;
        ys[i] = pixel < pixels ? pixel / side % side : -2, xs[i] = pixel % side;
    }
    auto fetch = [&](int step) {
        if (step < steps) {
            int tap = step * 64 / channels, channel = step * 64 % channels + c, dy = tap / 3 - 1, dx = tap % 3 - 1;
            u32 to = stage(step) + swizzle<128>(16 * threadIdx.x);
#pragma unroll
            for (int i = 0; i < ROWS / 16; ++i) {
                bool inside = u32(ys[i] + dy) < side && u32(xs[i] + dx) < side;
                int pixel = inside ? row + r + 16 * i + dy * side + dx : 0;
                cp_async_16_or_zeros(to + i * 2048, x + pixel * channels + channel, inside);
            }
#pragma unroll
            for (int i = 0; i < COLUMNS; i += 16)
                cp_async_16(to + (ROWS + i) * 128, weights + (column + r + i) * 9 * channels + 64 * step + c);
        }
        cp_async_commit();
    };
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    int top = threadIdx.x / 64 * (ROWS / 2), left = threadIdx.x / 32 % 2 * (COLUMNS / 2);
    float sums[ROWS / 32][COLUMNS / 4] = {};
    for (int step = 0; step < steps; ++step) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        fetch(step + STAGES - 1);
        multiply<f16, 128>(sums, stage(step) + top * 128, stage(step) + (ROWS + left) * 128);
    }
#pragma unroll
    for (int tile = 0; tile < ROWS / 32; ++tile)
#pragma unroll
        for (int i = 0; i < COLUMNS / 4; i += 2)
            if (int pixel = row + top + 16 * tile + accum_row(i); pixel < pixels)
                out[(pixel * filters + column + left + accum_column(i)) / 2] =
                    __floats2half2_rn(sums[tile][i], sums[tile][i + 1]);
}

// A linear layer that was pruned in squares of 64 x 64. A block follows one row of squares, for 32 tokens a warp.
template <int WARPS, int STAGES, int SWIZZLE>
__global__ void __launch_bounds__(32 * WARPS)
pruned_linear(const nv_bfloat16* x, const nv_bfloat16* squares, const int* starts, const int* places,
              nv_bfloat162* out, int n, int k) {
    constexpr int ROWS = 32 * WARPS;
    auto stage = [](int step) { return dynamic_shared() + step % STAGES * (ROWS + 64) * 128; };
    int first = starts[blockIdx.x], steps = starts[blockIdx.x + 1] - first, row = blockIdx.y * ROWS;
    auto fetch = [&](int step) {
        if (step < steps) {
            int square = first + step, place = places[square];
            for (int i = threadIdx.x; i < 8 * ROWS; i += ROWS)
                cp_async_16(stage(step) + swizzle<SWIZZLE>(16 * i), x + (row + i / 8) * k + 64 * place + i % 8 * 8);
            for (int i = threadIdx.x; i < 512; i += ROWS)
                cp_async_16(stage(step) + ROWS * 128 + swizzle<SWIZZLE>(16 * i), squares + square * 4096 + 8 * i);
        }
        cp_async_commit();
    };
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    int top = threadIdx.x / 32 * 32;
    float sums[2][32] = {};
    for (int step = 0; step < steps; ++step) {
        fetch(step + STAGES - 1);
        cp_async_wait<STAGES - 1>();
        __syncthreads();
        multiply<bf16, SWIZZLE>(sums, stage(step) + top * 128, stage(step) + ROWS * 128);
        __syncthreads();
    }
#pragma unroll
    for (int tile = 0; tile < 2; ++tile)
#pragma unroll
        for (int i = 0; i < 32; i += 2)
            out[((row + top + 16 * tile + accum_row(i)) * n + 64 * blockIdx.x + accum_column(i)) / 2] =
                __floats2bfloat162_rn(sums[tile][i], sums[tile][i + 1]);
}
