// Tiles that hang over an operand's last row. TMA would fill the missing rows with zeros, but it takes several times as
// long over such a row as over a real one. Their results are never stored, so here nobody loads them at all.
#pragma once
#include "tile.cuh"

namespace wb {

// A block's part in loading a tile that SHARERS blocks need. The rows of a K-major operand are cut into boxes, and the
// last has a map of its own, whose box has only the rows that are left. `SharedTile.last_map` in Python makes it.
// With STACKED the maps have a third axis, along which the operand is `layer`.
template <class Tile, int SHARERS, bool STACKED = false> struct Share {
    static constexpr int BOX_ROWS = Tile::OUTER / SHARERS, ROW_BYTES = Tile::BYTES / Tile::OUTER;
    const TensorMap &whole_map, &last_map;
    int rows, row, share;  // the operand's rows, where the tile starts, and which of its boxes is this block's
    int layer = 0;

    // The last box has a multiple of 4 rows, since split-K's partial sums are stored in fours.
    __device__ int last_row() const { return rows - 1 - (rows - 1 - u32(row) % BOX_ROWS) % BOX_ROWS; }
    __device__ int last_rows() const { return ceil_div(rows - last_row(), 4) * 4; }

    // What lands in the stage, from all the sharers.
    __device__ u32 bytes() const {
        if (!Tile::K_MAJOR) return Tile::BYTES;
        int whole = min(max(last_row() - row, 0) / BOX_ROWS, SHARERS);
        return (whole * BOX_ROWS + (SHARERS - whole) * last_rows()) * ROW_BYTES;
    }

    // A share that lies wholly outside takes the last box again. If it sent nothing, the other blocks would not wait
    // for it, and could release a stage twice in one phase of its barrier.
    __device__ bool is_last() const { return Tile::K_MAJOR && row + share * BOX_ROWS >= last_row(); }
    __device__ int from() const { return is_last() ? last_row() - share * BOX_ROWS : row; }
    __device__ decltype(auto) map() const {
        const TensorMap& map = is_last() ? last_map : whole_map;
        if constexpr (STACKED) return Layer{map, layer};
        else return map;
    }

    __device__ void load(u32 tile, int k, u32 barrier, u16 mask) const {
        Tile::template load<SHARERS>(tile, map(), from(), k, barrier, share, mask);
    }
    __device__ void prefetch(int k) const { Tile::template prefetch<SHARERS>(map(), from(), k, share); }
};

}  // namespace wb
