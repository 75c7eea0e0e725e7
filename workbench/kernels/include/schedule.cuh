// Which tile of the result comes when. `Schedule` in Python fills the struct, and draws the same order.
#pragma once
#include "types.cuh"

namespace wb {

// A GPU has no integer division, so the host turns each divisor into a multiplication and a shift.
struct Divisor {
    u32 value, multiplier, shift;

    // Exact for x below 2^31. Leaves the remainder in x.
    __device__ u32 take_from(u32& x) const {
        u32 quotient = u64(x) * multiplier >> shift;
        x -= quotient * value;
        return quotient;
    }
};

// One piece of work: a tile, and the steps of K that go into it. Without split-K that is all of them.
struct Work {
    int m, n, split, first_step, steps;
    int product;  // which of a batch of products the tile belongs to
};

// region: schedule
// Tiles are numbered down each column of a band of rows, and band after band. Blocks that run together then
// cover a near square, and find each other's operands in L2. A band of one row is the plain order.
struct Schedule {
    Divisor tiles, product_tiles, band_tiles, band_rows, last_band_rows;
    int columns, last_band, count, steps, steps_per_split;

    __device__ Work at(u32 index) const {
        int split = tiles.take_from(index);
        int product = product_tiles.take_from(index);
        int band = band_tiles.take_from(index);
        int column = band == last_band ? last_band_rows.take_from(index) : band_rows.take_from(index);
        int row = band * band_rows.value + index;
        if (band % 2 && band_rows.value > 1) column = columns - 1 - column;  // go back, while B is still in L2
        int first_step = split * steps_per_split;
        return {row, column, split, first_step, min(steps_per_split, steps - first_step), product};
    }
};
// endregion

}  // namespace wb
