"""What the target chip refuses to launch. The figures are the CUDA programming guide's, by compute capability."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.sim.faults import Index3
from workbench.sim.machine.threads import Shape

_SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}  # else 227
_WARPS = {75: 32, 86: 48, 87: 48, 88: 48, 89: 48, 110: 48, 120: 48, 121: 48}  # on an SM; else 64
_BLOCKS = {75: 16, 86: 16, 87: 16, 88: 16, 89: 24, 110: 24, 120: 24, 121: 24}  # on an SM; else 32
#: The groups of SMs that a cluster must lie within, fitted to one H100's occupancy. Other cards may lack other SMs.
_CLUSTER_GROUPS = (18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2)
_CLUSTERED_BLOCKS = 8  # on an SM
SM_COUNT = sum(_CLUSTER_GROUPS)
MAX_CLUSTER = 16  # an H100's; 8 is the portable limit
_SIDES = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64), "cluster": (MAX_CLUSTER,) * 3}


def capability(target: str) -> int:
    """90 for `sm_90a`."""
    return int(target[3:].rstrip("af"))


def shared_limit(capability: int) -> int:
    """The most shared memory that a block may have, in bytes."""
    return _SHARED_KIB.get(capability, 227) << 10


def warps_with(registers: int) -> int:
    """The warps that an SM has registers for. Each quarter has 16,384, and gives them out in units of 8 a thread."""
    return 4 * (16384 // (32 * 8 * math.ceil(max(registers, 1) / 8)))


@dataclass(frozen=True)
class Room:
    """How many blocks of a launch the simulated chip holds at once."""

    blocks: int
    per_sm: int
    limit: str  # what keeps more off an SM

    def __str__(self) -> str:
        text = f"The chip holds {self.blocks:,} at once: {self.per_sm} on each of {SM_COUNT} SMs, by {self.limit}"
        return text + ", less the places where no whole cluster fits" * (self.blocks < self.per_sm * SM_COUNT) + "."


def room(shape: Shape, capability: int, shared: int, registers: int = 0) -> Room:
    """For blocks with `shared` bytes, and `registers` a thread if that is known, on 132 of the target's SMs."""
    threads, size = math.prod(shape.block), shape.cluster_size
    warps, reserved = math.ceil(threads / 32), 1024 * (capability >= 80)
    taken = max(128, math.ceil((shared + reserved) / 128) * 128)
    fits = {
        "the most blocks that an SM takes": _BLOCKS.get(capability, 32) if size == 1 else _CLUSTERED_BLOCKS,
        f"their {threads:,} threads": _WARPS.get(capability, 64) // warps,
        f"their {shared:,} bytes of shared memory": (shared_limit(capability) + reserved) // taken,
        f"their {registers} registers a thread": warps_with(registers) // warps,
    }
    limit = min(fits, key=fits.__getitem__)
    return Room(sum(sms * fits[limit] // size * size for sms in _CLUSTER_GROUPS if sms >= size), fits[limit], limit)


def cooperative_refusal(shape: Shape, resident: int) -> str | None:
    if math.prod(shape.grid) <= resident:
        return None
    return (
        f"A cooperative launch needs all its {math.prod(shape.grid):,} blocks on the chip at once, but only "
        f"{resident:,} fit. `kernel.resident_blocks` gives that number."
    )


def launch_shape(
    directives: Mapping[str, tuple[int, ...]], grid: Sequence[int], block: Sequence[int], cluster: Sequence[int] | None
) -> Shape:
    """A launch's shape. Without a `cluster`, it has the one that the kernel declares, if any."""
    cluster = cluster or directives.get("reqnctapercluster")
    return Shape(_three(grid), _three(block), _three(cluster or (1,)), bool(cluster))


def refusal(
    shape: Shape, directives: Mapping[str, tuple[int, ...]], target: str, shared: int, chip: str, limit: int
) -> str | None:
    """Why a kernel for `target` cannot be launched with `shared` bytes on a chip that allows `limit`, if it cannot."""
    for what, most in _SIDES.items():
        if not all(1 <= side <= top for side, top in zip(getattr(shape, what), most, strict=True)):
            return f"The sides of a {what} run from 1 to {most}, but this one is {getattr(shape, what)}."
    threads, bound = math.prod(shape.block), math.prod(directives.get("maxntid", (1024,)))
    block, cluster = (
        _three(directives.get("reqntid", shape.block)),
        _three(directives.get("reqnctapercluster", shape.cluster)),
    )
    if threads > 1024:
        return f"A block has at most 1,024 threads, but {shape.block} has {threads:,}."
    if threads > bound:
        return f"The kernel's launch bounds allow {bound} threads, not {threads}."
    if block != shape.block:
        return f"The kernel requires a block of {block}, not {shape.block}."
    if cluster != shape.cluster:
        return f"The kernel declares clusters of {cluster}, not {shape.cluster}."
    if shape.cluster_size > 1 and capability(target) < 90:
        return f"Clusters need sm_90 or later, but the kernel is built for {target}."
    if shape.cluster_size > MAX_CLUSTER:
        return f"A cluster has at most {MAX_CLUSTER} blocks, but {shape.cluster} has {shape.cluster_size}."
    if any(side % part for side, part in zip(shape.grid, shape.cluster, strict=True)):
        return f"The grid {shape.grid} is not a whole number of clusters of {shape.cluster}."
    if shared > limit:
        return f"The kernel asks for {shared:,} bytes of shared memory, but a block on {chip} has at most {limit:,}."
    return None


def _three(extents: Sequence[int]) -> Index3:
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"A grid, block or cluster has one to three sizes, not {tuple(extents)}.")
    x, y, z = (*map(int, extents), 1, 1)[:3]
    return x, y, z
