// Kernels on tensor cores, in float16. Every size is a multiple of what a block takes.
#include <cuda_fp16.h>
#include <mma.h>

#include "barrier.cuh"
#include "cp_async.cuh"
#include "mma.cuh"
#include "shared.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

using namespace wb;

__device__ u32 as_word(half2 pair) { return reinterpret_cast<u32&>(pair); }

// Causal flash attention on mma.sync. A warp keeps 16 queries in registers, and the block stages KEYS at a time.
template <int DIM, int WARPS, int KEYS, int STAGES>
__global__ void __launch_bounds__(32 * WARPS)
causal_attention(const u32* q, const half* k, const half* v, half2* out, int length) {
    constexpr int PITCH = 2 * DIM + 16, TILE = KEYS * PITCH;  // The padding keeps ldmatrix free of bank conflicts.
    int block = gridDim.x - 1 - blockIdx.x;                   // The longest blocks start first.
    int lane = threadIdx.x % 32, steps = (block + 1) * WARPS * 16 / KEYS, head = blockIdx.y * length * DIM;
    int row = (block * WARPS + threadIdx.x / 32) * 16 + lane / 4, mine = (head + row * DIM) / 2 + lane % 4;
    auto stage = [](int step) { return dynamic_shared() + step % STAGES * 2 * TILE; };
    auto fetch = [&](int step) {
        if (step < steps)
#pragma unroll
            for (int first = 0; first < KEYS * DIM; first += 256 * WARPS) {
                int i = first + 8 * threadIdx.x;
                u32 to = stage(step) + i / DIM * PITCH + i % DIM * 2;
                cp_async_16(to, k + head + step * KEYS * DIM + i);
                cp_async_16(to + TILE, v + head + step * KEYS * DIM + i);
            }
        cp_async_commit();
    };
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    u32 queries[DIM / 16][4], b[4];
#pragma unroll
    for (int i = 0; i < DIM / 4; ++i) queries[i / 4][i % 4] = q[mine + i % 2 * 4 * DIM + i / 2 * 4];
    float sums[DIM / 2] = {}, row_max[] = {-1e30f, -1e30f}, row_sum[2] = {}, scale = 1.44269504f * rsqrtf(DIM);
    for (int step = 0; step < steps; ++step) {
        fetch(step + STAGES - 1);
        cp_async_wait<STAGES - 1>();
        __syncthreads();
        float scores[KEYS / 2] = {}, new_max[] = {row_max[0], row_max[1]}, fade[2];
#pragma unroll
        for (int d = 0; d < DIM / 16; ++d)
#pragma unroll
            for (int j = 0; j < KEYS / 16; ++j) {
                ldmatrix_x4(b, stage(step) + (16 * j + lane / 16 * 8 + lane % 8) * PITCH + 32 * d + lane / 8 % 2 * 16);
                mma_m16n8k16<f16>(scores + 8 * j, queries[d], b[0], b[1]);
                mma_m16n8k16<f16>(scores + 8 * j + 4, queries[d], b[2], b[3]);
            }
        if ((step + 1) * KEYS > block * WARPS * 16)
#pragma unroll
            for (int i = 0; i < KEYS / 2; ++i)
                if (step * KEYS + accum_column(i) > row + i / 2 % 2 * 8) scores[i] = -1e30f;
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) new_max[i / 2 % 2] = fmaxf(new_max[i / 2 % 2], scores[i] * scale);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            for (int lanes = 1; lanes < 4; lanes *= 2)
                new_max[r] = fmaxf(new_max[r], __shfl_xor_sync(~0u, new_max[r], lanes));
            fade[r] = exp2f(row_max[r] - new_max[r]), row_max[r] = new_max[r], row_sum[r] *= fade[r];
        }
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i)
            row_sum[i / 2 % 2] += scores[i] = exp2f(scores[i] * scale - row_max[i / 2 % 2]);
#pragma unroll
        for (int i = 0; i < DIM / 2; ++i) sums[i] *= fade[i / 2 % 2];
#pragma unroll
        for (int j = 0; j < KEYS / 16; ++j) {
            u32 weights[4];
            for (int i = 0; i < 4; ++i)
                weights[i] = as_word(__floats2half2_rn(scores[8 * j + 2 * i], scores[8 * j + 2 * i + 1]));
#pragma unroll
            for (int d = 0; d < DIM / 16; ++d) {
                ldmatrix_x4<true>(b, stage(step) + TILE + (16 * j + lane % 16) * PITCH + 32 * d + lane / 16 * 16);
                mma_m16n8k16<f16>(sums + 8 * d, weights, b[0], b[1]);
                mma_m16n8k16<f16>(sums + 8 * d + 4, weights, b[2], b[3]);
            }
        }
        __syncthreads();
    }
    for (float& sum : row_sum) {
        for (int lanes = 1; lanes < 4; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        sum = 1 / sum;
    }
#pragma unroll
    for (int i = 0; i < DIM / 4; ++i)
        out[mine + i % 2 * 4 * DIM + i / 2 * 4] =
            __floats2half2_rn(sums[2 * i] * row_sum[i % 2], sums[2 * i + 1] * row_sum[i % 2]);
}

// Two of a word's signed bytes as halves. A byte under the exponent of 1,024 needs only a subtraction.
__device__ u32 widened(u32 word, int pair) {
    u32 biased = __byte_perm(word ^ 0x80808080, 0x64646464, pair ? 0x4342 : 0x4140);
    return as_word(reinterpret_cast<half2&>(biased) - __float2half2_rn(1152));
}

// A few TOKENS times int8 weights with a scale for each row. A block takes 16 * TILES rows, and its warps split K.
// A lane loads 16 neighbours along K of both operands, since the order within a sum is free.
template <int TOKENS, int TILES>
__global__ void int8_weights(const uint4* __restrict__ x, const uint4* __restrict__ weights,
                             const float* __restrict__ scales, half* out, int n, int k) {
    constexpr int ROWS = 16 * TILES;
    extern __shared__ float parts[];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32, first = blockIdx.x * ROWS;
    float sums[TILES][TOKENS / 2] = {};
#pragma unroll 2
    for (int piece = 4 * warp + lane % 4; piece < k / 16; piece += 4 * warps) {
        uint4 codes[2 * TILES], inputs[TOKENS / 8][2];
        for (int i = 0; i < 2 * TILES; ++i) codes[i] = weights[(first + 8 * i + lane / 4) * (k / 16) + piece];
        for (int i = 0; i < TOKENS / 4; ++i)
            inputs[i / 2][i % 2] = x[(i / 2 * 8 + lane / 4) * (k / 8) + 2 * piece + i % 2];
#pragma unroll
        for (int i = 0; i < 4 * TILES; ++i) {
            int step = i / TILES, tile = i % TILES;
            u32 upper = (&codes[2 * tile].x)[step], lower = (&codes[2 * tile + 1].x)[step];
            u32 a[] = {widened(upper, 0), widened(lower, 0), widened(upper, 1), widened(lower, 1)};
#pragma unroll
            for (int j = 0; j < TOKENS / 8; ++j) {
                const u32* b = &inputs[j][step / 2].x + step % 2 * 2;
                mma_m16n8k16<f16>(sums[tile] + 4 * j, a, b[0], b[1]);
            }
        }
    }
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
#pragma unroll
        for (int i = 0; i < TOKENS / 2; ++i)
            parts[(warp * TOKENS + accum_column(i)) * ROWS + 16 * tile + accum_row(i)] = sums[tile][i];
    __syncthreads();
    for (int i = threadIdx.x; i < TOKENS * ROWS; i += blockDim.x) {
        float sum = 0;
        for (int part = 0; part < warps; ++part) sum += parts[part * TOKENS * ROWS + i];
        out[i / ROWS * n + first + i % ROWS] = sum * scales[first + i % ROWS];
    }
}

// Every layer of a network 64 wide in one kernel. A warp's 16 * TILES rows stay in shared memory between the layers.
template <int TILES, int PAD> __global__ void fused_mlp(const uint4* x, const half* weights, uint4* out, int layers) {
    namespace wmma = nvcuda::wmma;
    constexpr int PITCH = 64 + PAD, PIECES = 16 * TILES * 8;
    half* rows = shared_pointer<half>(dynamic_shared()) + threadIdx.x / 32 * 16 * TILES * PITCH;
    int lane = threadIdx.x % 32, first = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * PIECES;
    auto piece = [&](int i) -> uint4& { return *reinterpret_cast<uint4*>(rows + i / 8 * PITCH + i % 8 * 8); };
#pragma unroll
    for (int i = 0; i < PIECES; i += 32) piece(i + lane) = x[first + i + lane];
    for (int layer = 0; layer < layers; ++layer, weights += 64 * 64) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[TILES][4];
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b[4];
        wmma::fragment<wmma::accumulator, 16, 16, 16, half> sum;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4 * TILES; ++i)
            wmma::load_matrix_sync(a[i / 4][i % 4], rows + i / 4 * 16 * PITCH + i % 4 * 16, PITCH);
        __syncwarp();
#pragma unroll
        for (int column = 0; column < 64; column += 16) {
            for (int i = 0; i < 4; ++i) wmma::load_matrix_sync(b[i], weights + column * 64 + 16 * i, 64);
#pragma unroll
            for (int tile = 0; tile < TILES; ++tile) {
                wmma::fill_fragment(sum, 0.0f);
                for (int i = 0; i < 4; ++i) wmma::mma_sync(sum, a[tile][i], b[i], sum);
                for (int i = 0; i < sum.num_elements; ++i) sum.x[i] = __hmax(sum.x[i], half(0.0f));
                wmma::store_matrix_sync(rows + tile * 16 * PITCH + column, sum, PITCH, wmma::mem_row_major);
            }
        }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < PIECES; i += 32) out[first + i + lane] = piece(i + lane);
}

// Both products of a gated layer and its SiLU. The last warp loads, and each of GROUPS warpgroups has 64 x N of both.
template <int GROUPS, int N, int STAGES>
__global__ void __launch_bounds__(128 * GROUPS + 32)
gated_linear(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap gate,
             const __grid_constant__ TensorMap up, half2* out, int n, int k) {
    constexpr int X_BYTES = GROUPS * 64 * 128, W_BYTES = N * 128, STAGE_BYTES = X_BYTES + 2 * W_BYTES;
    auto stage = [](int step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; };
    auto full = [](int step) { return dynamic_shared() + STAGES * STAGE_BYTES + step % STAGES * 16; };
    auto empty = [&](int step) { return full(step) + 8; };
    int warp = warp_index(), row = blockIdx.x * 64 * GROUPS, column = blockIdx.y * N;
    if (threadIdx.x < STAGES) mbarrier_init(full(threadIdx.x), 1), mbarrier_init(empty(threadIdx.x), 4 * GROUPS);
    fence_mbarrier_init();
    __syncthreads();
    if (warp == 4 * GROUPS) {
        for (int step = 0; lane_index() == 0 && step < k / 64; ++step) {
            mbarrier_wait(empty(step), (step / STAGES + 1) % 2);
            mbarrier_arrive_expect(full(step), STAGE_BYTES);
            tma_load(stage(step), x, 64 * step, row, full(step));
            tma_load(stage(step) + X_BYTES, gate, 64 * step, column, full(step));
            tma_load(stage(step) + X_BYTES + W_BYTES, up, 64 * step, column, full(step));
        }
        return;
    }
    float sums[2][N / 2];
    define_for_cuda_12(sums);
    for (int step = 0; step < k / 64; ++step) {
        auto operand = [&](int offset) { return make_descriptor(stage(step) + offset, 16, 1024, 128); };
        mbarrier_wait(full(step), step / STAGES % 2);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 8; ++i)
            wgmma<f16>(sums[i % 2], operand(warp / 4 * 64 * 128 + i / 2 * 32),
                       operand(X_BYTES + i % 2 * W_BYTES + i / 2 * 32), step > 0 || i > 1);
        wgmma_commit();
        wgmma_wait<1>();  // This step's products run on while the stage before it is released.
        if (step > 0 && lane_index() == 0) mbarrier_arrive(empty(step - 1));
    }
    wait_for_accum(sums);
    auto gated = [&](int i) { return __fdividef(sums[0][i], 1 + __expf(-sums[0][i])) * sums[1][i]; };
#pragma unroll
    for (int i = 0; i < N / 2; i += 2)
        out[((row + 16 * warp + accum_row(i)) * n + column + accum_column(i)) / 2] =
            __floats2half2_rn(gated(i), gated(i + 1));
}

// A layer's weight gradient, dy transposed times x, so both operands lie across K. A block adds its share of the tokens
// to 128 x N sums. Its first thread asks for the loads, in boxes of 64 x 64.
template <int N, int STAGES>
__global__ void __launch_bounds__(256)
weight_gradient(const __grid_constant__ TensorMap dy, const __grid_constant__ TensorMap x, float* dw, int n,
                int tokens) {
    constexpr int BOX = 64 * 128, BOXES = 2 + N / 64;
    auto stage = [](int step) { return dynamic_shared() + step % STAGES * BOXES * BOX; };
    auto full = [](int step) { return dynamic_shared() + STAGES * BOXES * BOX + step % STAGES * 8; };
    int warp = warp_index(), row = blockIdx.y * 128, column = blockIdx.x * N, steps = tokens / 64 / gridDim.z;
    auto fetch = [&](int step) {
        if (threadIdx.x > 0 || step >= steps) return;
        int token = (blockIdx.z * steps + step) * 64;
        mbarrier_arrive_expect(full(step), BOXES * BOX);
        for (int i = 0; i < 2; ++i) tma_load(stage(step) + i * BOX, dy, row + 64 * i, token, full(step));
        for (int i = 0; i < N / 64; ++i) tma_load(stage(step) + (2 + i) * BOX, x, column + 64 * i, token, full(step));
    };
    if (threadIdx.x < STAGES) mbarrier_init(full(threadIdx.x), 1);
    fence_mbarrier_init();
    __syncthreads();
    for (int step = 0; step < STAGES; ++step) fetch(step);
    float sums[1][N / 2];
    define_for_cuda_12(sums);
    for (int step = 0; step < steps; ++step) {
        auto operand = [&](int offset) { return make_descriptor(stage(step) + offset, BOX, 1024, 128); };
        mbarrier_wait(full(step), step / STAGES % 2);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i)
            wgmma<f16, Major::MN, Major::MN>(sums[0], operand(warp / 4 * BOX + i * 2048), operand(2 * BOX + i * 2048),
                                             step + i > 0);
        wgmma_commit();
        wait_for_accum(sums);
        __syncthreads();
        fetch(step + STAGES);
    }
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
        atomicAdd(dw + (row + 16 * warp + accum_row(i)) * n + column + accum_column(i), sums[0][i]);
}
