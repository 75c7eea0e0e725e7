"""`Sm100Config`, and `Sm100Design`: what it comes to for a pair of operands. Kernel and pictures read it."""

from dataclasses import dataclass, replace
from pathlib import Path

from workbench import formats, layout
from workbench.formats import Format
from workbench.kernels.build import Constants, ceil_div
from workbench.kernels.common.configs import FLAG, POSITIVE, STAGE_COUNTS, Config, ConfigError, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined, tile_constants
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.tiles import Major, SharedTile
from workbench.runtime import shared_limit

ARCH = "sm_100a"
PIECE = 64
"""The columns that an epilogue warp stores at a time, as in block.cuh."""
_ROWS, _ROW_BYTES, _BAND, _USEFUL_STAGES = 128, 128, 8, 8
_PLAIN = ("bf16", "f16")


@dataclass(frozen=True)
class Sm100Config(Config):
    """How the GEMM for Blackwell's tensor memory is cut up. Pass one to `kernels.gemm` or `kernels.linear`.

    No card gets this kernel by default: it has run only in the simulator.
    """

    tile_n: int = 256
    """The columns of a block's tile, which has 128 rows: 64, 128, 192 or 256. With block scales, 128 or 256."""
    pair: bool = False
    """Two blocks make 256 rows with one instruction, and each loads only half of B."""
    stages: int | None = None
    """By default as many as fit, up to 8."""
    max_blocks: int | None = None
    """A limit on the grid, so that a small problem has several tiles for each block."""

    arch = ARCH

    def __post_init__(self) -> None:
        self._settle(tile_n=range(PIECE, 257, PIECE), pair=FLAG, stages=STAGE_COUNTS, max_blocks=POSITIVE)
        if self.max_blocks and self.max_blocks < self.blocks:
            raise ConfigError("`max_blocks` must allow one pair of blocks, not 1.")

    @property
    def blocks(self) -> int:
        """Those that multiply together."""
        return 1 + self.pair

    def design(self, a: str | Format = "bf16", b: str | Format | None = None) -> "Sm100Design":
        """The kernel's instruction and memory for "bf16", "f16" or two formats. It refuses what does not fit."""
        first, second = (x if x in _PLAIN else formats.as_format(x) for x in (a, b or a))
        return Sm100Design(self, first, second)

    def __str__(self) -> str:
        return ", ".join([crossed((_ROWS * self.blocks, self.tile_n)), *self._options("tile_n")])


def multiplies(a: Format, b: Format) -> bool:
    """Whether the block-scaled form takes these two."""
    return a.standard and b.standard and a.scale == b.scale and a.scale in ("ue8m0", "ue4m3")


@dataclass(frozen=True)
class Sm100Design(Pipelined):
    config: Sm100Config
    a: str | Format
    b: str | Format
    majors: tuple[Major, Major] = ("K", "K")

    def __post_init__(self) -> None:
        a, b, config = self.a, self.b, self.config
        if not (multiplies(a, b) if isinstance(a, Format) and isinstance(b, Format) else a == b):
            raise ConfigError(f"The kernel for sm_100a does not multiply {a} by {b}.")
        if self.scales and config.tile_n % 128:
            raise ConfigError(f"Scales come in tiles of 128 rows, so `tile_n` is 128 or 256, not {config.tile_n}.")
        self.pipeline.check(f"{crossed(self.tile)} for {a} by {b}", "a B200")

    @property
    def source(self) -> Path:
        return Path(__file__).with_name("scaled_gemm.cu" if self.scales else "gemm.cu")

    @property
    def atom(self) -> layout.Tcgen05Atom:
        """The instruction."""
        a, b = (x.element.name if isinstance(x, Format) else x for x in (self.a, self.b))
        scale = str(self.a.scale) if isinstance(self.a, Format) else ""
        config = self.config
        return layout.tcgen05_mma(_ROWS * config.blocks, config.tile_n, a, b, pair=config.pair, scale_type=scale)

    @property
    def scales(self) -> int:
        """A row's scales for each instruction, and so the tiles of 128 x 4 scales along a stage's K."""
        return self.atom.instruction.scales

    @property
    def tile(self) -> tuple[int, int, int]:
        """A block's rows and columns of the result, and how much of K one stage holds."""
        return _ROWS, self.config.tile_n, 8 * _ROW_BYTES // self.atom.instruction.container_bits

    def shared_tile(self, operand: int) -> SharedTile:
        """What one block loads of A (0) or B (1). A narrow operand's tile is in bytes."""
        rows, size = (_ROWS, self.config.tile_n // self.config.blocks)[operand], 1 if self.scales else 2
        return SharedTile.for_wgmma(rows, _ROW_BYTES // size, self.majors[operand], 128, itemsize=size)

    @property
    def tmem_parts(self) -> dict[str, range]:
        """The columns of tensor memory. There are two accumulators if they fit, so that one fills while one drains."""
        width = self.config.tile_n
        scales = {"A's scales": 4 * self.scales, "B's scales": width // 32 * self.scales} if self.scales else {}
        count = 2 if 2 * width + sum(scales.values()) <= layout.TMEM_COLUMNS else 1
        parts, first = {}, 0
        for name, columns in ({f"accumulator {i}": width for i in range(count)} | scales).items():
            parts[name], first = range(first, first + columns), first + columns
        return parts

    @property
    def accumulators(self) -> int:
        return sum(name.startswith("accumulator") for name in self.tmem_parts)

    @property
    def tmem_columns(self) -> int:
        """The allocation, which is a power of two."""
        return 1 << max(part[-1] for part in self.tmem_parts.values()).bit_length()

    @property
    def pipeline(self) -> Pipeline:
        """Its four `warps` store the result. Those of the first warpgroup load and multiply, and need few registers."""
        a, b = (4 * self.scales * rows for rows in self.tile[:2])
        parts = {"A": self.shared_tile(0).bytes, "B": self.shared_tile(1).bytes, "A's scales": a, "B's scales": b}
        others, stages = 2 * self.accumulators + 1, self.config.stages
        pipeline = Pipeline(stages or 2, parts, 4, (248, 248), (1, 2), other_barriers=others, limit=shared_limit(ARCH))
        return pipeline if stages else pipeline.deepest(_USEFUL_STAGES)

    @property
    def stages(self) -> int:
        return self.pipeline.stages

    @property
    def expected_bytes(self) -> int:
        """What one block fetches for a stage. TMA counts the bytes that it reads, and not the padding that it adds."""
        op, (a, b, *scales) = self.atom.instruction, self.stage_parts.values()
        return (a * layout.TYPE_BITS[op.a_type] + b * layout.TYPE_BITS[op.b_type]) // op.container_bits + sum(scales)

    def schedule(self, m: int, n: int, k: int, batch: int = 1) -> Schedule:
        """The tiles of an M x N x K product, and their order. A pair's two count as one."""
        tile_m, tile_n, tile_k = self.tile
        rows = ceil_div(m, tile_m * self.config.blocks)
        return Schedule(rows, ceil_div(n, tile_n), ceil_div(k, tile_k), _BAND, batch=batch)

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from the flags of its epilogue."""
        element = "u8" if self.scales else str(self.a)
        return {
            "TileA": self.shared_tile(0).c_type(element),
            "TileB": self.shared_tile(1).c_type(element),
            **tile_constants(self.tile, (self.config.blocks, 1)),
            **self.pipeline.constants("B_OFFSET", "A_SCALES_OFFSET", "B_SCALES_OFFSET"),
            "INSTRUCTION": replace(self.atom.descriptor, a_major=self.majors[0], b_major=self.majors[1]).encode(),
            "SCALES": self.scales,
            "ACCUMULATORS": self.accumulators,
            "TMEM_COLUMNS": self.tmem_columns,
            "EXPECTED_BYTES": self.expected_bytes,
        }
