"""What the target chip refuses to launch. The figures are the CUDA programming guide's, by compute capability."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from workbench.sim.faults import Index3
from workbench.sim.machine.threads import Shape

_SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}  # else 227
SM_COUNT = 132  # an H100's
MAX_CLUSTER = 16  # an H100's; 8 is the portable limit
_SIDES = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64), "cluster": (MAX_CLUSTER,) * 3}


def capability(target: str) -> int:
    """90 for `sm_90a`."""
    return int(target[3:].rstrip("af"))


def shared_limit(capability: int) -> int:
    """The most shared memory that a block may have, in bytes."""
    return _SHARED_KIB.get(capability, 227) << 10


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
