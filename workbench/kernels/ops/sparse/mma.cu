// x @ w.T for a 2:4 sparse w, with mma.sp: for bf16 and f16 from sm_80 on, and for block-scaled formats on SM120.
// Only A can be sparse, so the kernel computes w @ x.T and stores its transpose. Tiles are typed as bytes, whatever
// they hold: one instruction takes 32 bytes of each row of w and 64 of each row of x, and a stage holds two such.
// From config.cuh:
//   A, B, Out, Kind          the types of w, x and the result, and the kind of SM120's instruction
//   SCALED, TENSOR_SCALED    whether there are scales for blocks, and for whole tensors
//   TILE_M, TILE_N, THREADS  a block's rows of w and of x, and its threads
//   WARP_M, WARP_N           a warp's rows of w and of x
//   TileA, TileB, B_OFFSET   the tiles of w and x in a stage, and where x starts
//   STAGES, STAGE_BYTES      how many stages there are, and their size
#include "copy_tile.cuh"
#include "schedule.cuh"
#include "sparse.cuh"
#include "store.cuh"

#include "config.cuh"  // last, since it names the types above

// A word of metadata in each lane covers 16 rows by 64 elements, or by 64 bytes of narrower ones.
constexpr int MMA_M = WARP_M / 16, WORDS = SCALED ? 2 : 1;
using Accum = float[MMA_M][WARP_N / 2];

struct Problem {
    i64 w_pitch, x_pitch, metadata_pitch, w_scales_down, w_scales_across, x_scales_down, x_scales_across;
    int w_rows, x_rows, w_bytes, x_bytes, words, blocks;  // a row's bytes, words of metadata, and scales
};

// region: metadata
// The metadata skips shared memory. It is stored in the order of the lanes, so a warp reads 128 bytes in one piece.
struct Metadata {
    u32 words[MMA_M][WORDS];

    __device__ Metadata(const u32* stored, const Problem& problem, int first_row, int step) {
#pragma unroll
        for (int i = 0; i < MMA_M * WORDS; ++i) {
            int row_group = first_row / 16 + i / WORDS, word = step * WORDS + i % WORDS;
            bool inside = 16 * row_group < problem.w_rows && word < problem.words;
            words[i / WORDS][i % WORDS] =
                inside ? stored[row_group * problem.metadata_pitch + 32 * word + lane_index()] : FILLER_CODES;
        }
    }
};
// endregion

// The scales of one row for instruction number `count` along K, a byte each. Past an edge they are 0, which is finite.
__device__ u32 load_scales(const Matrix<const u8>& scales, int row, int count) {
    u32 bytes = 0;
#pragma unroll
    for (int i = 0; i < Kind::SCALES; ++i) {
        int block = count * Kind::SCALES + i;
        if (scales.has(row, block)) bytes |= u32(scales.at(row, block)) << 8 * i;
    }
    return bytes;
}

struct Scales {
    u32 a[MMA_M], b[WARP_N / 8];
};

struct ScaleMatrices {
    Matrix<const u8> w, x;

    // Lanes 0 and 1 of quad g give the scales of A's rows g and g + 8, and lane 0 gives those of B's row g.
    __device__ Scales of_instruction(int row, int column, int count) const {
        Scales scales;
        int g = lane_index() / 4;
#pragma unroll
        for (int i = 0; i < MMA_M; ++i) scales.a[i] = load_scales(w, row + 16 * i + g + lane_index() % 2 * 8, count);
#pragma unroll
        for (int i = 0; i < WARP_N / 8; ++i) scales.b[i] = load_scales(x, column + 8 * i + g, count);
        return scales;
    }
};

// region: multiply
// One instruction's worth of K, for the warp's part from (row, column) of the tile. HALF is 0 or 1.
template <int HALF>
__device__ void multiply(Accum& accum, u32 stage, int row, int column, const Metadata& metadata, const Scales& scales) {
    int lane = lane_index();
    u32 a[MMA_M][4], b[4];
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m)
        ldmatrix_x4(a[mma_m], TileA::address(stage, row + 16 * mma_m + lane % 16, 32 * HALF + lane / 16 * 16));
#pragma unroll
    for (int n = 0; n < WARP_N; n += 8) {
        ldmatrix_x4(b, TileB::address(stage + B_OFFSET, column + n + lane % 8, 64 * HALF + lane / 8 * 16));
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            float* d = &accum[mma_m][n / 2];
            const u32* words = metadata.words[mma_m];
            if constexpr (!SCALED) mma_sparse<A, HALF>(d, a[mma_m], b, words[0]);
            else sm120::mma_sparse<Kind, A, B>(d, a[mma_m], b, words[HALF], scales.a[mma_m], scales.b[n / 8]);
        }
    }
}
// endregion

extern "C" __global__ void __launch_bounds__(THREADS)
sparse_gemm(const u8* w, const u32* metadata, const u8* x, const u8* w_scales, const u8* x_scales,
            const float* w_tensor_scale, const float* x_tensor_scale, Out* out, const Problem problem,
            const Schedule schedule) {
    // One block for each tile, and one warp for each part of it.
    Work work = schedule.at(blockIdx.x);
    int warp_row = warp_index() / (TILE_N / WARP_N) * WARP_M, warp_column = warp_index() % (TILE_N / WARP_N) * WARP_N;
    int row = work.m * TILE_M + warp_row, column = work.n * TILE_N + warp_column;
    wait_for_previous_kernel();

    // Step s of K goes through stage s % STAGES. A step past the end makes an empty group, to keep the count right.
    auto stage_of = [&](int step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; };
    auto start_copies = [&](int step) {
        if (step < work.steps) {
            copy_tile<TileA, THREADS>(stage_of(step), w, problem.w_pitch, work.m * TILE_M, 64 * step, problem.w_rows,
                                      problem.w_bytes);
            copy_tile<TileB, THREADS>(stage_of(step) + B_OFFSET, x, problem.x_pitch, work.n * TILE_N, 128 * step,
                                      problem.x_rows, problem.x_bytes);
        }
        cp_async_commit();
    };

    ScaleMatrices scales{{w_scales, problem.w_rows, problem.blocks, problem.w_scales_down, problem.w_scales_across},
                         {x_scales, problem.x_rows, problem.blocks, problem.x_scales_down, problem.x_scales_across}};

    // region: main-loop
    Accum accum = {};
    Metadata next(metadata, problem, row, 0);
    for (int step = 0; step < STAGES - 1; ++step) start_copies(step);
    for (int step = 0; step < work.steps; ++step) {
        cp_async_wait<STAGES - 2>();      // this thread's pieces of this step have landed
        __syncthreads();                  // so have everyone's, and everyone has read the step before
        start_copies(step + STAGES - 1);  // whose stage is then free
        Metadata now = next;
        next = Metadata(metadata, problem, row, step + 1);
        u32 stage = stage_of(step);
        multiply<0>(accum, stage, warp_row, warp_column, now, scales.of_instruction(row, column, 2 * step));
        multiply<1>(accum, stage, warp_row, warp_column, now, scales.of_instruction(row, column, 2 * step + 1));
    }
    // endregion

    // The instruction knows only the blocks' scales. Those of the whole tensors come last.
    float w_scale = TENSOR_SCALED ? *w_tensor_scale : 1.0f, x_scale = TENSOR_SCALED ? *x_tensor_scale : 1.0f;
    Matrix<Out> transposed{out, problem.w_rows, problem.x_rows, 1, problem.w_rows};
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m)
        store_direct<WARP_N, false>(transposed, row + 16 * mma_m, column, fragments_of(accum[mma_m], x_scale, w_scale));
}
