"""How a kernel's block is laid out: its stages, the rest of its shared memory, and its threads' roles."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from workbench.kernels.build import Constants, round_up
from workbench.kernels.common.configs import ConfigError
from workbench.runtime import H100

STAGING_CHUNK_BYTES = 16 * 128
"""One buffer of one warp, in `StagedStore` of store.cuh."""


@dataclass(frozen=True)
class Pipeline:
    """Shared memory holds the stages, attention's Q, 4-bit weights, staging buffers, FP8's scales, and mbarriers."""

    stages: int
    stage_parts: Mapping[str, int]
    """The bytes of each part of a stage, in the order of their addresses."""
    warps: int
    """Those that multiply."""
    registers: tuple[int, int] | None = None
    """Of a producer thread and of a consumer thread. None if there is no producer warpgroup."""
    staging: tuple[int, int] = (0, 0)
    """The fewest and the most staging buffers for each warp. It gets as many as fit."""
    barriers_a_stage: int = 2
    other_barriers: int = 0
    q_bytes: int = 0
    weights_bytes: int = 0
    """A second ring, of 4-bit weights."""
    scales_bytes: int = 0
    reduce_bytes: int = 0
    """A tile of float32 results, which reuses the stages and the staging buffers at the end."""
    alignment: int = 1024
    """Of a stage, so that each starts where the swizzle's pattern does."""
    limit: int = H100.shared_per_block

    @property
    def threads(self) -> int:
        return 32 * self.warps + 128 * bool(self.registers)

    @property
    def stage_bytes(self) -> int:
        return round_up(sum(self.stage_parts.values()), self.alignment)

    @property
    def staging_buffers(self) -> int:
        used = round_up(self.stages * self.stage_bytes, 1024) + self.q_bytes + self.weights_bytes
        used += self.scales_bytes + self._barrier_bytes
        return max(self.staging[0], min((self.limit - used) // (self.warps * STAGING_CHUNK_BYTES), self.staging[1]))

    @property
    def _barrier_bytes(self) -> int:
        return 8 * (self.stages * self.barriers_a_stage + self.other_barriers)

    @property
    def shared_parts(self) -> dict[str, int]:
        """The bytes of each part of shared memory, in the order of their addresses."""
        stages, staging = self.stages * self.stage_bytes, self.staging_buffers * self.warps * STAGING_CHUNK_BYTES
        staging += -stages % 1024 if staging else 0  # The buffers are swizzled too.
        parts = {"stages": max(stages, self.reduce_bytes - staging), "Q": self.q_bytes, "weights": self.weights_bytes}
        parts |= {"staging": staging, "scales": self.scales_bytes, "barriers": self._barrier_bytes}
        return {name: size for name, size in parts.items() if size or name not in ("Q", "weights", "scales")}

    @property
    def shared_bytes(self) -> int:
        return sum(self.shared_parts.values())

    def deepest(self, most: int) -> Self:
        """With as many stages as fit beside the fewest staging buffers, from 2 to `most`."""
        room = self.limit - self.staging[0] * self.warps * STAGING_CHUNK_BYTES
        return replace(self, stages=max(2, min(room // (self.stage_bytes + 8 * self.barriers_a_stage), most)))

    def check(self, of: str, card: str = "any card", limit: int | None = None) -> None:
        """Refuse these stages `of` something if they need more shared memory than a block has on `card`."""
        if self.shared_bytes > (limit := limit or self.limit):
            raise ConfigError(
                f"{self.stages} stages of {of} need {self.shared_bytes:,} bytes of shared memory, "
                f"but a block has at most {limit:,} on {card}."
            )

    def constants(self, *stage_offsets: str) -> dict[str, int | str]:
        """For `config.cuh`. `stage_offsets` names the offsets of a stage's parts, from the second on."""
        parts = self.shared_parts
        starts = zip(parts, itertools.accumulate(parts.values(), initial=0), strict=False)
        offsets = {f"{name.upper()}_OFFSET": start for name, start in starts if name != "stages"}
        offsets["STAGING_OFFSET"] = round_up(offsets["STAGING_OFFSET"], 1024)
        offsets |= zip(stage_offsets, itertools.accumulate(self.stage_parts.values()), strict=False)
        sizes = {"STAGES": self.stages, "STAGE_BYTES": self.stage_bytes, "STAGING_BUFFERS": self.staging_buffers}
        roles = {"THREADS": self.threads, "CONSUMERS": self.warps // 4}
        roles |= zip(("PRODUCER_REGISTERS", "CONSUMER_REGISTERS"), self.registers or (), strict=False)
        return {**roles, **sizes, **offsets}


class Pipelined:
    """A configuration that has a `pipeline`, and shows its figures."""

    @property
    def pipeline(self) -> Pipeline:
        raise NotImplementedError

    @property
    def threads(self) -> int:
        return self.pipeline.threads

    @property
    def stage_parts(self) -> dict[str, int]:
        return dict(self.pipeline.stage_parts)

    @property
    def stage_bytes(self) -> int:
        return self.pipeline.stage_bytes

    @property
    def shared_parts(self) -> dict[str, int]:
        return self.pipeline.shared_parts

    @property
    def shared_bytes(self) -> int:
        return self.pipeline.shared_bytes


def reduce_bytes(rows: int, columns: int) -> int:
    """The size of `ClusterReduce` in cluster_reduce.cuh."""
    return 4 * rows * (columns + 4)


def tile_constants(tile: tuple[int, int, int], cluster: tuple[int, int] = (1, 1)) -> Constants:
    return dict(zip(("TILE_M", "TILE_N", "TILE_K", "CLUSTER_M", "CLUSTER_N"), (*tile, *cluster), strict=True))
