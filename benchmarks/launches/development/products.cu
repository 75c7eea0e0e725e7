// Products of n x n matrices, from the plainest to one on tensor cores. n is a multiple of the tile.

__global__ void sgemm_naive(const float* a, const float* b, float* c, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// One result a thread, from tiles in shared memory. If TURNED, B's tile is stored by columns, which needs PAD.
template <int TILE, bool TURNED, int PAD>
__global__ void sgemm_tiled(const float* a, const float* b, float* c, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE + PAD];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        (TURNED ? b_tile[x][y] : b_tile[y][x]) = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += a_tile[y][k] * (TURNED ? b_tile[x][k] : b_tile[k][x]);
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// 16 x 16 threads with ROWS x COLUMNS results each. More BLOCKS an SM leave fewer registers, until they spill.
template <int ROWS, int COLUMNS, int DEPTH, int BLOCKS>
__global__ void __launch_bounds__(256, BLOCKS) sgemm_registers(const float* a, const float* b, float* c, int n) {
    constexpr int M = 16 * ROWS, N = 16 * COLUMNS;
    __shared__ float a_tile[DEPTH][M + 4], b_tile[DEPTH][N];
    int t = threadIdx.x, top = blockIdx.y * M, left = blockIdx.x * N;
    float sums[ROWS][COLUMNS] = {};
    for (int start = 0; start < n; start += DEPTH) {
        for (int i = 0; i < M * DEPTH; i += 256)
            a_tile[t % DEPTH][(i + t) / DEPTH] = a[(top + (i + t) / DEPTH) * n + start + t % DEPTH];
        for (int i = 0; i < N * DEPTH; i += 256)
            b_tile[(i + t) / N][t % N] = b[(start + (i + t) / N) * n + left + t % N];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
            for (int i = 0; i < ROWS; ++i)
                for (int j = 0; j < COLUMNS; ++j)
                    sums[i][j] += a_tile[k][t / 16 * ROWS + i] * b_tile[k][j * 16 + t % 16];
        __syncthreads();
    }
    for (int i = 0; i < ROWS; ++i)
        for (int j = 0; j < COLUMNS; ++j) c[(top + t / 16 * ROWS + i) * n + left + j * 16 + t % 16] = sums[i][j];
}

// A times B transposed, in float16, with no shared memory: each warp loads its own fragments for ROWS x COLUMNS
// products of 16 x 8. A word holds two elements.
template <int ROWS, int COLUMNS> __global__ void hgemm_direct(const unsigned* a, const unsigned* b, float2* c, int n) {
    int words = n / 2, group = threadIdx.x / 4, pair = threadIdx.x % 4;
    int top = (blockIdx.y * blockDim.y + threadIdx.y) * 16 * ROWS + group, left = blockIdx.x * 8 * COLUMNS;
    float4 sums[ROWS][COLUMNS] = {};
    for (int k = pair; k < words; k += 8)
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                const unsigned *x = a + (top + 16 * i) * words + k, *y = b + (left + 8 * j + group) * words + k;
                float4& d = sums[i][j];
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
                    : "r"(x[0]), "r"(x[8 * words]), "r"(x[4]), "r"(x[8 * words + 4]), "r"(y[0]), "r"(y[4]));
            }
    for (int i = 0; i < ROWS; ++i)
        for (int j = 0; j < COLUMNS; ++j) {
            float2* to = c + (top + 16 * i) * words + left / 2 + 4 * j + pair;
            to[0] = {sums[i][j].x, sums[i][j].y}, to[8 * words] = {sums[i][j].z, sums[i][j].w};
        }
}
