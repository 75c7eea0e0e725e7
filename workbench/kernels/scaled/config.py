"""`Fp8Config` and `Fp4Config`: ways to build the two kernels. Each checks itself and yields its kernel's constants."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from workbench.kernels.build import Constants, ceil_div, round_up
from workbench.kernels.configs import POSITIVE, STAGE_COUNTS, Config, ConfigError, check_shared, crossed
from workbench.kernels.schedule import Schedule
from workbench.kernels.stores import STAGING_CHUNK_BYTES
from workbench.kernels.tiles import SharedTile
from workbench.runtime import H100

MAX_SPLIT = 8
"""The parts of a split are the blocks of a cluster, and a portable one has at most 8."""


@dataclass(frozen=True)
class _Config(Config):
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

    def _check_room(self, accumulators: int, limit: int, shared_bytes: int) -> None:
        if accumulators > limit:
            raise ConfigError(
                f"A {self.tile[0]}x{self.tile[1]} tile needs {accumulators} accumulator registers a thread, "
                f"but there is room for {limit}."
            )
        check_shared(self.stages, crossed(self.tile), shared_bytes)

    def __str__(self) -> str:
        return ", ".join([crossed(self.tile), f"{self.stages} stages", *self._options("tile", "stages")])

    @property
    def sum_bytes(self) -> int:
        """The size of `ClusterSum` in cluster_sum.cuh, which takes the stages' place."""
        return 4 * self.tile[0] * (self.tile[1] + 4)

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
        self._check_room(self.slabs * self.tile[1] // 2, 128, sum(self.shared_parts(True).values()))

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def consumers(self) -> int:
        """The warpgroups that run wgmma."""
        return min(self.tile[0] // 64, 2)

    @property
    def slabs(self) -> int:
        """How many times 64 rows a consumer has."""
        return self.tile[0] // 64 // self.consumers

    @property
    def threads(self) -> int:
        return 128 * (1 + self.consumers)

    @property
    def shared_tiles(self) -> tuple[SharedTile, SharedTile]:
        """Those of x and of w."""
        sides = zip(self.tile, self.cluster[::-1], strict=False)
        x, w = (SharedTile.for_wgmma(rows, 128, "K", 128, sharers, itemsize=1) for rows, sharers in sides)
        return x, w

    @property
    def stage_bytes(self) -> int:
        return sum(tile.bytes for tile in self.shared_tiles)

    @property
    def scales_bytes(self) -> int:
        """The room for one stage's scales of the columns. TMA writes to multiples of 128."""
        return round_up(4 * self.tile[1], 128)

    def shared_parts(self, column_scales: bool) -> dict[str, int]:
        """The bytes of each part of shared memory, in the order of their addresses."""
        stages, scales = self.stages * self.stage_bytes, column_scales * self.stages * self.scales_bytes
        barriers, one_buffer_each = 16 * self.stages, 4 * self.consumers * STAGING_CHUNK_BYTES
        buffers = max(1, min((H100.shared_per_block - stages - scales - barriers) // one_buffer_each, 4))
        staging = buffers * one_buffer_each if self.split_k == 1 else max(self.sum_bytes - stages, one_buffer_each)
        return {"stages": stages, "staging": staging, "scales": scales, "barriers": barriers}

    def constants(self, column_scales: bool) -> Constants:
        """What the kernel reads from `config.cuh`, apart from what the arrays decide."""
        parts, (x, w) = self.shared_parts(column_scales), self.shared_tiles
        return {
            "TileA": x.c_type("In"),
            "TileB": w.c_type("In"),
            **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
            "PIECE": min(self.tile[1], 128),
            "THREADS": self.threads,
            "CONSUMERS": self.consumers,
            "SLABS": self.slabs,
            "CLUSTER_M": self.cluster[0],
            "CLUSTER_N": self.cluster[1],
            "PROMOTE_STEPS": self.promote_every // 128,
            "PRODUCER_REGISTERS": 24,
            "CONSUMER_REGISTERS": 240,
            "STAGES": self.stages,
            "STAGE_BYTES": self.stage_bytes,
            "B_OFFSET": x.bytes,
            "STAGING_BUFFERS": min(parts["staging"] // (4 * self.consumers * STAGING_CHUNK_BYTES), 4),
            "STAGING_OFFSET": parts["stages"],
            "SCALES_OFFSET": parts["stages"] + parts["staging"],
            "SCALES_BYTES": self.scales_bytes,
            "BARRIERS_OFFSET": sum(parts.values()) - parts["barriers"],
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
        self._check_room(self.accumulators, 128, self.shared_bytes)

    @property
    def threads(self) -> int:
        return 128 * (1 + self.consumers)

    @property
    def accumulators(self) -> int:
        """The registers that hold one thread's sums."""
        return self.tile[0] * self.tile[1] // (128 * self.consumers)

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
    def stage_bytes(self) -> int:
        return round_up(sum(tile.bytes for tile in self.shared_tiles), 1024)

    @property
    def shared_bytes(self) -> int:
        """The stages, or the sums that take their place if those are larger; then three barriers a stage."""
        return max(self.stages * self.stage_bytes, self.sum_bytes) + 24 * self.stages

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
            **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
            "THREADS": self.threads,
            "BLOCKS_PER_SM": self.blocks_per_sm,
            "CONSUMERS": self.consumers,
            "SLABS": self.tile[1] // 64 // self.consumers,
            "PRODUCER_REGISTERS": 56,
            "CONSUMER_REGISTERS": 224,
            "STAGES": self.stages,
            "STAGE_BYTES": self.stage_bytes,
            "X_OFFSET": w.bytes,
            "SCALES_OFFSET": w.bytes + x.bytes,
            "BARRIERS_OFFSET": self.shared_bytes - 24 * self.stages,
        }
