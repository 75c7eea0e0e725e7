"""One simulated launch, from its arguments to its report."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.sim import arguments, isa, limits
from workbench.sim.faults import KernelFault, KernelWarning, warn
from workbench.sim.machine import Machine
from workbench.sim.memory import GlobalMemory
from workbench.sim.profile import Profile
from workbench.sim.program import SHARED_START, Program
from workbench.sim.report import Report
from workbench.sim.scheduler import Scheduler
from workbench.sim.source import Location, Sources
from workbench.sim.stops import Stop, Stopped, Stopper
from workbench.sim.threads import Array, Shape, Threads
from workbench.sim.trace import Trace

DEFAULT_BUDGET = 2_000_000
MAX_BUDGET = 100_000_000
_BATCH_THREADS = 1 << 14
_BATCH_BYTES = 1 << 23  # of shared memory
_BATCH_LOCAL_BYTES = 1 << 24
_RESIDENT_THREADS = limits.SM_COUNT * 2048  # an H100 runs no more at once, so no block can wait for one beyond them


@dataclass(frozen=True)
class Options:
    checks: bool
    budget: int
    progress: Callable[[int, int], None] | None


class Launch:
    """What all batches of a launch share."""

    def __init__(
        self, program: Program, shape: Shape, shared_mem: int, memory: GlobalMemory, sources: Sources, options: Options
    ) -> None:
        self.program, self.shape = program, shape
        self.shared_mem: int = shared_mem
        self.memory, self.sources, self.options = memory, sources, options
        spans = [(0, SHARED_START)] * program.uses_reserved
        spans += [(start, start + v.size) for v, start in program.shared.items() if v.size]
        spans += [(program.dynamic_start, program.dynamic_start + shared_mem)] * (shared_mem > 0)
        #: An address is valid below `shared_ends[i]`, where i counts the variables that start at or before it.
        self.shared_starts, self.shared_ends = [start for start, _ in spans], [-(1 << 62), *(end for _, end in spans)]
        self.shared_end = max(SHARED_START, *self.shared_ends)
        self.profile = Profile()
        self.trace: Trace | None = None
        self.stopper: Stopper | None = None
        self.warnings: dict[Location, str] = {}
        self.printed: list[str] = []
        self._blocks_done = 0
        self._reported_at = time.monotonic()

    def run(self) -> None:
        """Run batch after batch. One that spins on global memory is kept, in case a later block is to release it."""
        shape = self.shape
        clusters = math.prod(shape.clusters)
        blocks = min(_BATCH_THREADS // shape.slots, _BATCH_BYTES // self.shared_end)
        blocks = min(blocks, _BATCH_LOCAL_BYTES // max(1, self.program.local_size * shape.slots))
        per_batch = max(1, blocks // shape.cluster_size)
        waiting: dict[Scheduler, KernelFault] = {}
        for first in range(0, clusters, per_batch):
            threads = Threads(shape, first, min(per_batch, clusters - first))
            waiting = self._resume([Scheduler(Machine(self, threads)), *waiting])
            for scheduler, deadlock in waiting.items():
                if not scheduler.polls_global_memory or len(waiting) * threads.count > _RESIDENT_THREADS:
                    raise deadlock
        if waiting:
            raise list(waiting.values())[-1]
        if self.options.progress:
            self.options.progress(self._blocks_done, self._blocks_done)

    def _resume(self, schedulers: list[Scheduler]) -> dict[Scheduler, KernelFault]:
        """Run batches in turn until none makes a change, and return those that are stuck."""
        while True:
            effects = [scheduler.machine.effects for scheduler in schedulers]
            stuck = {scheduler: deadlock for scheduler in schedulers if (deadlock := scheduler.run())}
            for finished in (s.machine for s in schedulers if s not in stuck):
                self._blocks_done += finished.threads.blocks
                del finished.local  # A machine is full of cycles, so it lingers until a collection.
            self.tick()
            if len(schedulers) == 1 or not stuck or effects == [s.machine.effects for s in schedulers]:
                return stuck
            schedulers = list(stuck)

    def tick(self) -> None:
        if self.options.progress and time.monotonic() - self._reported_at > 0.1:
            self.options.progress(self._blocks_done, math.prod(self.shape.grid))
            self._reported_at = time.monotonic()


def run(
    ptx: str,
    name: str,
    grid: Sequence[int],
    block: Sequence[int],
    args: Sequence[Any],
    *,
    shared_mem: int = 0,
    cluster: Sequence[int] | None = None,
    sources: Mapping[str, str] | None = None,
    variables: MutableMapping[str, Array] | None = None,
    progress: Callable[[int, int], None] | None = None,
    checks: bool = True,
    budget: int = DEFAULT_BUDGET,
    trace: bool = False,
    stop: Stop | int | None = None,
) -> Report:
    """Run the kernel `name` of a PTX module on the CPU. Arrays are written in place.

    `args` holds arrays, None for a null pointer, NumPy scalars and tensor maps. `sources` gives the text of the files
    that the PTX's line information names. `variables` keeps the module's __device__ variables from launch to launch.
    `progress` is called with the blocks done and their total.

    `checks=False` turns off the checks that the hardware does not make. `budget` is the number of steps after which a
    batch of blocks counts as an endless loop. `trace` records `Report.events()`. `stop` ends the launch at a line, and
    leaves `Report.snapshot`.
    """
    if not 1 <= budget <= MAX_BUDGET:
        raise ValueError(f"The budget must be from 1 to {MAX_BUDGET:,} steps, not {budget:,}.")
    if shared_mem < 0:
        raise ValueError(f"`shared_mem` is a number of bytes, not {shared_mem}.")
    texts = Sources(ptx, sources)
    try:
        with np.errstate(all="ignore"):
            program = isa.load(ptx, name)
            directives, target = program.entry.directives, program.module.target
            shape = limits.launch_shape(directives, grid, block, cluster)
            shared, room = program.shared_before_dynamic + shared_mem, limits.shared_limit(program.capability)
            if reason := limits.refusal(shape, directives, target, shared, target, room):
                raise KernelFault("limit", reason)
            memory = arguments.load(program, args, {} if variables is None else variables)
            launch = Launch(program, shape, shared_mem, memory, texts, Options(checks, budget, progress))
            launch.trace = Trace() if trace else None
            if stop is not None:
                launch.stopper = Stopper(stop if isinstance(stop, Stop) else Stop(stop), program, shape)
            try:
                launch.run()
            finally:
                print(end="".join(launch.printed))
    except Stopped:
        pass
    except KernelFault as fault:  # without the simulator's own frames, which would bury the message
        raise fault.quoting(texts) from None
    if launch.stopper and launch.stopper.snapshot is None:
        visits = launch.stopper.visits
        raise ValueError(
            f"The kernel ran to its end and never met {launch.stopper.stop}: that warp made {visits} visits."
        )
    for message in launch.warnings.values():
        warn(message, KernelWarning)
    return Report(
        name,
        program.module.target,
        launch.profile,
        texts,
        launch.trace,
        launch.stopper.snapshot if launch.stopper else None,
        list(launch.warnings.values()),
        "".join(launch.printed),
    )
