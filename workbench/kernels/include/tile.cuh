// An operand's tile in shared memory. Its type gives the addresses, the descriptor and the TMA boxes,
// so that whoever writes the tile and whoever reads it cannot disagree. `SharedTile` in Python is its twin.
#pragma once
#include "descriptor.cuh"
#include "shared.cuh"
#include "tma.cuh"
#include "types.cuh"

namespace wb {

// ROWS (of M or N) by DEPTH (of K) elements of T. The axis that is contiguous in global memory is the inner one.
// It is cut into panels of PANEL_WIDTH bytes, which lie one after another; for wgmma a panel is as wide as
// the swizzle, or 16 bytes without one.
template <class T, int ROWS, int DEPTH, Major MAJOR_, int SWIZZLE, int PANEL_WIDTH = (SWIZZLE ? SWIZZLE : 16)>
struct SharedTile {
    static constexpr Major MAJOR = MAJOR_;
    static constexpr bool K_MAJOR = MAJOR == Major::K;
    static constexpr int INNER = K_MAJOR ? DEPTH : ROWS, OUTER = K_MAJOR ? ROWS : DEPTH;
    static constexpr int PANEL = PANEL_WIDTH / sizeof(T), PANEL_BYTES = OUTER * PANEL_WIDTH;
    static constexpr int BYTES = ROWS * DEPTH * sizeof(T);
    static_assert(INNER % PANEL == 0 && OUTER % 8 == 0, "a tile is made of whole panels, and they of 8-row groups");

    // region: tile-address
    // Bytes from the tile's start to element (row, k), before the swizzle.
    __device__ static constexpr u32 offset(u32 row, u32 k) {
        u32 inner = K_MAJOR ? k : row, outer = K_MAJOR ? row : k;
        return inner / PANEL * PANEL_BYTES + outer * PANEL_WIDTH + inner % PANEL * sizeof(T);
    }

    // Where the element really is, in a tile that starts on a multiple of 1,024 bytes.
    __device__ static constexpr u32 address(u32 tile, u32 row, u32 k) {
        return tile + swizzle<SWIZZLE>(offset(row, k));
    }
    // endregion

    // region: tile-descriptor
    // wgmma needs two distances: to the next group of 8 along the outer axis, and to the next panel.
    __device__ static constexpr u64 descriptor(u32 start) {
        constexpr u32 GROUP_BYTES = 8 * PANEL_WIDTH;
        if (K_MAJOR && SWIZZLE) return make_descriptor(start, 16, GROUP_BYTES, SWIZZLE);  // never leaves its panel
        if (K_MAJOR || SWIZZLE) return make_descriptor(start, PANEL_BYTES, GROUP_BYTES, SWIZZLE);
        return make_descriptor(start, GROUP_BYTES, PANEL_BYTES, 0);
    }
    // endregion

    // region: tile-load
    // Fetch the tile at (row, k) of the matrix, a box for each panel. If SHARERS blocks need the same tile, each
    // fetches its own `share` of the outer axis and multicasts it to the blocks in `mask`. `map` is a TensorMap or a Layer.
    template <int SHARERS = 1, class Map>
    __device__ static void load(u32 tile, const Map& map, int row, int k, u32 barrier, int share = 0, u16 mask = 0) {
        int skipped = share * (OUTER / SHARERS);
        int inner = K_MAJOR ? k : row, outer = (K_MAJOR ? row : k) + skipped;
#pragma unroll
        for (int panel = 0; panel < INNER / PANEL; ++panel) {
            u32 to = tile + panel * PANEL_BYTES + skipped * PANEL_WIDTH;
            if constexpr (SHARERS == 1) tma_load(to, map, inner + panel * PANEL, outer, barrier);
            else tma_multicast(to, map, inner + panel * PANEL, outer, barrier, mask);
        }
    }
    // endregion

    // Ask L2 for the boxes that `load` will fetch.
    template <int SHARERS = 1, class Map>
    __device__ static void prefetch(const Map& map, int row, int k, int share = 0) {
        int inner = K_MAJOR ? k : row, outer = (K_MAJOR ? row : k) + share * (OUTER / SHARERS);
#pragma unroll
        for (int panel = 0; panel < INNER / PANEL; ++panel) tma_prefetch(map, inner + panel * PANEL, outer);
    }

    // region: tile-fragment
    // Load the 16x16 piece at (row, k) as mma.sync wants its A: rows 0-7 and 8-15 of the first 8 k, then of the rest.
    // AS_B gives the B of two instructions instead, each in neighbouring registers: all k of rows 0-7, then of 8-15.
    template <bool AS_B = false> __device__ static void load_fragment(u32 (&fragment)[4], u32 tile, int row, int k) {
        int matrix = lane_index() / 8, line = lane_index() % 8;
        row += (AS_B ? matrix / 2 : matrix % 2) * 8 + (K_MAJOR ? line : 0);
        k += (AS_B ? matrix % 2 : matrix / 2) * 8 + (K_MAJOR ? 0 : line);
        ldmatrix_x4<!K_MAJOR>(fragment, address(tile, row, k));
    }
    // endregion
};

}  // namespace wb
