// Layers on TMA and wgmma. Every box has rows of 128 bytes, with the swizzle of that width.
#include <cuda_bf16.h>

#include "barrier.cuh"
#include "mma.cuh"
#include "shared.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

using namespace wb;

__device__ u32 packed(float low, float high) {
    nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<u32&>(pair);
}

__device__ u64 operand(u32 address, u32 between_boxes = 16) {
    return make_descriptor(address, between_boxes, 1024, 128);
}

// The four lanes that share a row of accumulators find its maximum.
__device__ float quad_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, 1));
    return fmaxf(value, __shfl_xor_sync(~0u, value, 2));
}

// Attention in which a query sees the last `window` keys. A warpgroup has 64 queries, and the first thread loads.
template <int DIM, int GROUPS, int KEYS, int STAGES>
__global__ void __launch_bounds__(128 * GROUPS)
window_attention(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                 const __grid_constant__ TensorMap v, u32* out, int length, int window) {
    constexpr int ROWS = 64 * GROUPS, BOXES = DIM / 64, Q_BOX = ROWS * 128, BOX = KEYS * 128, TILE = BOXES * BOX;
    u32 queries = dynamic_shared(), ring = queries + BOXES * Q_BOX;
    auto stage = [&](int step) { return ring + step % STAGES * 2 * TILE; };
    auto full = [&](int step) { return ring + STAGES * 2 * TILE + step % STAGES * 8; };
    int warp = warp_index(), top = blockIdx.x * ROWS, head = blockIdx.y * length;
    int first = max(top - window + 1, 0) / KEYS, steps = ceil_div(top + ROWS, KEYS) - first;
    auto fetch = [&](int step) {
        if (threadIdx.x > 0 || step >= steps) return;
        mbarrier_arrive_expect(full(step), 2 * TILE + (step == 0) * BOXES * Q_BOX);
        for (int i = 0; i < BOXES; ++i) {
            if (step == 0) tma_load(queries + i * Q_BOX, q, 64 * i, head + top, full(step));
            tma_load(stage(step) + i * BOX, k, 64 * i, head + (first + step) * KEYS, full(step));
            tma_load(stage(step) + TILE + i * BOX, v, 64 * i, head + (first + step) * KEYS, full(step));
        }
    };
    if (threadIdx.x < STAGES) mbarrier_init(full(threadIdx.x), 1);
    fence_mbarrier_init();
    __syncthreads();
    for (int step = 0; step < STAGES; ++step) fetch(step);
    float sums[1][DIM / 2] = {}, scores[1][KEYS / 2] = {}, row_max[] = {-1e30f, -1e30f}, row_sum[2] = {};
    for (int step = 0; step < steps; ++step) {
        mbarrier_wait(full(step), step / STAGES % 2);
        wgmma_fence();
#pragma unroll
        for (int d = 0; d < DIM / 16; ++d)
            wgmma<bf16>(scores[0], operand(queries + d / 4 * Q_BOX + warp / 4 * 8192 + d % 4 * 32),
                        operand(stage(step) + d / 4 * BOX + d % 4 * 32), d > 0);
        wgmma_commit();
        wait_for_accum(scores);
        int key = (first + step) * KEYS;
        float s[KEYS / 2], new_max[] = {row_max[0], row_max[1]}, fade[2];
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) s[i] = scores[0][i] * (1.44269504f * rsqrtf(DIM));
        if (key + KEYS > top || top + ROWS - key > window)
#pragma unroll
            for (int i = 0; i < KEYS / 2; ++i)
                if (u32(top + 16 * warp + accum_row(i) - key - accum_column(i)) >= window) s[i] = -1e30f;
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) new_max[i / 2 % 2] = fmaxf(new_max[i / 2 % 2], s[i]);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            new_max[r] = quad_max(new_max[r]);
            fade[r] = exp2f(row_max[r] - new_max[r]), row_max[r] = new_max[r], row_sum[r] *= fade[r];
        }
        u32 weights[KEYS / 16][4];
#pragma unroll
        for (int i = 0; i < KEYS / 4; ++i) {
            float low = exp2f(s[2 * i] - row_max[i % 2]), high = exp2f(s[2 * i + 1] - row_max[i % 2]);
            row_sum[i % 2] += low + high, weights[i / 4][i % 4] = packed(low, high);
        }
#pragma unroll
        for (int i = 0; i < DIM / 2; ++i) sums[0][i] *= fade[i / 2 % 2];
        fence_operands(sums[0]);
        wgmma_fence();
#pragma unroll
        for (int j = 0; j < KEYS / 16; ++j)
            wgmma<bf16, Major::MN>(sums[0], weights[j], operand(stage(step) + TILE + j * 2048, BOX), true);
        wgmma_commit();
        wait_for_accum(sums);
        __syncthreads();
        fetch(step + STAGES);
    }
    for (float& sum : row_sum) {
        for (int lanes = 1; lanes < 4; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        sum = 1 / sum;
    }
#pragma unroll
    for (int i = 0; i < DIM / 2; i += 2)
        out[((head + top + 16 * warp + accum_row(i)) * DIM + accum_column(i)) / 2] =
            packed(sums[0][i] * row_sum[i / 2 % 2], sums[0][i + 1] * row_sum[i / 2 % 2]);
}

// A linear layer and its squared ReLU. A block stays on its SM and takes tiles of 128 x N, in bands that are `band`
// tiles high. One warpgroup loads, and two multiply. The results leave by stmatrix and TMA, which clips the edges.
template <int N, int STAGES>
__global__ void __launch_bounds__(384, 1)
persistent_linear(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weights,
                  const __grid_constant__ TensorMap out, int m, int n, int k, int band) {
    constexpr int STAGE_BYTES = (128 + N) * 128;
    u32 results = dynamic_shared() + STAGES * STAGE_BYTES;
    auto stage = [](int turn) { return dynamic_shared() + turn % STAGES * STAGE_BYTES; };
    auto full = [&](int turn) { return results + 256 * N + turn % STAGES * 16; };
    auto empty = [&](int turn) { return full(turn) + 8; };
    int warp = warp_index(), lane = lane_index(), group = warp / 4, turn = 0;
    int down = ceil_div(m, 128), across = ceil_div(n, N), steps = ceil_div(k, 64);
    auto corner = [&](int tile) {
        int top = tile / (band * across) * band, height = min(band, down - top), within = tile - top * across;
        return int2{within / height * N, (top + within % height) * 128};
    };
    if (threadIdx.x < STAGES) mbarrier_init(full(threadIdx.x), 1), mbarrier_init(empty(threadIdx.x), 8);
    fence_mbarrier_init();
    __syncthreads();
    if (group == 2) {
        give_up_registers<40>();
        for (int tile = blockIdx.x; threadIdx.x == 256 && tile < down * across; tile += gridDim.x) {
            int2 at = corner(tile);
            for (int step = 0; step < steps; ++step, ++turn) {
                mbarrier_wait(empty(turn), (turn / STAGES + 1) % 2);
                mbarrier_arrive_expect(full(turn), STAGE_BYTES);
                tma_load(stage(turn), x, 64 * step, at.y, full(turn));
                tma_load(stage(turn) + 16384, weights, 64 * step, at.x, full(turn));
            }
        }
        return;
    }
    take_registers<232>();
    u32 mine = results + group * 128 * N;
    float sums[1][N / 2];
    define_for_cuda_12(sums);
    for (int tile = blockIdx.x; tile < down * across; tile += gridDim.x) {
        for (int step = 0; step < steps; ++step, ++turn) {
            mbarrier_wait(full(turn), turn / STAGES % 2);
            wgmma_fence();
#pragma unroll
            for (int d = 0; d < 128; d += 32)
                wgmma<bf16>(sums[0], operand(stage(turn) + group * 8192 + d), operand(stage(turn) + 16384 + d),
                            step + d > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0 && lane == 0) mbarrier_arrive(empty(turn - 1));
        }
        wait_for_accum(sums);
        if (lane == 0) mbarrier_arrive(empty(turn - 1));
        if (threadIdx.x % 128 == 0) tma_store_wait<0>();
        named_barrier_sync(1 + group, 128);
        auto activated = [&](int i) { return fmaxf(sums[0][i], 0) * fmaxf(sums[0][i], 0); };
#pragma unroll
        for (int j = 0; j < N / 16; ++j) {
            u32 pairs[4], within = (warp % 4 * 16 + lane % 16) * 128 + j % 4 * 32 + lane / 16 * 16;
            for (int i = 0; i < 4; ++i) pairs[i] = packed(activated(8 * j + 2 * i), activated(8 * j + 2 * i + 1));
            stmatrix_x4(mine + j / 4 * 8192 + swizzle<128>(within), pairs);
        }
        fence_proxy_async();
        named_barrier_sync(1 + group, 128);
        if (threadIdx.x % 128 == 0) {
            int2 at = corner(tile);
            for (int j = 0; j < N / 64; ++j) tma_store(out, at.x + 64 * j, at.y + 64 * group, mine + j * 8192);
            tma_store_commit();
        }
    }
    if (threadIdx.x % 128 == 0) tma_store_wait<0>();
}

// Retrieval by late interaction, in FP8: each of a query's 16 tokens adds its best match among a document's 128.
// A warp has one query, and the last warp streams `each` documents past them.
template <int GROUPS, int STAGES>
__global__ void __launch_bounds__(128 * GROUPS + 32)
late_interaction(const __grid_constant__ TensorMap queries, const __grid_constant__ TensorMap corpus, float* out,
                 int documents, int each) {
    constexpr int Q_BYTES = GROUPS * 8192, DOCUMENT = 128 * 128;
    auto stage = [](int step) { return dynamic_shared() + Q_BYTES + step % STAGES * DOCUMENT; };
    auto full = [](int step) { return dynamic_shared() + Q_BYTES + STAGES * DOCUMENT + step % STAGES * 16; };
    auto empty = [&](int step) { return full(step) + 8; };
    int warp = warp_index(), first = blockIdx.y * each, steps = min(each, documents - first);
    if (threadIdx.x < STAGES) mbarrier_init(full(threadIdx.x), 1), mbarrier_init(empty(threadIdx.x), 4 * GROUPS);
    fence_mbarrier_init();
    __syncthreads();
    if (warp == 4 * GROUPS) {
        for (int step = 0; lane_index() == 0 && step < steps; ++step) {
            mbarrier_wait(empty(step), (step / STAGES + 1) % 2);
            mbarrier_arrive_expect(full(step), DOCUMENT + (step == 0) * Q_BYTES);
            if (step == 0) tma_load(dynamic_shared(), queries, 0, blockIdx.x * 64 * GROUPS, full(step));
            tma_load(stage(step), corpus, 0, (first + step) * 128, full(step));
        }
        return;
    }
    float matches[1][64];
    define_for_cuda_12(matches);
    for (int step = 0; step < steps; ++step) {
        mbarrier_wait(full(step), step / STAGES % 2);
        wgmma_fence();
#pragma unroll
        for (int d = 0; d < 128; d += 32)
            wgmma<e4m3>(matches[0], operand(dynamic_shared() + warp / 4 * 8192 + d), operand(stage(step) + d), d > 0);
        wgmma_commit();
        wait_for_accum(matches);
        if (lane_index() == 0) mbarrier_arrive(empty(step));
        float best[] = {-1e30f, -1e30f};
#pragma unroll
        for (int i = 0; i < 64; ++i) best[i / 2 % 2] = fmaxf(best[i / 2 % 2], matches[0][i]);
        float score = quad_max(best[0]) + quad_max(best[1]);
        for (int lanes = 4; lanes < 32; lanes *= 2) score += __shfl_xor_sync(~0u, score, lanes);
        if (lane_index() == 0) out[(blockIdx.x * 4 * GROUPS + warp) * documents + first + step] = score;
    }
}
