// What the SM120 GEMM does with one stage: fill it, and multiply it. Its tiles are typed as bytes, whatever they hold,
// and one mma takes 32 bytes of each row. From config.cuh:
//   A, B, Kind                        the operands' types, and the kind of the instruction
//   A_SCALED, B_SCALED, SCALE_TILES   which have block scales, and the tiles of those along a stage's K
//   A_SCALES_OFFSET, B_SCALES_OFFSET  where in a stage the scales lie
//   EXPECTED_BYTES                    what TMA counts for one stage
#pragma once
#include "sm120_instructions.cuh"
#include "persistent.cuh"

constexpr int ROW_BYTES = TILE_K * 32 / Kind::K;

// A warp's part of the tile is WARP_M x WARP_N, and one mma covers 16 of its rows.
constexpr int WARP_N = 64, MMA_M = WARP_M / 16;
using Accum = float[MMA_M][WARP_N / 2];

struct Maps {
    const TensorMap &a, &b, &a_scales, &b_scales;
};

// region: load-stage
// Scales come in tiles of 128 rows by 4 columns, which the maps see as 64 words of 8 bytes.
__device__ inline void load_stage(const Pipeline<STAGES>& pipeline, Cursor<STAGES> at, const Maps& maps, int row,
                                  int column, int step) {
    u32 stage = dynamic_shared() + at.stage * STAGE_BYTES, barrier = pipeline.expect(at, EXPECTED_BYTES);
    TileA::load(stage, maps.a, row, step * ROW_BYTES, barrier);
    TileB::load(stage + B_OFFSET, maps.b, column, step * ROW_BYTES, barrier);
    if (A_SCALED) tma_load(stage + A_SCALES_OFFSET, maps.a_scales, step * SCALE_TILES * 64, row / 128, barrier);
    if (B_SCALED) tma_load(stage + B_SCALES_OFFSET, maps.b_scales, step * SCALE_TILES * 64, column / 128, barrier);
}
// endregion

// region: fragment
// 16 rows by 32 bytes. A's registers alternate between the halves of the rows, and B's between the halves of K.
template <class T, class Tile, bool IS_A>
__device__ inline void load_fragment(u32 (&to)[4], u32 tile, int row, int byte) {
    int matrix = lane_index() / 8, down = IS_A ? matrix % 2 : matrix / 2, across = IS_A ? matrix / 2 : matrix % 2;
    u32 address = Tile::address(tile, row + 8 * down + lane_index() % 8, byte + 16 * across);
    if constexpr (Fields<T>::BITS == 8 || Kind::K == 64) {
        ldmatrix_x4(to, address);
    } else {
        instructions::ldmatrix_unpack_x4<Fields<T>::BITS>(to, address);
        for (u32& four : to) four <<= same_type<T, e2m1> ? 2 : 0;  // mma wants e2m1 in bits 5 to 2
    }
}
// endregion

// region: scales
// One register serves 32 rows, and holds four scales of each: lane 4g + t takes row 8t + g. The selectors then pick
// 16 of the rows for A, or 8 for B. In a tile, rows that are 32 apart are neighbours, so one load gets them all.
template <int ROWS> struct alignas(ROWS / 8) Scales {
    u32 of_32_rows[ROWS / 32];

    template <bool SCALED> __device__ void load(u32 tiles, int first_row, int tile) {
        u32 start = tiles + (first_row / 128 * SCALE_TILES + tile) * 512 + first_row % 128 / 32 * 4;
        if (SCALED) *this = *shared_pointer<Scales>(start + 16 * (lane_index() % 4 * 8 + lane_index() / 4));
        else for (u32& bytes : of_32_rows) bytes = 0x7f7f7f7f;  // 2^0, four times
    }

    template <int HEIGHT> __device__ ScaleOperand select(int row, int scale) const {
        return {of_32_rows[row / 32], u16(scale % 4), u16(row % 32 / HEIGHT)};
    }
};
// endregion

// region: multiply-stage
// A warp adds one stage to its accumulators, which start at (row, column) of the tile.
__device__ inline void multiply_stage(Accum& accum, u32 stage, int row, int column) {
    Scales<WARP_M> a_scales;
    Scales<WARP_N> b_scales;
#pragma unroll
    for (int byte = 0; byte < ROW_BYTES; byte += 32) {
        int scale = byte / 32 * Kind::SCALES;  // how many of each row's scales are used up
        if (scale % 4 == 0) {
            a_scales.load<A_SCALED>(stage + A_SCALES_OFFSET, row, scale / 4);
            b_scales.load<B_SCALED>(stage + B_SCALES_OFFSET, column, scale / 4);
        }
        u32 a[MMA_M][4], b[4];
#pragma unroll
        for (int m = 0; m < WARP_M; m += 16) load_fragment<A, TileA, true>(a[m / 16], stage, row + m, byte);
#pragma unroll
        for (int n = 0; n < WARP_N; n += 8) {
            if (n % 16 == 0) load_fragment<B, TileB, false>(b, stage + B_OFFSET, column + n, byte);
#pragma unroll
            for (int m = 0; m < WARP_M; m += 16)
                instructions::mma<Kind, A, B>(&accum[m / 16][n / 2], a[m / 16], &b[n % 16 / 4],
                                              a_scales.select<16>(m, scale), b_scales.select<8>(n, scale));
        }
    }
}
// endregion
