"""A launch's grid, run batch by batch: which blocks run together, and which can wait for which."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.sim.faults import KernelFault
from workbench.sim.findings import Findings
from workbench.sim.machine import limits
from workbench.sim.machine.memory.device import GlobalMemory
from workbench.sim.machine.program import SHARED_START, Program
from workbench.sim.machine.scheduler import Scheduler
from workbench.sim.machine.state import Machine, Parts, Subscriber
from workbench.sim.machine.threads import Shape, Threads
from workbench.sim.source import Location, Sources

_BATCH_THREADS = 1 << 14
_BATCH_BYTES = 1 << 23  # of shared memory
_BATCH_LOCAL_BYTES = 1 << 24
_RESIDENT_THREADS = limits.SM_COUNT * 2048  # an H100 runs no more at once, so no block can wait for one beyond them


@dataclass(frozen=True)
class Options:
    checks: bool
    budget: int | None
    progress: Callable[[int, int], None] | None
    subscribers: Sequence[Subscriber]
    bursts: bool  # whether hot loops may run without an event for each step


class Launch(Parts):
    """What all batches of a launch share."""

    def __init__(
        self,
        program: Program,
        shape: Shape,
        shared_mem: int,
        memory: GlobalMemory,
        sources: Sources,
        options: Options,
        findings: Findings,
    ) -> None:
        super().__init__()
        self.findings = findings
        self.program, self.shape = program, shape
        self.shared_mem: int = shared_mem
        self.memory, self.sources, self.options = memory, sources, options
        spans = [(0, SHARED_START)] * program.uses_reserved
        spans += [(start, start + v.size) for v, start in program.shared.items() if v.size]
        spans += [(program.dynamic_start, program.dynamic_start + shared_mem)] * (shared_mem > 0)
        #: An address is valid below `shared_ends[i]`, where i counts the variables that start at or before it.
        self.shared_starts, self.shared_ends = [start for start, _ in spans], [-(1 << 62), *(end for _, end in spans)]
        self.shared_end = max(SHARED_START, *self.shared_ends)
        self.warnings: dict[Location, str] = {}
        self.printed: list[str] = []
        self._unstarted = range(math.prod(shape.clusters))
        self._blocks_done = 0
        self._reported_at = time.monotonic()

    def run(self) -> None:
        """Run batch after batch. One that spins on global memory is kept, in case a later block is to release it."""
        shape = self.shape
        blocks = min(_BATCH_THREADS // shape.slots, _BATCH_BYTES // self.shared_end)
        blocks = min(blocks, _BATCH_LOCAL_BYTES // max(1, self.program.local_size * shape.slots))
        per_batch = max(1, blocks // shape.cluster_size)
        if any("try_cancel" in i.opcode for function in self.program.functions for i in function.body or ()):
            per_batch = min(per_batch, -(-len(self._unstarted) // 3))  # so that there is work to steal
        waiting: dict[Scheduler, KernelFault] = {}
        while batch := self._unstarted[:per_batch]:
            threads, self._unstarted = Threads(shape, batch[0], len(batch)), self._unstarted[per_batch:]
            waiting = self._resume([Scheduler(Machine(self, threads)), *waiting])
            for scheduler, deadlock in waiting.items():
                if not scheduler.polls_global_memory or len(waiting) * threads.count > _RESIDENT_THREADS:
                    raise deadlock
        if waiting:
            raise list(waiting.values())[-1]
        if self.options.progress:
            self.options.progress(self._blocks_done, self._blocks_done)

    def cancel(self) -> int | None:
        """Keep the next cluster from ever starting, and return its number. None if all have started."""
        if not self._unstarted:
            return None
        cluster, self._unstarted = self._unstarted[0], self._unstarted[1:]
        self._blocks_done += self.shape.cluster_size
        return cluster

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
