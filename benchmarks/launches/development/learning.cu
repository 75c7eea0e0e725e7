// Kernels of the kind that machine-learning code has.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

// One step of AdamW, in place, in a grid-stride loop.
__global__ void adamw(const float* grads, float* m_memory, float* v_memory, float* params, int n, float rate) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += size_t(blockDim.x) * gridDim.x) {
        float grad = grads[i];
        float m = 0.9f * m_memory[i] + 0.1f * grad;
        float v = 0.99f * v_memory[i] + 0.01f * grad * grad;
        m_memory[i] = m;
        v_memory[i] = v;
        params[i] -= rate * (m / (sqrtf(v) + 1e-3f) + 0.1f * params[i]);
    }
}

// A thread copies one window of one channel into a column. Every size is an argument, so it divides at run time.
__global__ void im2col(const float* image, float* columns, int channels, int side, int window, int pad, int stride) {
    int out_side = (side + 2 * pad - window) / stride + 1, n = channels * out_side * out_side;
    for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < n; index += blockDim.x * gridDim.x) {
        int out_x = index % out_side, out_y = index / out_side % out_side, channel = index / out_side / out_side;
        int top = out_y * stride - pad, left = out_x * stride - pad;
        float* to = columns + (channel * window * window * out_side + out_y) * out_side + out_x;
        for (int i = 0; i < window; ++i)
            for (int j = 0; j < window; ++j) {
                int y = top + i, x = left + j;
                *to = y >= 0 && x >= 0 && y < side && x < side ? image[(channel * side + y) * side + x] : 0;
                to += out_side * out_side;
            }
    }
}

// The gradient of an embedding table. threadIdx.y picks the token, and threadIdx.x walks along its row.
__global__ void embedding_backward(const float* __restrict__ grads, const int* __restrict__ ids, float* table,
                                   int tokens, int dim) {
    int token = blockIdx.x * blockDim.y + threadIdx.y;
    if (token >= tokens) return;
    float* row = table + size_t(ids[token]) * dim;
    for (int c = threadIdx.x; c < dim; c += blockDim.x) atomicAdd(row + c, grads[size_t(token) * dim + c]);
}

// The assignment step of k-means: a thread finds the centre that is nearest to its point.
template <bool STAGED>
__global__ void nearest_centre(const float* points, const float* centres, int* labels, int n, int k, int dim) {
    extern __shared__ float staged[];
    if (STAGED) {
        for (int i = threadIdx.x; i < k * dim; i += blockDim.x) staged[i] = centres[i];
        __syncthreads();
    }
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= n) return;
    float least = 3.4e38f;
    int label = -1;
    for (int c = 0; c < k; ++c) {
        float distance = 0;
        for (int d = 0; d < dim; ++d) {
            float apart = points[point * dim + d] - (STAGED ? staged : centres)[c * dim + d];
            distance += apart * apart;
        }
        if (distance < least) least = distance, label = c;
    }
    labels[point] = label;
}

// A block of 2 x WARPS_N warps stages tiles of row-major A and B, and each warp keeps TILES x TILES fragments.
template <int TILES, int WARPS_N, int PAD>
__global__ void wmma_gemm(const half* a, const half* b, float* c, int m, int n, int k) {
    using namespace nvcuda::wmma;
    constexpr int BM = 32 * TILES, BN = 16 * TILES * WARPS_N, BK = 32, THREADS = 64 * WARPS_N;
    __shared__ __align__(32) half a_tile[BM][BK + PAD], b_tile[BK][BN + PAD];
    int warp = threadIdx.x / 32, warp_row = warp / WARPS_N * 16 * TILES, warp_column = warp % WARPS_N * 16 * TILES;
    a += blockIdx.y * BM * k, b += blockIdx.x * BN, c += blockIdx.y * BM * n + blockIdx.x * BN;
    fragment<accumulator, 16, 16, 16, float> sums[TILES][TILES];
    for (auto& row : sums)
        for (auto& sum : row) fill_fragment(sum, 0.0f);
    for (int start = 0; start < k; start += BK) {
        for (int i = threadIdx.x * 8; i < BM * BK; i += THREADS * 8)
            *(float4*)&a_tile[i / BK][i % BK] = *(const float4*)&a[i / BK * k + start + i % BK];
        for (int i = threadIdx.x * 8; i < BK * BN; i += THREADS * 8)
            *(float4*)&b_tile[i / BN][i % BN] = *(const float4*)&b[(start + i / BN) * n + i % BN];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < BK; step += 16) {
            fragment<matrix_a, 16, 16, 16, half, row_major> x[TILES];
            fragment<matrix_b, 16, 16, 16, half, row_major> y[TILES];
#pragma unroll
            for (int i = 0; i < TILES; ++i) {
                load_matrix_sync(x[i], &a_tile[warp_row + 16 * i][step], BK + PAD);
                load_matrix_sync(y[i], &b_tile[step][warp_column + 16 * i], BN + PAD);
            }
#pragma unroll
            for (int i = 0; i < TILES * TILES; ++i)
                mma_sync(sums[i / TILES][i % TILES], x[i / TILES], y[i % TILES], sums[i / TILES][i % TILES]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TILES * TILES; ++i) {
        float* to = c + (warp_row + i / TILES * 16) * n + warp_column + i % TILES * 16;
        store_matrix_sync(to, sums[i / TILES][i % TILES], n, mem_row_major);
    }
}

__device__ float block_sum(float x, float* parts) {
    for (int lanes = 16; lanes; lanes /= 2) x += __shfl_xor_sync(~0u, x, lanes);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = x;
    __syncthreads();
    x = threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0;
    for (int lanes = 16; lanes; lanes /= 2) x += __shfl_xor_sync(~0u, x, lanes);
    return x;
}

template <int WIDTH> struct alignas(2 * WIDTH) Pack {
    __nv_bfloat16 at[WIDTH];
};

// A block adds one row to its residual and normalises it. The sum waits in shared memory between the passes.
template <int WIDTH>
__global__ void add_layer_norm(const Pack<WIDTH>* x, const Pack<WIDTH>* residual, const Pack<WIDTH>* weights,
                               Pack<WIDTH>* out, int n) {
    extern __shared__ float row[];
    __shared__ float parts[2][32];
    int packs = n / WIDTH, first = blockIdx.x * packs;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> a = x[first + i], b = residual[first + i];
        for (int j = 0; j < WIDTH; ++j) sum += row[i * WIDTH + j] = float(a.at[j]) + float(b.at[j]);
    }
    float mean = block_sum(sum, parts[0]) / n;
    for (int i = threadIdx.x; i < n; i += blockDim.x) squares += (row[i] - mean) * (row[i] - mean);
    float scale = rsqrtf(block_sum(squares, parts[1]) / n + 1e-5f);
    for (int i = threadIdx.x; i < packs; i += blockDim.x) {
        Pack<WIDTH> w = weights[i];
        for (int j = 0; j < WIDTH; ++j) w.at[j] = (row[i * WIDTH + j] - mean) * scale * float(w.at[j]);
        out[first + i] = w;
    }
}

// A first attempt at flash attention: a thread has one query, in shared memory, and keeps its sums in registers.
template <int KEYS, int PAD>
__global__ void plain_attention(const float* q, const float* k, const float* v, float* out, int length) {
    constexpr int DIM = 32;
    extern __shared__ float queries[];
    __shared__ float keys[KEYS * DIM], values[KEYS * DIM];
    int head = blockIdx.y * length * DIM, mine = head + (blockIdx.x * blockDim.x + threadIdx.x) * DIM;
    float *query = queries + threadIdx.x * (DIM + PAD), sums[DIM] = {}, top = -1e30f, total = 0;
    for (int d = 0; d < DIM; ++d) query[d] = q[mine + d] * rsqrtf(DIM);
    for (int start = 0; start < length; start += KEYS) {
        __syncthreads();
        for (int i = threadIdx.x; i < KEYS * DIM; i += blockDim.x)
            keys[i] = k[head + start * DIM + i], values[i] = v[head + start * DIM + i];
        __syncthreads();
        for (int key = 0; key < KEYS; ++key) {
            float score = 0;
            for (int d = 0; d < DIM; ++d) score += query[d] * keys[key * DIM + d];
            float new_top = fmaxf(top, score), fade = __expf(top - new_top), weight = __expf(score - new_top);
            for (int d = 0; d < DIM; ++d) sums[d] = sums[d] * fade + weight * values[key * DIM + d];
            top = new_top, total = total * fade + weight;
        }
    }
    for (int d = 0; d < DIM; ++d) out[mine + d] = sums[d] / total;
}

// A times B transposed in int8, by cp.async, ldmatrix and mma. Each of 2 x 2 warps has SIDE x SIDE results.
template <int SIDE, int STAGES, bool SWIZZLE>
__global__ void __launch_bounds__(128) int8_gemm(const char* a, const char* b, int2* c, int n, int k) {
    constexpr int BK = 64, TILE = 2 * SIDE * BK;
    extern __shared__ __align__(128) char tiles[];
    int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * SIDE, warp_column = threadIdx.x / 32 % 2 * SIDE;
    a += blockIdx.y * 2 * SIDE * k, b += blockIdx.x * 2 * SIDE * k;
    auto place = [&](int tile, int row, int piece) {
        return unsigned(__cvta_generic_to_shared(tiles)) + tile * TILE + row * BK + 16 * (piece ^ SWIZZLE * row / 2 % 4);
    };
    auto fetch = [&](int step) {
        if (step < k / BK)
#pragma unroll
            for (int i = 0; i < SIDE / 8; ++i) {
                int row = i / 2 * 32 + threadIdx.x / 4, piece = threadIdx.x % 4;
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(place(step % STAGES * 2 + i % 2, row, piece)),
                             "l"((i % 2 ? b : a) + row * k + step * BK + 16 * piece));
            }
        asm volatile("cp.async.commit_group;");
    };
    auto load = [](unsigned* to, unsigned from) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from));
    };
    int sums[SIDE / 16][SIDE / 8][4] = {};
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    for (int step = 0; step < k / BK; ++step) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        __syncthreads();
        fetch(step + STAGES - 1);
#pragma unroll
        for (int piece = 0; piece < 4; piece += 2) {
            unsigned x[SIDE / 16][4], y[SIDE / 16][4];
#pragma unroll
            for (int i = 0; i < SIDE / 16; ++i) {
                load(x[i], place(step % STAGES * 2, warp_row + 16 * i + lane % 16, piece + lane / 16));
                load(y[i], place(step % STAGES * 2 + 1, warp_column + 16 * i + lane % 16, piece + lane / 16));
            }
#pragma unroll
            for (int i = 0; i < SIDE / 16; ++i)
#pragma unroll
                for (int j = 0; j < SIDE / 8; ++j) {
                    int* d = sums[i][j];
                    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                        : "r"(x[i][0]), "r"(x[i][1]), "r"(x[i][2]), "r"(x[i][3]), "r"(y[j / 2][j % 2]), "r"(y[j / 2][j % 2 + 2]));
                }
        }
    }
    c += (blockIdx.y * 2 * SIDE + warp_row + lane / 4) * n / 2 + blockIdx.x * SIDE + warp_column / 2 + lane % 4;
#pragma unroll
    for (int i = 0; i < SIDE / 8; ++i)
#pragma unroll
        for (int j = 0; j < SIDE / 8; ++j) c[4 * i * n + 4 * j] = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
}
