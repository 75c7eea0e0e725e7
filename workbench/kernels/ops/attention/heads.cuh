// Loads from arrays with the axes (batch, head, row, element). Each axis has its own bound, so the rows past the end
// of one head arrive as zeros, and never as the next head's.
#pragma once
#include "tile.cuh"

namespace wb {

// One matrix of such an array.
struct Head {
    int batch, head;
};

// `SharedTile::load` for the rows from `row` of one head: a box for each panel.
template <class Tile>
__device__ inline void load_rows(u32 tile, const TensorMap& map, Head from, int row, u32 barrier) {
#pragma unroll
    for (int panel = 0; panel < Tile::INNER / Tile::PANEL; ++panel)
        asm volatile("cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                     :: "r"(tile + panel * Tile::PANEL_BYTES), "l"(&map), "r"(panel * Tile::PANEL), "r"(row),
                        "r"(from.head), "r"(from.batch), "r"(barrier) : "memory");
}

}  // namespace wb
