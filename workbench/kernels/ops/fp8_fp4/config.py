"""`Fp8Config` and `Fp4Config`: ways to build the two kernels. Each checks itself and yields its kernel's constants."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from workbench.kernels.build import Constants, ceil_div, round_up
from workbench.kernels.common.configs import POSITIVE, STAGE_COUNTS, Config, ConfigError, check_accumulators, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined, tile_constants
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
    _SIDES: ClassVar[tuple[tuple[int, ...] | range, ...]]

    def __post_init__(self) -> None:
        self._settle_sides("tile", "MNK", self._SIDES)
        self._settle(stages=STAGE_COUNTS, split_k=range(1, MAX_SPLIT + 1), band=POSITIVE)

    def _check_grid(self, cluster_size: int, max_blocks: int | None) -> None:
        self._settle(max_blocks=POSITIVE[cluster_size - 1 :])
        if self.split_k > 1 and (cluster_size > 1 or max_blocks):
            raise ConfigError(
                "With `split_k` a cluster is the parts of one tile: leave out `cluster` and `max_blocks`."
            )

    def __str__(self) -> str:
        return ", ".join([crossed(self.tile), f"{self.stages} stages", *self._options("tile", "stages")])

    @property
    def accumulators(self) -> int:
        """The registers that hold one thread's part of the result."""
        raise NotImplementedError

    def _with_sums(self, pipeline: Pipeline) -> Pipeline:
        """With room in the rings for the partial sums that `ClusterSum` sends to a block."""
        if self.split_k == 1:
            return pipeline
        pipeline = replace(pipeline, staging=(pipeline.staging[0], min(pipeline.staging[1], 1)))
        sums = ceil_div(pipeline.warps, self.split_k) * (self.split_k - 1) * 32 * 4 * self.accumulators
        beside = pipeline.shared_parts["staging"] - pipeline.weights_bytes
        return replace(pipeline, reduce_bytes=round_up(sums, 1024) + beside)


def _fours(stages: int) -> int:
    """The length of a second ring, whose stages last four steps, that reaches as far ahead as one of `stages`."""
    return max(stages // 4, 1) + 1


def _fits_twice(pipeline: Pipeline) -> bool:
    return 2 * (pipeline.shared_bytes + 1024) <= H100.shared_per_sm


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

    source = Path(__file__).with_name("fp8.cu")
    # No tile of these widths touches more than two of w's blocks of 128 rows.
    _SIDES = ((16, 32, 48, 64, 128, 192, 256), (16, 32, 48, 64, 96, 128, 160, 256), (128,))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(cluster=((1, 1), (2, 1), (1, 2), (2, 2)), promote_every=range(128, 1 << 31, 128))
        self._check_grid(self.cluster_size, self.max_blocks)
        if self.promote_every > 128 and (self.tile[0] == 256 or self.tile[1] == 256):
            raise ConfigError(
                "The pieces of a tile with a side of 256 share one scratch, so each is promoted every 128 of K."
            )
        check_accumulators(self.tile, self.accumulators, 64 if self.consumers == 3 else 128)
        self.pipeline.check(crossed(self.tile))

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def consumers(self) -> int:
        """The warpgroups that run wgmma."""
        return 2 if self.tile[0] == 256 else ceil_div(self.tile[0], 64)

    @property
    def accumulators(self) -> int:
        return max(self.tile[0], 64) * self.tile[1] // (128 * self.consumers)

    @property
    def blocks_per_sm(self) -> int:
        """Two, if both their shared memory and their registers fit."""
        return 1 + (self.consumers == 1 and self.accumulators <= 32 and _fits_twice(self.pipeline_for(True)))

    @property
    def shared_tiles(self) -> tuple[SharedTile, SharedTile]:
        """Those of x and of w."""
        sides = zip(self.tile, self.cluster[::-1], strict=False)
        x, w = (SharedTile.for_wgmma(rows, 128, "K", 128, sharers, itemsize=1) for rows, sharers in sides)
        return x, w

    @property
    def pipeline(self) -> Pipeline:
        return self.pipeline_for(column_scales=False)

    @property
    def _scale_stages(self) -> int:
        return _fours(self.stages)

    def pipeline_for(self, column_scales: bool) -> Pipeline:
        """If each row of w has scales of its own, they have a ring of their own too, of four steps a stage.

        A wgmma reads 64 rows even of a shorter tile of x, so a stage has at least as many.
        """
        tile_m, tile_n, tile_k = self.tile
        pipeline = Pipeline(
            self.stages,
            {"x": tile_m * tile_k, "w": max(tile_n, 64 - tile_m) * tile_k},
            warps=4 * self.consumers,
            registers=(32, 160) if self.consumers == 3 else (40, 232) if column_scales else (24, 240),
            staging=(1, 4 if self.consumers > 1 else ceil_div(tile_n, 64)),
            other_barriers=2 + 2 * self._scale_stages,
            scales_bytes=column_scales * self._scale_stages * 4 * 4 * (tile_n + 8),
        )
        return self._with_sums(pipeline)

    def with_room_for_column_scales(self) -> "Fp8Config":
        """With a stage less, if those would not fit, or would take a buffer from the store."""
        pipeline = self.pipeline_for(column_scales=True)
        fits = pipeline.shared_bytes <= pipeline.limit and pipeline.staging_buffers == self.pipeline.staging_buffers
        return self if fits else self.but(stages=self.stages - 1)

    def constants(self, column_scales: bool) -> Constants:
        """What the kernel reads from `config.cuh`, apart from what the arrays decide."""
        pipeline, (x, w) = self.pipeline_for(column_scales), self.shared_tiles
        return {
            "TileA": x.c_type("In"),
            "TileB": w.c_type("In"),
            **tile_constants(self.tile, self.cluster),
            "SCALES_OFFSET": 0,
            **pipeline.constants("B_OFFSET"),
            "SCALE_STAGES": self._scale_stages,
            "BLOCKS_PER_SM": self.blocks_per_sm,
            "PIECE": 128 if self.tile[1] == 256 else self.tile[1],
            "MMA_M": 2 * self.accumulators // self.tile[1],
            "PROMOTE_STEPS": self.promote_every // 128,
        }

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        """The tiles of an M x N x K product, and their order. A short K may have fewer parts than `split_k`."""
        rows, columns, steps = map(ceil_div, (ceil_div(m, self.cluster[0]), ceil_div(n, self.cluster[1]), k), self.tile)
        return Schedule(rows, columns, steps, self.band, self.split_k)


@dataclass(frozen=True)
class _InRuns(Schedule):
    """Each part of a split begins with a run of weights, which is four steps."""

    @property
    def steps_per_split(self) -> int:
        return round_up(super().steps_per_split, 4)


@dataclass(frozen=True)
class Fp4Config(_Config):
    """How bf16 by 4-bit weights is cut up and pipelined. It refuses what cannot work, in one sentence."""

    tile: tuple[int, int, int] = (16, 128, 256)
    consumers: int = 2
    """The warpgroups that decode and multiply. They share the tile's rows of w, in multiples of 64."""
    cluster: tuple[int, int] = (1, 1)
    """Blocks along M and along N. Two along N share their loads of x by multicast."""
    max_blocks: int | None = None
    """A limit on the grid, so that a small problem has several tiles for each block."""

    source = Path(__file__).with_name("fp4.cu")
    _SIDES = (range(8, 257, 8), (64, 128, 192, 256, 320), (64, 128, 256))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(consumers=range(1, 6), cluster=((1, 1), (1, 2)))
        self._check_grid(self.cluster[1], self.max_blocks)
        if self.tile[1] % (64 * self.consumers):
            raise ConfigError(f"{self.consumers} consumers cannot share {self.tile[1]} rows of w in multiples of 64.")
        if self.tile[0] % (8 * self.cluster[1]):
            raise ConfigError(f"Two blocks cannot share {self.tile[0]} rows of x in multiples of 8.")
        most = {3: 96, 4: 48 if self.arranges else 64, 5: 16}.get(self.consumers, 128 if self.arranges else 176)
        check_accumulators(self.tile, self.accumulators, most)
        self.pipeline.check(crossed(self.tile))

    @property
    def accumulators(self) -> int:
        return self.tile[0] * self.tile[1] // (128 * self.consumers)

    @property
    def arranges(self) -> bool:
        """Whether x is rearranged to the order in which the weights are decoded quickest."""
        return self.tile[2] > 64

    @property
    def run(self) -> int:
        """The K of a stage of the weights' ring."""
        return self.tile[2] if self.arranges else 256

    @property
    def weight_stages(self) -> int:
        return self.stages if self.arranges else _fours(self.stages)

    @property
    def blocks_per_sm(self) -> int:
        """Two, if both their shared memory and their registers fit."""
        fits = self.tile[0] <= 24 and self.consumers <= 2
        return 1 + (fits and self.tile[1] == 64 * self.consumers and self.arranges and _fits_twice(self._rings))

    @property
    def shared_tiles(self) -> tuple[SharedTile, SharedTile, SharedTile]:
        """Those of x (in four panels, if it is rearranged), of the packed weights, and of their scales.

        TMA's box has at most 256 rows, so a stage may hold two of each of the last two.
        """
        tile_m, tile_n, tile_k = self.tile
        rows = tile_n // ceil_div(tile_n, 256)
        return (
            SharedTile.for_wgmma(tile_m, tile_k, "K", tile_k // 2 if self.arranges else 128, self.cluster[1]),
            SharedTile.for_wgmma(rows, self.run // 2, "K", 128, itemsize=1),
            SharedTile.for_wgmma(rows, 16, "K", 0, itemsize=1),
        )

    @property
    def _rings(self) -> Pipeline:
        """A third barrier a stage says that its x is rearranged. Few tokens' results need no staging."""
        x, w, scales = self.shared_tiles
        pipeline = Pipeline(
            self.stages,
            {"x": x.bytes},
            4 * self.consumers,
            staging=(0, ceil_div(self.accumulators, 32) * (self.tile[0] > 32)),
            barriers_a_stage=3,
            other_barriers=2 * self.weight_stages + 2,
            weights_bytes=self.weight_stages * (w.bytes + scales.bytes) * self.tile[1] // w.rows,
        )
        return self._with_sums(pipeline)

    @property
    def pipeline(self) -> Pipeline:
        """The consumers share the registers that the block starts with, less what the other four warps need."""
        warpgroups = self.consumers + 1
        first = 65536 // (self.blocks_per_sm * warpgroups * 128) // 8 * 8
        arranger = 40 if self.consumers > 3 else 56 if self.tile[0] > 32 else 48
        producer = arranger if self.arranges else 32
        return replace(self._rings, registers=(producer, (first * warpgroups - producer) // self.consumers // 8 * 8))

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from what the arrays decide."""
        x, w, scales = self.shared_tiles
        return {
            "TileA": x.c_type("bf16"),
            "TileB": w.c_type("u8"),
            "TileScales": scales.c_type("u8"),
            **tile_constants(self.tile, self.cluster),
            **self.pipeline.constants(),
            "B_OFFSET": 0,
            "ARRANGE": self.arranges,
            "RUN": self.run,
            "WEIGHT_STAGES": self.weight_stages,
            "BLOCKS_PER_SM": self.blocks_per_sm,
            "MMA_M": self.tile[1] // 64 // self.consumers,
        }

    def schedule(self, m: int, n: int, k: int) -> Schedule:
        """The tiles of an M x N x K product, and their order. A short K may have fewer parts than `split_k`."""
        rows, columns, steps = map(ceil_div, (m, ceil_div(n, self.cluster[1]), k), self.tile)
        return (Schedule if self.arranges else _InRuns)(rows, columns, steps, self.band, self.split_k)
