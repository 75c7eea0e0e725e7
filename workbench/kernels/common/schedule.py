"""Which tile of a result comes when: the twin of `Schedule` in `include/schedule.cuh`."""

from dataclasses import dataclass

import numpy as np

from workbench.kernels.build import ceil_div

_DIVISORS = [(name, np.uint32, 3) for name in ("tiles", "product_tiles", "band_tiles", "band_rows", "last_band_rows")]
_COUNTS = [(name, np.int32) for name in ("columns", "last_band", "count", "steps", "steps_per_split")]
_STRUCT = np.dtype([*_DIVISORS, *_COUNTS])


def divisor(value: int) -> tuple[int, int, int]:
    """The value, a multiplier and a shift, such that `x // value == x * multiplier >> shift` for x below 2^31."""
    shift = 31 + (value - 1).bit_length()
    return value, ceil_div(1 << shift, value), shift


@dataclass(frozen=True)
class Schedule:
    """`rows` x `columns` tiles, each of `steps` steps of K, in bands of `band` rows. In a cluster a tile is the
    cluster's. K is cut into at most `split_k` parts, none of them empty. A `batch` of such products are taken one
    after another."""

    rows: int
    columns: int
    steps: int
    band: int = 1
    split_k: int = 1
    batch: int = 1

    @property
    def steps_per_split(self) -> int:
        return ceil_div(self.steps, self.split_k)

    @property
    def splits(self) -> int:
        return ceil_div(self.steps, self.steps_per_split) if self.steps else 0

    @property
    def count(self) -> int:
        """The pieces of work."""
        return self.batch * self.rows * self.columns * self.splits

    def order(self) -> np.ndarray:
        """The number of each tile of the first product, as a `rows` x `columns` array."""
        band_rows = min(self.band, self.rows)
        row, column = np.indices((self.rows, self.columns))
        band = row // band_rows
        height = np.minimum(band_rows, self.rows - band * band_rows)
        column = np.where((band % 2 == 1) & (band_rows > 1), self.columns - 1 - column, column)
        return band * band_rows * self.columns + column * height + row % band_rows

    def argument(self) -> np.void:
        """The struct that the kernel takes."""
        if self.count >= 1 << 30:
            raise ValueError(f"A launch has fewer than 2^30 pieces of work, not {self.count:,}: use a larger tile.")
        band_rows = min(self.band, self.rows)
        last_band = (self.rows - 1) // band_rows
        tiles = self.rows * self.columns
        divisors = self.batch * tiles, tiles, band_rows * self.columns, band_rows, self.rows - last_band * band_rows
        fields = (*map(divisor, divisors), self.columns, last_band, self.count, self.steps, self.steps_per_split)
        return np.array([fields], _STRUCT)[0]
