"""A launch's grid, run batch by batch: which blocks run together, and which can wait for which."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.sim.faults import KernelFault
from workbench.sim.findings import Findings
from workbench.sim.machine import deadlock, limits, polling
from workbench.sim.machine.garbage import seldom_collected
from workbench.sim.machine.memory.device import GlobalMemory
from workbench.sim.machine.program import SHARED_START, Program
from workbench.sim.machine.scheduler import Scheduler
from workbench.sim.machine.state import Machine, Parts, Subscriber
from workbench.sim.machine.threads import Shape, Threads
from workbench.sim.source import Location, Sources

_BATCH_THREADS = 1 << 14
_BATCH_BYTES = 1 << 23  # of shared memory
_BATCH_LOCAL_BYTES = 1 << 24
# A batch that polls global memory gives way to others after so many rounds, or so many in which nothing happened.
_TURN, _IDLE_TURN = 256, 16
_LAST_TURN = 600  # before the verdict: long enough for every try_wait to give up


@dataclass(frozen=True)
class Options:
    checks: bool
    budget: int | None
    progress: Callable[[int, int], None] | None
    subscribers: Sequence[Subscriber]
    bursts: bool  # whether hot loops may run without an event for each step
    room: limits.Room
    stack: int  # a thread's bytes
    frames: Mapping[str, int]  # what each function takes of them
    lands: bool = True  # If nothing that runs reads shared memory, TMA's loads need only count on their barriers.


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
        #: The address of what `grid.sync()` counts in, or 0 unless the launch is cooperative.
        self.grid_workspace: int = 0
        self._blocks_done = 0
        self._reported_at = time.monotonic()

    @seldom_collected()
    def run(self) -> None:
        """Run batch after batch. One that waits for global memory stays, for as long as the chip has room for more."""
        shape = self.shape
        room = max(1, self.options.room.blocks // shape.cluster_size)
        blocks = min(_BATCH_THREADS // shape.slots, _BATCH_BYTES // self.shared_end)
        blocks = min(blocks, _BATCH_LOCAL_BYTES // max(1, self.program.local_size * shape.slots))
        per_batch = max(1, min(room, blocks // shape.cluster_size))
        if any("try_cancel" in i.opcode for function in self.program.functions for i in function.body or ()):
            per_batch = min(per_batch, -(-len(self._unstarted) // 3))  # so that there is work to steal
        waiting: list[_Batch] = []
        standstills = 0
        while waiting or self._unstarted:
            if count := min(per_batch, len(self._unstarted), room - sum(batch.clusters for batch in waiting)):
                threads, self._unstarted = Threads(shape, self._unstarted[0], count), self._unstarted[count:]
                waiting.append(_Batch(self, threads))
            # A new batch runs by itself, so that each costs the same however many wait already.
            turns = waiting[-1:] if count == per_batch else waiting
            alone = len(waiting) == 1 and not self._unstarted
            moved = [self._turn(batch, alone, last=standstills == 2) for batch in turns]
            standstills = 0 if any(moved) else standstills + 1
            waiting, turns = [batch for batch in waiting if batch.clusters], []
            if self._unstarted and not waiting:
                gc.collect(0)  # A machine is full of cycles, and mostly still young.
            if standstills > 2:
                raise self._crowded(waiting[0].report())
        if self.options.progress:
            self.options.progress(self._blocks_done, self._blocks_done)

    def cancel(self) -> int | None:
        """Keep the next cluster from ever starting, and return its number. None if all have started."""
        if not self._unstarted:
            return None
        cluster, self._unstarted = self._unstarted[0], self._unstarted[1:]
        self._blocks_done += self.shape.cluster_size
        return cluster

    def _turn(self, batch: _Batch, alone: bool, last: bool) -> bool:
        stuck = batch.report() if last else None
        try:
            moved = batch.run(alone, last)
        except KernelFault as fault:
            if fault.kind == "budget" and batch.polls_global_memory:
                raise self._crowded(fault) from None
            if fault.kind == "trap" and stuck:  # A watchdog went off: the hang is the cause.
                raise self._crowded(stuck) from None
            if fault.kind == "trap" and self.program.uses_grid_workspace and not self.grid_workspace:
                text = "This launch is not cooperative, which `grid.sync()` needs."
                raise _amended(fault, text, "Launch with `cooperative=True`.") from None
            raise
        if not batch.clusters:
            self._blocks_done += batch.machine.threads.blocks
            del batch.machine.local  # An old machine lingers until a full collection.
        self.tick()
        return moved

    def _crowded(self, fault: KernelFault) -> KernelFault:
        """The same fault. If blocks have yet to start, it says that the chip has no room for them."""
        if not self._unstarted:
            return fault
        left = len(self._unstarted) * self.shape.cluster_size
        total, room = math.prod(self.shape.grid), self.options.room
        text = (
            f"{left:,} of the grid's {total:,} blocks have not started, and cannot "
            f"until one of the waiting blocks ends. {room}"
        )
        cure = f"If blocks wait for later ones, launch at most {room.blocks:,}: `kernel.resident_blocks` gives that."
        return _amended(fault, text, cure)

    def tick(self) -> None:
        if self.options.progress and time.monotonic() - self._reported_at > 0.1:
            self.options.progress(self._blocks_done, math.prod(self.shape.grid))
            self._reported_at = time.monotonic()


def _amended(fault: KernelFault, text: str, cure: str) -> KernelFault:
    return KernelFault(fault.kind, f"{fault.summary}\n{text}", fault.site, fault.other, fault.address, cure)


class _Batch:
    """Blocks that are stepped together, and the turns that they take with others."""

    def __init__(self, launch: Launch, threads: Threads) -> None:
        self.machine = Machine(launch, threads)
        self._scheduler = Scheduler(self.machine)
        self._deadlock: KernelFault | None = None
        self._watch = polling.Watch(self._scheduler)
        self._cycle: polling.Cycle | None = None  # that it was in when its last turn ended
        self._rounds = 0  # since it was last in one
        #: Whether its last round left a thread in a loop that polls global memory.
        self.polls_global_memory = False

    @property
    def clusters(self) -> int:
        """How many still hold their place on the chip."""
        live = self.machine.live_in_block.reshape(-1, self.machine.threads.shape.cluster_size)
        return int(np.count_nonzero(live.any(axis=1)))

    def run(self, alone: bool, last: bool) -> bool:
        """Take a turn, and say whether it got anywhere. `alone` says that no other batch could use the time."""
        m, before, was_stuck = self.machine, self._cycle, self._deadlock is not None
        rounds, idle, effects, first_effects = 0, 0, m.effects, m.effects

        def gives_way() -> bool:
            nonlocal rounds, idle, effects
            self.polls_global_memory = any(
                deadlock.polling_step(m, pc).name != "mbarrier" and polling.reads_global_memory(m.program, pc)
                for pc in self._scheduler.spinning
            )
            if not self.polls_global_memory:
                self._watch.stop()
                return False
            rounds, idle, effects = rounds + 1, (idle + 1) * (m.effects == effects), m.effects
            if last:
                return rounds >= _LAST_TURN
            self._rounds += 1
            if self._rounds - (1 << self._rounds.bit_length() - 1) < 4:  # ever more rarely, since it takes time
                self._cycle = self._watch.look(had_effects=not idle)
            else:
                self._watch.stop()
            return self._cycle is not None or (not alone and (rounds >= _TURN or idle >= _IDLE_TURN))

        self._cycle = None
        self._deadlock = self._scheduler.run(gives_way)
        self._watch.stop()
        if self._deadlock:
            if not (self._scheduler.spinning and self.polls_global_memory):
                raise self._deadlock
            return not ((was_stuck or before) and m.effects == first_effects)
        if last and before and before.state(self._watch.snapshot(before.meets)) in before.states:
            return False
        self._rounds *= self._cycle is None
        return self._cycle is None or self._cycle != before

    def report(self) -> KernelFault:
        return self._deadlock or deadlock.report(self.machine, self._scheduler.parked, self._scheduler.spinning)
