"""`GemmConfig`: one way to build the GEMM. The kernel's constants and the lessons' pictures both come from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.kernels.build import Constants, ceil_div, round_up
from workbench.kernels.common.configs import (
    FLAG,
    POSITIVE,
    STAGE_COUNTS,
    Config,
    ConfigError,
    check_accumulators,
    crossed,
)
from workbench.kernels.common.pipelines import Pipeline, Pipelined, tile_constants
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.tiles import Major, SharedTile
from workbench.layout import SWIZZLE_WIDTHS

Form = Literal["cuda_cores", "mma", "mma_prefetch", "wgmma_simple", "wgmma"]

SOURCES = {
    "cuda_cores": "cp_async.cu",
    "mma": "cp_async.cu",
    "mma_prefetch": "mma_prefetch.cu",
    "wgmma_simple": "wgmma_simple.cu",
    "wgmma": "wgmma.cu",
}
_OPTIONS = {
    **dict.fromkeys(("persistent", "max_blocks"), ("wgmma", "mma_prefetch")),
    **dict.fromkeys(("cluster", "store", "pingpong", "keep_b", "reduce"), ("wgmma",)),
}
"""The options that only some forms have."""
OPERANDS: tuple[Literal["A", "B"], ...] = ("A", "B")

# Registers of a producer and of a consumer thread, and the most accumulators that leave a consumer enough for the rest,
# by the number of consumer warpgroups. An SM has 65,536; with one consumer, no thread needs to give any up.
_REGISTERS = {1: (248, 248, 208), 2: (24, 240, 208), 3: (24, 160, 96)}


@dataclass(frozen=True)
class GemmConfig(Config, Pipelined):
    """How the GEMM is cut up and pipelined. It refuses what cannot work, in one sentence.

    `form` is one of:

    - `"cuda_cores"`: cp.async stages and fused multiply-adds, on any card;
    - `"mma"`: the same stages, with ldmatrix and mma.sync, on any card;
    - `"mma_prefetch"`: the same, but fragments are loaded ahead, and a step has one barrier. It may be `persistent`;
    - `"wgmma_simple"`: TMA and wgmma, all from the same warps, on Hopper;
    - `"wgmma"`: TMA and wgmma with a producer warp, on Hopper. Only this form has the options from `cluster` on.
    """

    form: Form = "wgmma"
    tile: tuple[int, int, int] = (128, 128, 64)
    """A block's rows and columns of the result, and how much of K one stage holds."""
    stages: int = 3
    swizzle: int = 128
    """In bytes: 128, 64, 32, or 0 for none."""
    band: int = 1
    """Tiles are taken down the columns of a band of this many rows of tiles (of clusters, if there are any)."""
    split_k: int = 1
    """Cut K into this many parts, whose sums are added in a fixed order."""
    transposed: bool = False
    """Compute (B^T A^T)^T, so that the tile's columns, of which there may be as few as 8, run along M."""
    persistent: bool = False
    """Launch only as many blocks as the GPU holds, each of which makes tile after tile."""
    cluster: tuple[int, int] = (1, 1)
    """Blocks along M and along N that share their loads by multicast."""
    store: Literal["direct", "tma", "deferred"] = "direct"
    """From registers; through stmatrix and TMA; or the same, spread over the next tile's steps (for 16-bit results,
    as others take too many registers). If the result's alignment rules TMA out, the warps copy the rows instead."""
    pingpong: bool = False
    """Two consumers take turns on whole tiles, rather than cooperate on one."""
    max_blocks: int | None = None
    """A limit on a persistent grid, so that a small problem has several tiles for each block."""
    keep_b: bool = False
    """Each block stays in one column of tiles, and loads its B only once. For a K so short that `stages` is a multiple
    of its steps."""
    reduce: Literal["kernel", "cluster"] = "kernel"
    """Who adds the parts of `split_k`: a second kernel, or the blocks that made them, which then form a cluster."""

    def __post_init__(self) -> None:
        self._settle_sides("tile", "MNK", [POSITIVE] * 3)
        self._settle_sides("cluster", "MN", [POSITIVE] * 2)
        self._settle(form=tuple(SOURCES), swizzle=SWIZZLE_WIDTHS, store=("direct", "tma", "deferred"))
        self._settle(stages=range(1, STAGE_COUNTS.stop), band=POSITIVE, split_k=POSITIVE, max_blocks=POSITIVE)
        self._settle(transposed=FLAG, persistent=FLAG, pingpong=FLAG, keep_b=FLAG, reduce=("kernel", "cluster"))
        self._check_options()
        self._check_tile()
        self._check_room()

    def _check_options(self) -> None:
        for name, forms in _OPTIONS.items():
            if self.form not in forms and getattr(self, name) != getattr(GemmConfig, name):
                owners = " or ".join(map(repr, forms))
                raise ConfigError(f"`{name}` belongs to the form {owners}, not to {self.form!r}.")
        if self.form == "wgmma" and self.stages < 2:
            raise ConfigError("A producer warp needs at least 2 stages: a consumer holds one until it starts the next.")
        if self.form == "mma_prefetch" and (
            self.stages < 2 or {*self.tile[:2]} - {64, 128, 256} or self.tile[2] not in (32, 64, 128)
        ):
            raise ConfigError(
                "The form 'mma_prefetch' needs at least 2 stages, and a tile of 64, 128 or 256 along M and N, and of "
                "32, 64 or 128 along K."
            )
        if not self.persistent and (self.pingpong or self.keep_b or self.max_blocks):
            raise ConfigError(
                "`pingpong`, `keep_b` and `max_blocks` need `persistent=True`: a block must have several tiles."
            )
        if self.keep_b and (self.band > 1 or self.split_k > 1):
            raise ConfigError(
                "With `keep_b` a block goes down one column with all of K: leave out `band` and `split_k`."
            )
        if self.reduce == "cluster" and (self.split_k > 8 or self.cluster_size > 1 or self.persistent):
            raise ConfigError(
                "With `reduce='cluster'` up to 8 blocks make one tile and then end: `split_k` is at most 8, and there "
                "is no `cluster` or `persistent`."
            )
        if self.cluster_size > 8:
            raise ConfigError(f"A portable cluster has at most 8 blocks, but {self.cluster} has {self.cluster_size}.")
        if self.max_blocks and self.max_blocks < self.cluster_size:
            raise ConfigError(f"`max_blocks` must allow one cluster of {self.cluster_size}, not {self.max_blocks}.")

    def _check_tile(self) -> None:
        columns = 8 if self.store == "direct" or self.transposed else 16
        units = (64, columns, 16) if self.uses_wgmma else (16, 16, 16)
        for axis, side, unit in zip("MNK", self.tile, units, strict=True):
            if side % unit or side > 256:
                raise ConfigError(f"This kernel's tile has a multiple of {unit}, up to 256, along {axis}: not {side}.")
        tile_m, tile_n, tile_k = self.tile
        if self.uses_wgmma and 2 * tile_k % max(self.swizzle, 16):
            raise ConfigError(
                f"A {self.swizzle}-byte swizzle needs a multiple of {self.swizzle // 2} along K, not {tile_k}."
            )
        down, across = self.cluster
        for side, sharers in (tile_m, across), (tile_n, down), (tile_k, down), (tile_k, across):
            if side % (8 * sharers):
                raise ConfigError(f"{sharers} blocks cannot share a side of {side}: each must load whole groups of 8.")

    def _check_room(self) -> None:
        name = f"A {self.tile[0]}x{self.tile[1]} tile"
        if not self.uses_wgmma and self.threads > (256 if self.accumulators > 64 else 512):
            raise ConfigError(
                f"{name} needs {self.threads // 32} warps with {self.accumulators} accumulator registers a thread, "
                "which is more than an SM has room for."
            )
        limit = _REGISTERS[self.consumers][2] if self.uses_wgmma else self.accumulators
        check_accumulators(self.tile, self.accumulators, limit, " in ping-pong" * self.pingpong)
        if self.store == "deferred" and 1.5 * self.accumulators > limit:
            raise ConfigError(
                f"{name} with a deferred store needs {self.accumulators * 3 // 2} registers a thread for its "
                f"accumulators and the last tile's results, but there is room for {limit}."
            )
        self.pipeline.check(crossed(self.tile))
        if self.reduce == "cluster" and self.exchanged_bytes > self.stages * self.stage_bytes:
            raise ConfigError(
                f"{name} in {self.split_k} parts sends one block {self.exchanged_bytes:,} bytes of sums, but its "
                f"stages hold {self.stages * self.stage_bytes:,}."
            )

    def __str__(self) -> str:
        stages = f"{self.stages} stage{'s' * (self.stages > 1)}"
        return ", ".join([self.form, crossed(self.tile), stages, *self._options("form", "tile", "stages")])

    # The source.

    @property
    def uses_wgmma(self) -> bool:
        return self.form.startswith("wgmma")

    @property
    def arch(self) -> str | None:
        """The target that the kernel needs, as `wb.to_device` takes it: None for any card from sm_80 on."""
        return "sm_90a" if self.uses_wgmma else None

    @property
    def source(self) -> Path:
        return Path(__file__).with_name(SOURCES[self.form])

    # Threads and registers.

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def consumers(self) -> int:
        """The warpgroups that run wgmma."""
        return 2 if self.pingpong or self.tile[0] == 256 else self.tile[0] // 64

    @property
    def part(self) -> tuple[int, int]:
        """The rows and columns of the tile that one warp makes; with wgmma, one warpgroup."""
        tile_m, tile_n, _ = self.tile
        if self.uses_wgmma:
            return tile_m if self.pingpong else tile_m // self.consumers, tile_n
        return _warp_side(tile_m), _warp_side(tile_n)

    @property
    def accumulators(self) -> int:
        """The registers that hold one thread's part of the result."""
        return self.part[0] * self.part[1] // (128 if self.uses_wgmma else 32)

    @property
    def role_registers(self) -> tuple[int, int] | None:
        """What `setmaxnreg` leaves to a producer thread and to a consumer thread; None if the kernel has none."""
        return self.pipeline.registers if self.consumers > 1 else None

    @property
    def other_registers(self) -> int:
        """What a thread that runs wgmma must have left beside its accumulators."""
        return _REGISTERS[self.consumers][1] - _REGISTERS[self.consumers][2]

    # Shared memory.

    @property
    def pipeline(self) -> Pipeline:
        tile_m, tile_n, tile_k = self.tile
        return Pipeline(
            self.stages,
            {"A": round_up(2 * tile_m * tile_k, 1024), "B": round_up(2 * tile_n * tile_k, 1024)},
            warps=4 * self.consumers if self.uses_wgmma else tile_m * tile_n // (self.part[0] * self.part[1]),
            registers=_REGISTERS[self.consumers][:2] if self.form == "wgmma" else None,
            staging=(0, 0) if self.store == "direct" else (1, min(ceil_div(self.accumulators, 32), 4)),
            barriers_a_stage=2 * self.uses_wgmma,
            other_barriers=2 * (self.reduce == "cluster"),
        )

    def shared_tile(self, operand: Literal["A", "B"] = "A", major: Major = "K") -> SharedTile:
        """An operand's tile in one stage, with its `.layout`, `.bytes`, TMA `.box` and `.descriptor()`."""
        if operand not in OPERANDS or major not in ("K", "MN"):
            raise ValueError(f"The operand is 'A' or 'B', and its major 'K' or 'MN', not {operand!r} and {major!r}.")
        rows, sharers = (self.tile[0], self.cluster[1]) if operand == "A" else (self.tile[1], self.cluster[0])
        if self.uses_wgmma:
            return SharedTile.for_wgmma(rows, self.tile[2], major, self.swizzle, sharers)
        return SharedTile.for_ldmatrix(rows, self.tile[2], major, self.swizzle)

    @property
    def expected_bytes(self) -> int:
        """What lands in one stage, and so what its `full` barrier expects."""
        return 2 * (self.tile[0] + self.tile[1]) * self.tile[2]

    @property
    def sent_bytes(self) -> int:
        """What one block fetches for one stage. In a cluster the rest comes from the others."""
        return 2 * (self.tile[0] // self.cluster[1] + self.tile[1] // self.cluster[0]) * self.tile[2]

    @property
    def exchanged_bytes(self) -> int:
        """With `reduce="cluster"`, the most partial sums that a block gets. A short K may have fewer parts."""
        warps = max(ceil_div(4 * self.consumers, parts) * (parts - 1) for parts in range(1, self.split_k + 1))
        return warps * 32 * 4 * self.accumulators

    def constants(self, element: str = "bf16", a_major: Major = "K", b_major: Major = "K") -> Constants:
        """What the kernel reads from `config.cuh`, apart from the epilogue's flags."""
        constants: Constants = {
            "In": element,
            "TileA": self.shared_tile("A", a_major).c_type("In"),
            "TileB": self.shared_tile("B", b_major).c_type("In"),
            **tile_constants(self.tile, self.cluster),
            **self.pipeline.constants("B_OFFSET"),
        }
        if not self.uses_wgmma:
            return {**constants, "WARP_M": self.part[0], "WARP_N": self.part[1], "TENSOR_CORES": self.form == "mma"}
        return {**constants, "MMA_M": self.part[0] // 64, "PINGPONG": self.pingpong, "KEEP_B": self.keep_b}

    # A problem.

    def schedule(self, m: int, n: int, k: int, batch: int = 1) -> Schedule:
        """The tiles of a batch of M x N x K products, and their order."""
        rows, columns = (n, m) if self.transposed else (m, n)
        tile_m, tile_n, tile_k = self.tile
        tiles = ceil_div(rows, tile_m * self.cluster[0]), ceil_div(columns, tile_n * self.cluster[1])
        return Schedule(*tiles, ceil_div(k, tile_k), self.band, self.split_k, batch)


def _warp_side(side: int) -> int:
    """A warp's share of a tile's side: up to 64, in multiples of 16, and for two or more warps where that divides."""
    shares = [share for share in (64, 48, 32, 16) if side % share == 0]
    return next((share for share in shares if share < side), side)
