"""`AttentionConfig`: one way to build the attention kernel, with its budgets of registers and shared memory."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.kernels.build import Constants, round_up
from workbench.kernels.common.configs import FLAG, POSITIVE, Config, ConfigError, crossed
from workbench.kernels.common.pipelines import Pipeline, Pipelined
from workbench.kernels.common.tiles import SharedTile

ARCH = "sm_90a"
DIMS = 64, 128, 192, 256
STRIP = 16
"""The queries of one warp."""
SOFTMAX = Path(__file__).with_name("softmax.cuh")

# Registers of a producer and of a consumer thread, by the number of consumer warpgroups. An SM has 65,536.
_REGISTERS = {1: (248, 248), 2: (24, 240), 3: (32, 160)}
OTHER_REGISTERS = 32
"""What softmax's state, the cursors and the addresses need. With fewer, ptxas spills or serialises the wgmmas."""


@dataclass(frozen=True)
class AttentionConfig(Config, Pipelined):
    """How attention is cut up and overlapped. It refuses what cannot work, in one sentence."""

    dim: int = 128
    """The head dimension that the kernel is built for: 64, 128, 192 or 256. Shorter heads are padded with zeros."""
    queries: int = 128
    """A block's queries: 64 for each consumer warpgroup."""
    keys: int = 128
    """The keys of one step."""
    stages: int = 4
    """Tiles in the ring that K and V share."""
    q_in_registers: bool = False
    """Read Q from shared memory once a tile, rather than in every step."""
    pingpong: bool = False
    """The consumers start their products in turn, rather than whenever they are ready."""
    overlap: bool = True
    """A consumer looks for a step's row max while its own second product of the step before runs."""
    headroom: int = 32
    """A row's max may lag behind its scores until a weight would pass 2 to this power. With 0 it never lags.
    float16 ends below 2^16, so it gets at most 15."""
    max_blocks: int | None = None
    """A limit on the grid, so that a small problem has several tiles for each block."""
    softmax: str | None = field(default=None, repr=False)
    """Your own text instead of `softmax.cuh`: start from `kernels.source_file("softmax.cuh").read_text()`."""
    half_steps: bool = False
    """A consumer's last step of a tile is half as wide, if that covers the keys that its queries see."""
    ragged_first: bool = False
    """With `causal`, the tile that is partly empty is the first and not the last, if that makes fewer steps."""

    def __post_init__(self) -> None:
        self._settle(dim=DIMS, queries=(64, 128, 192), keys=range(16, 257, 16), stages=range(2, 17))
        self._settle(q_in_registers=FLAG, pingpong=FLAG, overlap=FLAG, half_steps=FLAG, ragged_first=FLAG)
        self._settle(headroom=range(33), max_blocks=POSITIVE)
        if not isinstance(self.softmax, str | None):
            raise ConfigError(f"`softmax` is the text of a header, not a {type(self.softmax).__name__}.")
        name = f"{self.queries} queries by {self.keys} keys at dimension {self.dim}"
        if (needed := sum(self.registers.values())) > (room := self.register_limit - OTHER_REGISTERS):
            raise ConfigError(
                f"{name} need {needed} registers a thread for {', '.join(self.registers)}, "
                f"but there is room for {room}."
            )
        self.pipeline.check(name)

    def __str__(self) -> str:
        options = self._options("dim", "queries", "keys", "stages", "softmax")
        own = [f"own softmax {zlib.crc32(self.softmax.encode()):08x}"] if self.softmax else []
        return ", ".join([crossed((self.queries, self.keys, self.dim)), f"{self.stages} stages", *options, *own])

    arch = ARCH
    source = Path(__file__).with_name("attention.cu")

    @property
    def consumers(self) -> int:
        return self.queries // 64

    @property
    def half_keys(self) -> int:
        """The fewest keys of a tile's last step. A wgmma takes 16 at a time."""
        return round_up(self.keys // 2, 16) if self.half_steps else self.keys

    @property
    def registers(self) -> dict[str, int]:
        """The registers in which a consumer thread holds each matrix. All of them are in use at once."""
        held = {"O": self.dim // 2, "S": self.keys // 2, "P": self.keys // 4}
        return held | {"Q": self.dim // 4} if self.q_in_registers else held

    @property
    def register_limit(self) -> int:
        """What `setmaxnreg` gives a consumer thread."""
        return _REGISTERS[self.consumers][1]

    @property
    def tiles(self) -> dict[str, SharedTile]:
        """A consumer's Q, and a step's K and V, in shared memory: each as an operand of its product."""
        return {
            "Q": SharedTile.for_wgmma(64, self.dim, "K", 128),
            "K": SharedTile.for_wgmma(self.keys, self.dim, "K", 128),
            "V": SharedTile.for_wgmma(self.dim, self.keys, "MN", 128),
        }

    @property
    def pipeline(self) -> Pipeline:
        """What the ring leaves goes to a second tile of Q, unless Q is in registers, and then to staging buffers."""
        stage, q = {"K or V": self.tiles["K"].bytes}, self.consumers * self.tiles["Q"].bytes
        warps, registers = 4 * self.consumers, _REGISTERS[self.consumers]
        least = Pipeline(self.stages, stage, warps, registers, (1, 1), other_barriers=4 * self.consumers, q_bytes=q)
        second_q = least.shared_bytes + q <= least.limit and not self.q_in_registers
        return replace(least, q_bytes=q * (1 + second_q), staging=(1, self.dim // 64))

    @property
    def shared_parts(self) -> dict[str, int]:
        return {"K and V" if name == "stages" else name: size for name, size in self.pipeline.shared_parts.items()}

    def constants(self, element: str = "bf16", causal: bool = False) -> Constants:
        """What the kernel reads from `config.cuh`."""
        return {
            "In": element,
            **{f"Tile{name}": tile.c_type("In") for name, tile in self.tiles.items()},
            **self.pipeline.constants(),
            "DIM": self.dim,
            "TILE_M": self.queries,
            "TILE_N": self.keys,
            "CAUSAL": causal,
            "Q_IN_REGISTERS": self.q_in_registers,
            "PINGPONG": self.pingpong and self.consumers > 1,
            "OVERLAP": self.overlap,
            "HALF_N": self.half_keys,
            "HEADROOM": min(self.headroom, 15) if element == "f16" else self.headroom,
            "Q_STAGES": self.pipeline.q_bytes // (self.consumers * self.tiles["Q"].bytes),
        }
