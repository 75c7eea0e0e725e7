// How the FP8 kernel's scales reach the lanes that need them. From config.cuh:
//   X_BLOCK, W_BLOCK             the rows that share a scale: 1, 128, or 0 if the operand has no scales
//   SCALES_OFFSET, SCALE_STAGES  where the ring of the columns' scales lies, and its length
#pragma once
#include "config.cuh"
#include "cp_async.cuh"
#include "mma.cuh"
#include "ring.cuh"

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
// and when its step comes it hands them round. It keeps its pointers: working them out would hold up the wgmmas.
struct FourSteps {
    const float *x_next[2 * MMA_M], *w_next[W_BLOCKS];
    float x[2 * MMA_M] = {}, w[W_BLOCKS] = {};

    __device__ FourSteps(const Scales& scales, int row, int column, Work work) {
        int step = work.first_step + lane_index() % 4;
#pragma unroll
        for (int i = 0; i < 2 * MMA_M; ++i) x_next[i] = scales.of_x(row + i / 2 * 64 + accum_row(i % 2 * 2), step);
#pragma unroll
        for (int i = 0; i < W_BLOCKS; ++i) w_next[i] = scales.of_w(column + 128 * i, step);
        fetch(scales.problem, work.steps);
    }

    // The next four steps' scales, of the `left` that the tile still has.
    __device__ void fetch(const Problem& problem, int left) {
        bool wanted = lane_index() % 4 < left;
#pragma unroll
        for (int i = 0; X_BLOCK && i < 2 * MMA_M; x_next[i++] += 4 * problem.x_strides[1])
            if (wanted) x[i] = *x_next[i];
#pragma unroll
        for (int i = 0; W_BLOCK == 128 && i < W_BLOCKS; w_next[i++] += 4 * problem.w_strides[1])
            if (wanted) w[i] = *w_next[i];
    }

    __device__ Factors multiplied() const {
        return Factors::each([&](int mma_m, int block, int row) {
            return __fmul_rn(X_BLOCK ? x[2 * mma_m + row] : 1.0f, W_BLOCK == 128 ? w[block] : 1.0f);
        });
    }
};
// endregion

// A lane has a quarter of the tile's columns, too many for registers. So their scales have a ring in shared memory,
// whose stages last four steps. Three spare warps fill it with cp.async, which unlike TMA can take any strides.
struct ColumnScales {
    static constexpr int COPIERS = 96, PITCH = TILE_N + 8;  // the padding spreads a quad's four steps over the banks
    Pipeline<SCALE_STAGES> ring;
    u32 start;

    // Its barriers follow those of the pipeline and of the split's sum.
    __device__ ColumnScales(const Pipeline<STAGES>& pipeline)
        : ring{pipeline.barriers + Pipeline<STAGES>::BYTES + 16}, start(stage_start(pipeline, 0) + SCALES_OFFSET) {}

    // By one thread, before `fence_mbarrier_init`.
    __device__ void init() const {
        for (int stage = 0; stage < SCALE_STAGES; ++stage)
            mbarrier_init(ring.full(stage), COPIERS), mbarrier_init(ring.empty(stage), 4 * CONSUMERS);
    }

    __device__ u32 of_step(u32 stage, u32 step) const { return start + (4 * stage + step % 4) * PITCH * 4; }

    // A consumer waits for the next stage, and gets its number.
    __device__ u32 take(Cursor<SCALE_STAGES>& read) const {
        u32 stage = read.stage;
        ring.wait_full(read);
        read.advance();
        return stage;
    }

    __device__ void release(u32 stage) const {
        __syncwarp();  // one lane speaks for the reads of all
        ring.release(stage);
    }

    // A quad copies the four steps of a column, which are neighbours as checkpoints store them.
    __device__ void fill(const TileScheduler& tiles, const Scales& scales) const {
        Cursor<SCALE_STAGES> write;
        for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
            Work work = tiles.schedule.at(index);
            int column = tiles.column(work), end = work.first_step + work.steps;
#pragma unroll 1
            for (int step = work.first_step; step < end; step += 4, write.advance()) {
                ring.wait_empty(write);
                u32 to = of_step(write.stage, lane_index());
#pragma unroll 1
                for (int i = threadIdx.x / 4 - 8; i < TILE_N; i += COPIERS / 4)
                    cp_async_4(to + 4 * i, scales.of_w(column + i, step + lane_index() % 4));
                cp_async_arrive(ring.full(write.stage));
            }
        }
    }
};

// The scale of the lane's accumulator i, in the piece that starts at `column`. One load brings two neighbours'.
__device__ inline float column_scale(u32 step_start, int column, int i) {
    float2 pair = *shared_pointer<float2>(step_start + 4 * (column + accum_column(i / 4 * 4)));
    return i % 2 ? pair.y : pair.x;
}
