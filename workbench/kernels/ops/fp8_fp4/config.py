"""`Fp8Config` and `Fp4Config`: ways to build the two kernels. Each checks itself and yields its kernel's constants."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from workbench.kernels.build import Constants, ceil_div, round_up
from workbench.kernels.common.configs import POSITIVE, STAGE_COUNTS, Config, ConfigError, check_accumulators, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined, reduce_bytes, tile_constants
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.tiles import SharedTile
from workbench.runtime import H100

MAX_SPLIT = 8
"""The parts of a split are the blocks of a cluster, and a portable one has at most 8."""


@dataclass(frozen=True)
class _Config(Config, Pipelined):
    """What the two kernels' configurations share."""

    tile: tuple[int, int, int]
    """A block's rows (of x) and columns (rows of w) of the result, and how much of K one stage holds."""
    stages: int = 4
    split_k: int = 1
    """Cut K into this many parts, whose blocks form a cluster and add their sums in a fixed order."""
    band: int = 1
    """Tiles are taken down the columns of a band of this many rows of tiles."""

    arch: ClassVar[str] = "sm_90a"
    source: ClassVar[Path]
    _SIDES: ClassVar[tuple[tuple[int, ...], ...]]

    def __post_init__(self) -> None:
        self._settle_sides("tile", "MNK", self._SIDES)
        self._settle(stages=STAGE_COUNTS, split_k=range(1, MAX_SPLIT + 1), band=POSITIVE)

    def _check_room(self, pipeline: Pipeline) -> None:
        check_accumulators(self.tile, self.accumulators, 128)
        pipeline.check(crossed(self.tile))

    def __str__(self) -> str:
        return ", ".join([crossed(self.tile), f"{self.stages} stages", *self._options("tile", "stages")])

    @property
    def accumulators(self) -> int:
        """The registers that hold one thread's part of the result."""
        return self.tile[0] * self.tile[1] // (32 * self.pipeline.warps)

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        """The tiles of an M x N x K product, and their order. A short K may have fewer parts than `split_k`."""
        rows, columns, steps = map(ceil_div, (m, n, k), self.tile)
        return Schedule(rows, columns, steps, self.band, self.split_k)


@dataclass(frozen=True)
class Fp8Config(_Config):
    """How FP8 by FP8 is cut up and pipelined. It refuses what cannot work, in one sentence."""

    tile: tuple[int, int, int] = (128, 128, 128)
    cluster: tuple[int, int] = (1, 1)
    """Blocks along M and along N that share their loads by multicast."""
    promote_every: int = 128
    """How much of K the tensor cores sum by themselves. More loses accuracy, and block scales rule it out."""
    max_blocks: int | None = None
    """A limit on the grid, so that a small problem has several tiles for each block."""

    blocks_per_sm: ClassVar[int] = 1
    source = Path(__file__).with_name("fp8.cu")
    _SIDES = ((64, 128, 256), (16, 32, 64, 128, 256), (128,))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(cluster=((1, 1), (2, 1), (1, 2), (2, 2)), promote_every=range(128, 1 << 31, 128))
        self._settle(max_blocks=POSITIVE[self.cluster_size - 1 :])
        if self.split_k > 1 and (self.cluster_size > 1 or self.max_blocks):
            raise ConfigError(
                "With `split_k` a cluster is the parts of one tile: leave out `cluster` and `max_blocks`."
            )
        if self.promote_every > 128 and max(self.tile[:2]) > 128:
            raise ConfigError(
                "The pieces of a tile above 128x128 share one scratch, so each is promoted every 128 of K."
            )
        self._check_room(self.pipeline_for(column_scales=True))

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def consumers(self) -> int:
        """The warpgroups that run wgmma."""
        return min(self.tile[0] // 64, 2)

    @property
    def shared_tiles(self) -> tuple[SharedTile, SharedTile]:
        """Those of x and of w."""
        sides = zip(self.tile, self.cluster[::-1], strict=False)
        x, w = (SharedTile.for_wgmma(rows, 128, "K", 128, sharers, itemsize=1) for rows, sharers in sides)
        return x, w

    @property
    def pipeline(self) -> Pipeline:
        return self.pipeline_for(column_scales=False)

    def pipeline_for(self, column_scales: bool) -> Pipeline:
        """If each row of w has scales of its own, they come with each stage. TMA writes to multiples of 128 bytes."""
        tile_m, tile_n, tile_k = self.tile
        return Pipeline(
            self.stages,
            {"x": tile_m * tile_k, "w": tile_n * tile_k},
            warps=4 * self.consumers,
            registers=(24, 240),
            staging=(1, 4 if self.split_k == 1 else 1),
            scales_bytes=column_scales * self.stages * round_up(4 * tile_n, 128),
            reduce_bytes=reduce_bytes(tile_m, tile_n) * (self.split_k > 1),
        )

    def constants(self, column_scales: bool) -> Constants:
        """What the kernel reads from `config.cuh`, apart from what the arrays decide."""
        pipeline, (x, w) = self.pipeline_for(column_scales), self.shared_tiles
        return {
            "TileA": x.c_type("In"),
            "TileB": w.c_type("In"),
            **tile_constants(self.tile, self.cluster),
            "SCALES_OFFSET": 0,
            **pipeline.constants("B_OFFSET"),
            "SCALES_BYTES": pipeline.scales_bytes // self.stages,
            "PIECE": min(self.tile[1], 128),
            "MMA_M": self.tile[0] // 64 // self.consumers,
            "PROMOTE_STEPS": self.promote_every // 128,
        }

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        return super().schedule(ceil_div(m, self.cluster[0]), ceil_div(n, self.cluster[1]), k)


@dataclass(frozen=True)
class Fp4Config(_Config):
    """How bf16 by 4-bit weights is cut up and pipelined. It refuses what cannot work, in one sentence."""

    tile: tuple[int, int, int] = (16, 128, 256)
    consumers: int = 2
    """The warpgroups that decode and multiply. They share the tile's rows of w, in multiples of 64."""

    cluster: ClassVar[tuple[int, int]] = (1, 1)
    source = Path(__file__).with_name("fp4.cu")
    _SIDES = ((8, 16, 32, 48, 64, 96, 128), (64, 128, 256), (128, 256))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(consumers=(1, 2))
        if self.tile[1] % (64 * self.consumers):
            raise ConfigError(f"{self.consumers} consumers cannot share {self.tile[1]} rows of w in multiples of 64.")
        self._check_room(self.pipeline)

    @property
    def shared_tiles(self) -> tuple[SharedTile, SharedTile, SharedTile]:
        """Those of the packed weights, of x (in four panels), and of the scales, in the order of their addresses."""
        tile_m, tile_n, tile_k = self.tile
        return (
            SharedTile.for_wgmma(tile_n, tile_k // 2, "K", 128, itemsize=1),
            SharedTile.for_wgmma(tile_m, tile_k, "K", tile_k // 2),
            SharedTile.for_wgmma(tile_n, 16, "K", 0, itemsize=1),
        )

    @property
    def pipeline(self) -> Pipeline:
        """A third barrier a stage says that its x is rearranged. The result always leaves through shared memory."""
        parts = dict(zip(("w", "x", "scales"), (tile.bytes for tile in self.shared_tiles), strict=True))
        result = reduce_bytes(*self.tile[:2])
        return Pipeline(self.stages, parts, 4 * self.consumers, (56, 224), barriers_a_stage=3, reduce_bytes=result)

    @property
    def blocks_per_sm(self) -> int:
        """Two, if both their shared memory and their registers fit."""
        small = 2 * (self.shared_bytes + 1024) <= H100.shared_per_sm
        return 2 if small and self.consumers == 1 and self.accumulators <= 32 else 1

    @property
    def claimed_bytes(self) -> int:
        """What a launch asks for: so much that no further block fits an SM. Blocks of the next launch start wherever
        there is room, so with room to spare some SMs would get three and others one."""
        return max(self.shared_bytes, H100.shared_per_sm // (self.blocks_per_sm + 1))

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from what the arrays decide."""
        w, x, scales = self.shared_tiles
        return {
            "TileW": w.c_type("u8"),
            "TileScales": scales.c_type("u8"),
            "TileX": x.c_type("bf16"),
            **tile_constants(self.tile),
            **self.pipeline.constants("X_OFFSET", "SCALES_OFFSET"),
            "BLOCKS_PER_SM": self.blocks_per_sm,
            "MMA_M": self.tile[1] // 64 // self.consumers,
        }
