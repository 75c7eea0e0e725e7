"""`SparseConfig`: one way to build the sparse product. The kernels' constants and the lesson's figures come from it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.kernels.build import Constants, ceil_div
from workbench.kernels.common.configs import STAGE_COUNTS, Config, ConfigError, check_accumulators, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined, reduce_bytes, tile_constants
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.tiles import SharedTile

_AXES = ("the rows of w", "the rows of x", "K")
_SIDES = {
    "wgmma": ((64, 128, 256), (8, *range(16, 257, 16)), (64, 128, 256)),
    "mma": ((32, 64, 128), (8, 16, 32, 64, 128), (64,)),
}
_USEFUL_STAGES = {"wgmma": 8, "mma": 3}
_MAX_ACCUMULATORS = 208


@dataclass(frozen=True)
class SparseConfig(Config, Pipelined):
    """How the product with a 2:4 sparse `w` is cut up. It refuses what cannot work, in one sentence."""

    form: Literal["wgmma", "mma"] = "wgmma"
    """TMA and sparse wgmma on Hopper, or cp.async and mma.sp on any card. Block-scaled formats need "mma"."""
    tile: tuple[int, int, int] = (128, 128, 64)
    """A block's rows of `w`, its rows of `x`, and one stage's K. That counts 16 bits: two FP8 or four FP4 values."""
    stages: int | None = None
    """By default as many as fit, up to 8 with wgmma and 3 with mma."""
    cluster: tuple[int, int] = (1, 1)
    """Blocks along the rows of `w`, which share their tile of `x` by multicast, and blocks along the rows of `x`."""
    split_k: int = 1
    """This many blocks of a cluster each take a part of K, and add their sums in a fixed order."""
    band: int = 8
    """Tiles are taken down the columns of a band of this many rows of tiles (of clusters, if there are any)."""
    max_blocks: int | None = None
    """A limit on wgmma's persistent grid, so that a small problem has several tiles for each block."""

    def __post_init__(self) -> None:
        self._settle(form=tuple(_SIDES), stages=STAGE_COUNTS, split_k=range(1, 9))
        self._settle(band=range(1, 1025), max_blocks=range(1, 1025))
        self._settle_sides("tile", _AXES, _SIDES[self.form])
        self._settle_sides("cluster", _AXES[:2], [(1, 2)] * 2)
        self._check_options()
        self.pipeline.check(crossed(self.tile))

    def _check_options(self) -> None:
        columns, sharing = self.tile[1], self.cluster != (1, 1)
        if self.form == "mma" and (sharing or self.split_k > 1 or self.max_blocks):
            raise ConfigError("`cluster`, `split_k` and `max_blocks` belong to the form 'wgmma', not to 'mma'.")
        if self.split_k > 1 and (sharing or self.max_blocks):
            raise ConfigError("With `split_k` a cluster makes one tile, so it takes no `cluster` or `max_blocks`.")
        if columns % (8 * self.cluster[0]):
            raise ConfigError(f"2 blocks cannot share {columns} rows of x: each must load whole groups of 8.")
        if self.max_blocks and self.max_blocks < self.cluster_size:
            raise ConfigError(f"`max_blocks` must allow one cluster of {self.cluster_size}, not {self.max_blocks}.")
        check_accumulators(self.tile, self.accumulators, _MAX_ACCUMULATORS)

    def __str__(self) -> str:
        options = self._options("form", "tile", "stages")
        return ", ".join([self.form, crossed(self.tile), f"{self.stage_count} stages", *options])

    @property
    def arch(self) -> str | None:
        """The target that the kernel needs for bf16 and f16, as `wb.to_device` takes it."""
        return "sm_90a" if self.form == "wgmma" else None

    @property
    def source(self) -> Path:
        return Path(__file__).with_name(f"{self.form}.cu")

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1] * self.split_k

    @property
    def part(self) -> tuple[int, int]:
        """The rows of `w` and of `x` that one warp multiplies; with wgmma, one warpgroup."""
        rows, columns, _ = self.tile
        if self.form == "wgmma":
            return max(rows // 2, 64), columns
        return (rows // 2, columns // 2) if columns >= 32 else (max(rows // 4, 16), columns)

    @property
    def accumulators(self) -> int:
        return math.prod(self.part) // (128 if self.form == "wgmma" else 32)

    def shared_tiles(self) -> tuple[SharedTile, SharedTile]:
        """The tiles of the stored values and of `x`. Those of the form "mma" count bytes."""
        rows, columns, depth = self.tile
        if self.form == "mma":
            return SharedTile(rows, 64, "K", 64, 64, itemsize=1), SharedTile(columns, 128, "K", 128, 128, itemsize=1)
        values = SharedTile.for_wgmma(rows, depth // 2, "K", 128, self.cluster[1])
        return values, SharedTile.for_wgmma(columns, depth, "K", 128, self.cluster[0])

    @property
    def pipeline(self) -> Pipeline:
        """Only wgmma's metadata goes through shared memory. A code has 4 bits for 4 elements."""
        (values, x), wgmma, split = self.shared_tiles(), self.form == "wgmma", self.split_k > 1
        pipeline = Pipeline(
            self.stages or 2,
            {"values": values.bytes, "x": x.bytes, "metadata": values.bytes // 8 * wgmma},
            warps=self.tile[0] * self.tile[1] // (32 * self.accumulators),
            registers=(24, 240) if wgmma else None,
            staging=(1, 1) if wgmma and not split else (0, 0),
            barriers_a_stage=2 * wgmma,
            reduce_bytes=reduce_bytes(self.tile[1], self.tile[0]) * split,
        )
        return pipeline if self.stages else pipeline.deepest(_USEFUL_STAGES[self.form])

    @property
    def stage_count(self) -> int:
        return self.pipeline.stages

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from the types and the flags of one problem."""
        element = "In" if self.form == "wgmma" else "u8"
        constants: Constants = {
            **{name: tile.c_type(element) for name, tile in zip(("TileA", "TileB"), self.shared_tiles(), strict=True)},
            **tile_constants(self.tile, self.cluster),
            **self.pipeline.constants("B_OFFSET", "METADATA_OFFSET"),
        }
        if self.form == "mma":
            return {**constants, "WARP_M": self.part[0], "WARP_N": self.part[1]}
        return {**constants, "MMA_M": self.part[0] // 64}

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        """The tiles of the transposed result, for `x` of M x K and `w` of N x K, and their order."""
        tiles = ceil_div(n, self.tile[0] * self.cluster[0]), ceil_div(m, self.tile[1] * self.cluster[1])
        return Schedule(*tiles, ceil_div(k, self.tile[2]), self.band, self.split_k)
