// How both wgmma forms of the GEMM multiply one stage. From config.cuh:
//   In, TILE_N, TILE_K  the operands' type, a tile's columns, and a stage's K
//   MMA_M               how many wgmmas, of 64 rows each, cover a warpgroup's rows
#pragma once
#include "operands.cuh"
#include "wgmma.cuh"

using Accum = float[MMA_M][TILE_N / 2];

// region: multiply-stage
// A warpgroup starts the wgmmas of one stage, for its rows from `first_row`, as one group.
__device__ inline void multiply_stage(Accum& accum, u32 stage, int first_row, bool accumulate) {
    auto [a, b] = StageTiles(stage, first_row);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            // The first wgmma of a tile overwrites the accumulators, so nobody has to clear them.
            wgmma<In, TileA::MAJOR, TileB::MAJOR>(accum[mma_m], a.at(TileA::offset(64 * mma_m, k)),
                                                  b.at(TileB::offset(0, k)), accumulate || k > 0);
        }
    }
    wgmma_commit();
}
// endregion
