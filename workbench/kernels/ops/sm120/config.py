"""`Sm120Config`, and `Sm120Design`: what it comes to for a pair of formats. Kernel and pictures read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workbench import formats
from workbench.formats import Format
from workbench.kernels.build import Constants
from workbench.kernels.common.configs import FLAG, POSITIVE, Config, ConfigError, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined, tile_constants
from workbench.kernels.common.tiles import SharedTile
from workbench.runtime import Chip, shared_limit

SOURCE = Path(__file__).with_name("gemm.cu")
SHARED_BYTES = shared_limit("sm_120a")
TILES = (128, 128, 128), (128, 128, 256), (256, 128, 128)
_USEFUL_STAGES = 4

SM120 = "sm_120f"
"""The family of chips that have these instructions: sm_120 (RTX 50) and sm_121 (DGX Spark)."""


def target_for(chip: Chip) -> str:
    """What to compile for. The family's own target would do, but for the sparse FP4 instructions."""
    return "sm_120a" if chip.simulated else chip.target


class Kind(NamedTuple):
    """The K of one mma, how many scales it takes for each row, and their type."""

    k: int
    scales: int
    scale_type: str


KINDS = {
    "f8f6f4": Kind(32, 0, ""),
    "mxf8f6f4": Kind(32, 1, "ue8m0"),
    "mxf4": Kind(64, 2, "ue8m0"),
    "mxf4nvf4": Kind(64, 4, "ue4m3"),
}


@dataclass(frozen=True)
class Sm120Config(Config):
    """How SM120's GEMM is cut up. Passing one to `kernels.linear` asks for that kernel."""

    tile: tuple[int, int, int] = (128, 128, 128)
    """128x128x128, 128x128x256 or 256x128x128."""
    pingpong: bool = False
    """The two consumer warpgroups take turns on whole tiles, rather than cooperate on one."""
    stages: int | None = None
    """By default as many as fit, from 2 to 4."""
    unit_scales: bool = True
    """Run formats without block scales through the block-scaled instruction, with scales of 1, and not through
    `kind::f8f6f4`. Others report that an RTX 5090 is twice as fast that way."""
    max_blocks: int | None = None
    """A limit on the grid, so that a small problem has several tiles for each block."""
    emulated: bool = False
    """Build for an H100, with software in place of the instructions that it lacks. This is slow, and only a test."""

    source = SOURCE

    def __post_init__(self) -> None:
        self._settle(tile=TILES, stages=POSITIVE, max_blocks=POSITIVE, pingpong=FLAG, unit_scales=FLAG, emulated=FLAG)
        if self.pingpong and self.tile[0] == 256:
            raise ConfigError("A 256x128 tile in ping-pong needs 256 accumulator registers, but a thread has 255.")

    @property
    def arch(self) -> str:
        return "sm_90a" if self.emulated else SM120

    def design(self, x: str | Format, w: str | Format | None = None) -> "Sm120Design":
        """The kernel's instruction and shared memory for these formats. It refuses what does not fit."""
        return Sm120Design(self, formats.as_format(x), formats.as_format(w or x))

    def __str__(self) -> str:
        turns = "ping-pong" if self.pingpong else "cooperative"
        return ", ".join([crossed(self.tile), turns, *self._options("tile", "pingpong")])


def kind_for(x: Format, w: Format, unit_scales: bool = True) -> str | None:
    """The `kind` of the mma that multiplies two formats, or None if there is none."""
    scales = {format.scale for format in (x, w)}
    if not (x.standard and w.standard):
        return None
    if scales == {"ue4m3"}:
        return "mxf4nvf4"
    if not scales <= {None, "ue8m0"}:
        return None
    if scales == {None} and not unit_scales:
        return "f8f6f4"
    return "mxf4" if x.element.bits == w.element.bits == 4 else "mxf8f6f4"


@dataclass(frozen=True)
class Sm120Design(Pipelined):
    config: Sm120Config
    a: Format
    b: Format

    def __post_init__(self) -> None:
        if kind_for(self.a, self.b) is None:
            raise ConfigError(f"SM120 has no instruction that multiplies {self.a} by {self.b}.")
        tile = f"{crossed(self.config.tile)} for {self.a} by {self.b}"
        self.pipeline.check(tile, "SM120")

    @property
    def kind(self) -> str:
        return str(kind_for(self.a, self.b, self.config.unit_scales))

    @property
    def container_bits(self) -> int:
        """The room that an element takes in shared memory and in registers."""
        return 256 // KINDS[self.kind].k

    def is_padded(self, format: Format) -> bool:
        """Whether elements are narrower than their room, so that TMA pads them and ldmatrix unpacks them."""
        return format.element.bits < self.container_bits

    @property
    def part(self) -> tuple[int, int]:
        """The rows and columns of the tile that one warp makes."""
        return self.config.tile[0] // (2 if self.config.pingpong else 4), 64

    @property
    def accumulators(self) -> int:
        return self.part[0] * self.part[1] // 32

    def shared_tile(self, operand: int) -> SharedTile:
        """The tile of A (0) or B (1), in bytes."""
        row_bytes = self.config.tile[2] * self.container_bits // 8
        return SharedTile.for_wgmma(self.config.tile[operand], row_bytes, "K", 128, itemsize=1)

    @property
    def scale_tiles(self) -> int:
        """How many tiles of 128 x 4 scales lie along one stage's K."""
        k, scales, _ = KINDS[self.kind]
        return self.config.tile[2] // k * scales // 4

    @property
    def pipeline(self) -> Pipeline:
        """The result leaves through a staging buffer and TMA if the stages leave room, or else from registers."""
        a, b = (4 * self.scale_tiles * rows * bool(format.scale) for rows, format in self._operands)
        parts = {"A": self.shared_tile(0).bytes, "B": self.shared_tile(1).bytes, "A's scales": a, "B's scales": b}
        stages, alignment = self.config.stages, 8 * self.shared_tile(0).swizzle
        pipeline = Pipeline(stages or 2, parts, 8, (40, 232), (0, 1), alignment=alignment, limit=SHARED_BYTES)
        return pipeline if stages else pipeline.deepest(_USEFUL_STAGES)

    @property
    def _operands(self) -> list[tuple[int, Format]]:
        return [(self.config.tile[0], self.a), (self.config.tile[1], self.b)]

    @property
    def expected_bytes(self) -> int:
        """What a stage's barrier receives. TMA counts the bytes that it reads, and not the padding that it leaves."""
        _, _, *scales = self.stage_parts.values()
        bits = [rows * (self.container_bits if self.config.emulated else f.element.bits) for rows, f in self._operands]
        return sum(bits) * self.config.tile[2] // 8 + sum(scales)

    @property
    def stages(self) -> int:
        return self.pipeline.stages

    def constants(self) -> Constants:
        """What the kernel reads from `config.cuh`, apart from the flags of its store."""
        return {
            "Kind": self.kind,
            "A": self.a.element.name,
            "B": self.b.element.name,
            "TileA": self.shared_tile(0).c_type("u8"),
            "TileB": self.shared_tile(1).c_type("u8"),
            **tile_constants(self.config.tile),
            **self.pipeline.constants("B_OFFSET", "A_SCALES_OFFSET", "B_SCALES_OFFSET"),
            "WARP_M": self.part[0],
            "PINGPONG": self.config.pingpong,
            "A_SCALED": bool(self.a.scale),
            "B_SCALED": bool(self.b.scale),
            "A_TENSOR_SCALED": self.a.tensor_scaled,
            "B_TENSOR_SCALED": self.b.tensor_scaled,
            "SCALE_TILES": self.scale_tiles,
            "EXPECTED_BYTES": self.expected_bytes,
        }
