// How the FP8 kernel's scales reach the lanes that need them. From config.cuh:
//   X_BLOCK, W_BLOCK             the rows that share a scale: 1, 128, or 0 if the operand has no scales
//   SCALES_OFFSET, SCALES_BYTES  where the columns' scales lie, and their room for each stage
#pragma once
#include "config.cuh"
#include "mma.cuh"
#include "pipeline.cuh"

constexpr bool COLUMN_SCALES = W_BLOCK == 1;

// The strides of the scales are by block of rows, then by step of K. One scale for a whole tensor has strides of 0.
struct Problem {
    i64 x_strides[2], w_strides[2];
    int m, n;
};

// Past an edge these repeat the last scale. That is harmless: the products there are zeros, or are never stored.
struct Scales {
    const float *x, *w;
    const Problem& problem;
    int steps;

    template <int BLOCK>
    __device__ const float* find(const float* scales, const i64 (&strides)[2], u32 row, u32 rows, int step) const {
        return scales + min(row, rows - 1) / (BLOCK ? BLOCK : 1) * strides[0] + min(step, steps - 1) * strides[1];
    }
    __device__ const float* of_x(int row, int step) const {
        return find<X_BLOCK>(x, problem.x_strides, row, problem.m, step);
    }
    __device__ const float* of_w(int row, int step) const {
        return find<W_BLOCK>(w, problem.w_strides, row, problem.n, step);
    }
};

// A tile starts on a multiple of GRAIN columns, and may reach into a second block of w.
constexpr int GRAIN = TILE_N & -TILE_N, W_BLOCKS = 128 % TILE_N == 0 ? 1 : 2;
static_assert(TILE_N <= 128 + GRAIN, "a tile touches at most two blocks");

// What a lane multiplies its accumulators by: for each wgmma along M, each block of w, and its upper and lower row.
struct Factors {
    float of[MMA_M][W_BLOCKS][2];

    template <class Function> __device__ static Factors each(Function factor) {
        Factors all;
#pragma unroll
        for (int i = 0; i < MMA_M * W_BLOCKS * 2; ++i) {
            int mma_m = i / 2 / W_BLOCKS, block = i / 2 % W_BLOCKS;
            all.of[mma_m][block][i % 2] = factor(mma_m, block, i % 2);
        }
        return all;
    }

    // Of column `column` of a tile whose first `edge` columns lie in its first block.
    __device__ float at(int mma_m, int row, int column, int edge) const {
        bool second = column >= 128 || (column >= GRAIN && column / GRAIN * GRAIN >= edge);
        return second ? of[mma_m][W_BLOCKS - 1][row] : of[mma_m][0][row];
    }

    // Those that this lane of the quad holds.
    __device__ Factors from_lane(int lane) const {
        return each([&](int mma_m, int block, int row) { return __shfl_sync(~0u, of[mma_m][block][row], lane, 4); });
    }
};

// region: four-steps
// The four lanes of a quad hold the same rows, and so need the same scales. Each loads those of another step,
// and when its step comes it hands them round.
struct FourSteps {
    float x[MMA_M][2], w[W_BLOCKS];

    __device__ FourSteps(const Scales& scales, int row, int column, int first_step) {
        int step = first_step + lane_index() % 4;
#pragma unroll
        for (int i = 0; i < 2 * MMA_M; ++i)
            x[i / 2][i % 2] = X_BLOCK ? *scales.of_x(row + i / 2 * 64 + accum_row(i % 2 * 2), step) : 1.0f;
#pragma unroll
        for (int i = 0; i < W_BLOCKS; ++i) w[i] = W_BLOCK == 128 ? *scales.of_w(column + 128 * i, step) : 1.0f;
    }

    __device__ Factors multiplied() const {
        return Factors::each([&](int mma_m, int block, int row) { return __fmul_rn(x[mma_m][row], w[block]); });
    }
};
// endregion

// A lane has a quarter of the tile's columns, too many for registers. So their scales come with the stage, by TMA.
__device__ inline u32 column_scales(u32 stage) { return dynamic_shared() + SCALES_OFFSET + stage * SCALES_BYTES; }

// Call this before the stage's other loads, or they could end the barrier's phase first. `map` has a row a step.
__device__ inline void load_column_scales(const Pipeline<STAGES>& pipeline, u32 stage, const TensorMap& map, int column,
                                          int step) {
    mbarrier_expect(pipeline.full(stage), 4 * TILE_N);
    tma_load(column_scales(stage), map, column, step, pipeline.full(stage));
}

// The scale of the lane's accumulator i, in the piece that starts at `column`. One load brings two neighbours'.
__device__ inline float column_scale(u32 stage, int column, int i) {
    float2 pair = *shared_pointer<float2>(column_scales(stage) + 4 * (column + accum_column(i / 4 * 4)));
    return i % 2 ? pair.y : pair.x;
}
