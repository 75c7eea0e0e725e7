"""`<<<...>>>`, and the calls that stand for it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from workbench import sim
from workbench.frontends.programs.calls import kernels
from workbench.frontends.programs.calls.simulation import launch
from workbench.frontends.programs.calls.table import Dim3, call
from workbench.frontends.programs.errors import Lacking
from workbench.frontends.programs.session import Session
from workbench.runtime.launch.arguments import Shape

_COOPERATIVE, _CLUSTER, _PROGRAMMATIC, _PROGRAMMATIC_EVENT, _COMPLETION_EVENT = 2, 4, 6, 7, 12  # cudaLaunchAttributeID


@dataclass
class _Chevrons:
    """For each thread, what stood between `<<<` and `>>>` and where. nvcc's stub takes it back, and then launches."""

    pushed: dict[int, list[tuple[Shape, int, tuple[int, ...]]]] = field(default_factory=lambda: defaultdict(list))
    frames: dict[int, tuple[int, ...]] = field(default_factory=dict)


@call()
def __cudaPushCallConfiguration(cuda: Session, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
    cuda.part(_Chevrons).pushed[cuda.call.thread].append((Shape(grid, block, shared, None), stream, cuda.call.frames))


@call()
def __cudaPopCallConfiguration(cuda: Session, grid: int, block: int, shared: int, stream: int) -> None:
    chevrons, thread = cuda.part(_Chevrons), cuda.call.thread
    shape, handle, chevrons.frames[thread] = chevrons.pushed[thread].pop()
    cuda.give(grid, "3I", *shape.grid)
    cuda.give(block, "3I", *shape.block)
    cuda.give(shared, "Q", shape.shared_mem)
    cuda.give(stream, "Q", handle)


@call("__cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def cudaLaunchKernel(cuda: Session, stub: int, grid: Dim3, block: Dim3, args: int, shared: int, stream: int) -> None:
    frames = cuda.part(_Chevrons).frames.pop(cuda.call.thread, cuda.call.frames)
    shape = Shape(grid, block, shared, None, cooperative="Cooperative" in cuda.call.name)
    cuda.submit(cuda.stream(stream), launch(cuda, stub, shape, args, frames))


@call()
def cudaLaunchKernelExC(cuda: Session, configuration: int, stub: int, args: int) -> None:
    shape, stream, overlap = _configuration(cuda, configuration)
    cuda.submit(cuda.stream(stream), launch(cuda, stub, shape, args, cuda.call.frames, overlap))


@call()
def cudaOccupancyMaxActiveClusters(cuda: Session, out: int, stub: int, configuration: int) -> None:
    shape, (found, kernel) = _configuration(cuda, configuration)[0], kernels.function(cuda, stub)
    cluster = shape.cluster or kernels.own_cluster(found, kernel) or (1,)
    blocks = kernels.resident_blocks(found, kernel, math.prod(shape.block), shape.shared_mem, cluster)
    cuda.give(out, "i", blocks // math.prod(cluster))


@call()
def cudaOccupancyMaxPotentialClusterSize(cuda: Session, out: int, stub: int) -> None:
    large = kernels.function(cuda, stub)[0].allows_large_clusters
    cuda.give(out, "i", sim.limits.MAX_CLUSTER if large else kernels.PORTABLE_CLUSTER)


def _configuration(cuda: Session, pointer: int) -> tuple[Shape, int, bool]:
    """A cudaLaunchConfig_t's shape, its stream, and whether it may overlap. Its other attributes change only speed."""
    *sides, shared, stream, table, count = cuda.take(pointer, "6I3QI")
    given = {kind: Dim3(*values) for kind, *values in (cuda.take(table + 72 * i, "I4x3I") for i in range(count))}
    if given.keys() & {_PROGRAMMATIC_EVENT, _COMPLETION_EVENT}:
        raise Lacking(" with an event among its attributes")
    cooperative, overlap = (kind in given and bool(given[kind][0]) for kind in (_COOPERATIVE, _PROGRAMMATIC))
    return Shape(Dim3(*sides[:3]), Dim3(*sides[3:]), shared, given.get(_CLUSTER), cooperative), stream, overlap
