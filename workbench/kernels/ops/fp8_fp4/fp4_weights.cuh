// The 4-bit weights' way from memory to A fragments. They have a ring of their own, whose stages hold a run of K in
// whole cache lines, with its scales. Each lane of a quad decodes a quarter of two rows. From config.cuh:
//   RUN, TileB, TileScales         the K of such a stage, and a box of each of its two parts
//   WEIGHT_STAGES, WEIGHTS_OFFSET  how many there are, and where they lie
//   BLOCK, ScaleBytes              the weights that share a scale, and an integer for the scales of a quarter of a run
//   TMA_SCALES                     whether TMA can read the scales
#pragma once
#include "config.cuh"
#include "e2m1.cuh"
#include "ring.cuh"

using Scales = BlockScales<BLOCK>;
using WeightRing = Pipeline<WEIGHT_STAGES>;
constexpr int PARTS = RUN / TILE_K;  // the steps of a run
constexpr int WORDS = TILE_K / 32;   // what a lane decodes of a row in a step
constexpr int BOXES = TILE_N / TileB::OUTER;
constexpr int WEIGHT_BYTES = BOXES * TileB::BYTES, SCALE_BYTES = BOXES * TileScales::BYTES;

__device__ inline u32 weights_start(const Pipeline<STAGES>& pipeline, u32 stage) {
    return stage_start(pipeline, 0) + WEIGHTS_OFFSET + stage * (WEIGHT_BYTES + SCALE_BYTES);
}

// TMA moves no less than 16 bytes of a row, on a multiple of 16. So up to four runs fetch the same scales.
__device__ inline int first_scale(int step) { return step * (TILE_K / BLOCK) / 16 * 16; }

// The matrix of scales, in units of ScaleBytes.
struct ScaleMatrix {
    const ScaleBytes* data;
    i64 pitch;
    int rows, columns;

    // Past an edge it repeats the last. That is harmless: the weights there are zeros, or reach no stored result.
    __device__ const ScaleBytes* row(int index) const { return data + min(index, rows - 1) * pitch; }
    __device__ int column(int step) const { return min(step * (4 / PARTS) + lane_index() % 4, columns - 1); }

    __device__ void prefetch(int index, int step) const {
        asm volatile("prefetch.global.L2 [%0];" :: "l"(row(index) + column(step)));
    }
};

// Many models' rows of scales are off 16-byte boundaries, where TMA cannot read them. Each lane then loads those of
// its quarter, a run ahead.
struct ScaleLoader {
    const ScaleBytes* rows[2 * MMA_M];
    u32 held[2 * MMA_M], coming[2 * MMA_M] = {};

    __device__ ScaleLoader(const ScaleMatrix& scales, int warp_row, int step) {
#pragma unroll
        for (int i = 0; i < 2 * MMA_M; ++i) rows[i] = scales.row(warp_row + i / 2 * 64 + accum_row(i % 2 * 2));
        advance(scales, step);
    }

    __device__ void advance(const ScaleMatrix& scales, int step) {
#pragma unroll
        for (int i = 0; !TMA_SCALES && i < 2 * MMA_M; ++i)
            held[i] = coming[i], coming[i] = rows[i][scales.column(step)];
    }
};

// What a lane holds of 16 rows at a time: up to four words of its upper row and of its lower row.
struct Weights {
    alignas(16) u32 words[2][4];
    Scales scales[2];
};

struct WeightReader {
    u32 first, first_scales, pick;

    // The shuffles keep these in registers. The compiler would work them out again at every step.
    __device__ WeightReader(int warp_row) {
        auto kept = [](u32 value) { return __shfl_sync(~0u, value, lane_index()); };
        int row = warp_row + accum_row(0), quarter = lane_index() % 4;
        first = kept(TileB::address(0, row, ARRANGE * 4 * WORDS * quarter));
        first_scales = kept(WEIGHT_BYTES + 16 * row + ARRANGE * sizeof(ScaleBytes) * quarter);
        pick = kept(0x40 + 0x11 * quarter);
    }

    // If x is arranged, a lane's quarter is one piece of the row. In K's own order, lane t needs the pairs t, t + 4,
    // t + 8 and so on: all four lanes load the same 16 bytes, and each picks byte t of every word.
    __device__ Weights read(u32 stage, int mma_m, u32 step, int word, const ScaleLoader& loader) const {
        Weights to;
        u32 part = step % PARTS, start = first ^ TILE_K / 2 * part;  // under the swizzle, further on is an XOR
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            int row = 64 * mma_m + 8 * half;
#pragma unroll
            for (int i = 0; i < (ARRANGE ? 1 : WORDS); ++i) {
                uint4 v = *shared_pointer<uint4>(stage + TileB::offset(row, 0) + (start ^ (4 * word + 16 * i)));
                if (ARRANGE) *reinterpret_cast<uint4*>(to.words[half]) = v;
                else to.words[half][i] = __byte_perm(__byte_perm(v.x, v.y, pick), __byte_perm(v.z, v.w, pick), 0x5410);
            }
            u32 address = stage + 16 * row + step * (TILE_K / BLOCK) % 16 + first_scales;
            u32 codes = TMA_SCALES ? *shared_pointer<ScaleBytes>(address) : loader.held[2 * mma_m + half];
            to.scales[half] = {TMA_SCALES || ARRANGE ? codes : __shfl_sync(~0u, codes, part, 4)};
        }
        return to;
    }
};

// region: decode
// The A fragments of a group of wgmmas, from `word` on in each of the lane's two rows.
constexpr int GROUP = ARRANGE ? 4 : 2;
__device__ inline void decode(u32 (&a)[GROUP][4], const Weights& from, int word) {
#pragma unroll
    for (int slot = 0; slot < GROUP; ++slot) {
        u32 pairs[4];
        spread(pairs, from.words[slot % 2][word % 4 + slot / 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {  // For K's own order, the two codes of a byte must come together again.
            u32 in_order = __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i < 2 ? 0x5410 : 0x7632);
            if constexpr (ARRANGE) a[i][slot] = pairs[i];
            else a[i / 2][i % 2 * 2 + slot] = in_order;
        }
    }
    auto multiply_by = [&](auto factor) {
#pragma unroll
        for (int i = 0; i < 4 * GROUP; ++i) {
            int block = (ARRANGE ? 8 * word : 32 * word + i / 4 * 16) / BLOCK;
            a[i / 4][i % 4] = multiply_pairs(a[i / 4][i % 4], factor(from.scales[i % 2], block));
        }
    };
    multiply_by([](Scales scales, int block) { return scales.factor(block); });
    if (__builtin_expect(from.scales[0].is_large() | from.scales[1].is_large(), false))  // rare in trained weights
        multiply_by([](Scales scales, int block) { return scales.rest(block); });
}
// endregion
