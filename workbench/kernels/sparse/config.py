"""`SparseConfig`: one way to build the sparse product. The kernels' constants and the lesson's figures come from it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.kernels.build import Constants, ceil_div, round_up
from workbench.kernels.configs import STAGE_COUNTS, Config, ConfigError, check_shared, crossed
from workbench.kernels.schedule import Schedule
from workbench.kernels.stores import STAGING_CHUNK_BYTES
from workbench.kernels.tiles import SharedTile
from workbench.runtime import H100

_AXES = ("the rows of w", "the rows of x", "K")
_SIDES = {
    "wgmma": ((64, 128, 256), (8, *range(16, 257, 16)), (64, 128, 256)),
    "mma": ((32, 64, 128), (8, 16, 32, 64, 128), (64,)),
}
_USEFUL_STAGES = {"wgmma": 8, "mma": 3}
_MAX_ACCUMULATORS = 208


@dataclass(frozen=True)
class SparseConfig(Config):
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
        self.check_shared(H100.shared_per_block, "any card")

    def _check_options(self) -> None:
        (rows, columns, _), sharing = self.tile, self.cluster != (1, 1)
        if self.form == "mma" and (sharing or self.split_k > 1 or self.max_blocks):
            raise ConfigError("`cluster`, `split_k` and `max_blocks` belong to the form 'wgmma', not to 'mma'.")
        if self.split_k > 1 and (sharing or self.max_blocks):
            raise ConfigError("With `split_k` a cluster makes one tile, so it takes no `cluster` or `max_blocks`.")
        if columns % (8 * self.cluster[0]):
            raise ConfigError(f"2 blocks cannot share {columns} rows of x: each must load whole groups of 8.")
        if self.max_blocks and self.max_blocks < self.cluster_size:
            raise ConfigError(f"`max_blocks` must allow one cluster of {self.cluster_size}, not {self.max_blocks}.")
        if self.accumulators > _MAX_ACCUMULATORS:
            raise ConfigError(
                f"A {rows}x{columns} tile needs {self.accumulators} accumulator registers a thread, "
                f"but there is room for {_MAX_ACCUMULATORS}."
            )

    def check_shared(self, limit: int, card: str) -> None:
        """Refuse to run on a card whose blocks have at most `limit` bytes of shared memory."""
        check_shared(self.stage_count, crossed(self.tile), self.shared_bytes, limit, card)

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
    def workers(self) -> int:
        """The warps that multiply; with wgmma, the warpgroups."""
        return self.tile[0] * self.tile[1] // math.prod(self.part)

    @property
    def threads(self) -> int:
        return 128 * (self.workers + 1) if self.form == "wgmma" else 32 * self.workers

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
    def stage_parts(self) -> dict[str, int]:
        """The bytes of each part of a stage, in the order of their addresses. A code has 4 bits for 4 elements."""
        values, x = self.shared_tiles()
        return {"values": values.bytes, "x": x.bytes, "metadata": values.bytes // 8 * (self.form == "wgmma")}

    @property
    def stage_bytes(self) -> int:
        """Each stage starts where the swizzle's pattern does."""
        return round_up(sum(self.stage_parts.values()), 1024)

    @property
    def _staging_bytes(self) -> int:
        """One chunk for each consumer warp."""
        return 4 * self.workers * STAGING_CHUNK_BYTES * (self.form == "wgmma" and self.split_k == 1)

    @property
    def stage_count(self) -> int:
        fitting = (H100.shared_per_block - self._staging_bytes) // (self.stage_bytes + 16)
        return self.stages or max(min(fitting, _USEFUL_STAGES[self.form]), 2)

    @property
    def shared_parts(self) -> dict[str, int]:
        """The bytes of each part of shared memory. With `split_k`, a tile of sums takes the stages' place at last."""
        sums = 4 * self.tile[1] * (self.tile[0] + 4) * (self.split_k > 1)
        return {
            "stages": max(self.stage_count * self.stage_bytes, sums),
            "staging": self._staging_bytes,
            "barriers": 16 * self.stage_count * (self.form == "wgmma"),
        }

    @property
    def shared_bytes(self) -> int:
        return sum(self.shared_parts.values())

    @property
    def chunk_rows(self) -> int:
        """The rows of the result in one TMA store."""
        return math.gcd(self.tile[1], 64)

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from the types and the flags of one problem."""
        element, parts, stage = "In" if self.form == "wgmma" else "u8", self.shared_parts, self.stage_parts
        constants: dict[str, int | str] = {
            **{name: tile.c_type(element) for name, tile in zip(("TileA", "TileB"), self.shared_tiles(), strict=True)},
            **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
            "THREADS": self.threads,
            "STAGES": self.stage_count,
            "STAGE_BYTES": self.stage_bytes,
            "B_OFFSET": stage["values"],
        }
        if self.form == "mma":
            return constants | {"WARP_M": self.part[0], "WARP_N": self.part[1]}
        return constants | {
            "METADATA_OFFSET": stage["values"] + stage["x"],
            "CONSUMERS": self.workers,
            "SLABS": self.part[0] // 64,
            "CLUSTER_M": self.cluster[0],
            "CLUSTER_N": self.cluster[1],
            "CHUNK_ROWS": self.chunk_rows,
            "STAGING_OFFSET": parts["stages"],
            "BARRIERS_OFFSET": parts["stages"] + parts["staging"],
        }

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        """The tiles of the transposed result, for `x` of M x K and `w` of N x K, and their order."""
        tiles = ceil_div(n, self.tile[0] * self.cluster[0]), ceil_div(m, self.tile[1] * self.cluster[1])
        return Schedule(*tiles, ceil_div(k, self.tile[2]), self.band, self.split_k)
