"""The state of one batch of blocks, which every instruction acts on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.barriers import Barriers, ClusterBarriers
from workbench.sim.checks.accumulators import Accumulators
from workbench.sim.checks.clocks import Clocks
from workbench.sim.checks.flags import Flags
from workbench.sim.checks.neighbours import Neighbours
from workbench.sim.checks.races import Races
from workbench.sim.checks.undefined import Undefined
from workbench.sim.faults import KernelFault, Site
from workbench.sim.mbarriers import MBarriers
from workbench.sim.memory import WIDEST, BlockMemory
from workbench.sim.names import readable
from workbench.sim.program import SHARED_START, Program, Step
from workbench.sim.ptx import Variable
from workbench.sim.queues import Queue
from workbench.sim.threads import Array, Group, Threads

if TYPE_CHECKING:
    from workbench.sim.launch import Launch


class Registers(dict[int, Array]):
    """Each register as an array over the batch, made when it is first used."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._threads = program, threads

    def __missing__(self, number: int) -> Array:
        self[number] = np.zeros(self._threads, self._program.registers[number].dtype)
        return self[number]


@dataclass
class Checks:
    clocks: Clocks
    races: Races
    flags: Flags
    undefined: Undefined
    accumulators: Accumulators
    neighbours: Neighbours | None


class Machine:
    def __init__(self, launch: Launch, threads: Threads) -> None:
        self.launch: Launch = launch
        self.threads: Threads = threads
        self.program: Program = launch.program
        self.profile, self.trace = launch.profile, launch.trace
        self.step = self.program.steps[0]
        self.now = 0
        #: Counts the changes that another thread could see. While it stands still, a spinning thread spins for ever.
        self.effects = 0
        #: Set by an instruction that a waiting loop might use. The next jump backward lets other threads run.
        self.polled = False
        #: Whether mbarrier.try_wait gives up instead of blocking. It is allowed to, and does when nothing else can run.
        self.timing_out = False
        self.live_in_block = threads.live.reshape(threads.blocks, -1).sum(axis=1)

        checked = launch.options.checks
        self.registers = Registers(self.program, threads.count)
        self.shared = BlockMemory(threads.blocks, launch.shared_end, 1024, track_undefined=checked)
        if self.program.uses_reserved:
            reserved = np.add.outer(
                np.arange(threads.blocks) * self.shared.stride, range(0, SHARED_START, WIDEST)
            ).ravel()
            self.shared.store(reserved, np.zeros((len(reserved), WIDEST), np.uint8))
        self.local = BlockMemory(threads.count, self.program.local_size, WIDEST, track_undefined=False)
        self.barriers, self.cluster_barriers, self.mbarriers = Barriers(self), ClusterBarriers(self), MBarriers(self)
        self.copies, self.bulk_stores, self.wgmmas = (Queue(threads.count) for _ in range(3))
        #: What setmaxnreg has given each warpgroup, by its first thread.
        self.register_counts: dict[int, int] = {}
        self.checks: Checks | None = None
        if checked:
            clocks = Clocks(threads)
            neighbours = Neighbours(self, clocks) if threads.shape.cluster_size > 1 else None
            self.checks = Checks(
                clocks, Races(self, clocks), Flags(self, clocks), Undefined(self), Accumulators(self), neighbours
            )

    def exit(self, group: Group) -> None:
        threads = self.threads
        threads.live[group.index] = False
        threads.live_count -= group.size
        if self.trace:
            self.trace.exits(self, group)
        leaving = np.bincount(threads.block[group.index], minlength=threads.blocks)
        self.live_in_block -= leaving
        self.effects += 1
        finished = np.flatnonzero((leaving > 0) & (self.live_in_block == 0))
        if len(finished):
            self._end_blocks(finished)
        if self.checks and self.checks.neighbours:
            self.checks.neighbours.exit(group, finished)

    def _end_blocks(self, blocks: Array) -> None:
        ended = np.isin(self.threads.block, blocks)
        for store in self.bulk_stores.pending:
            if self.checks and (flying := ended[store.threads]).any():
                thread = int(store.threads[np.argmax(flying)])
                summary = (
                    f"{self.threads.block_name(thread)} exits while the TMA store of {self.threads.name(thread)} "
                    "may still be reading its shared memory, which the next block will be given."
                )
                raise self.fault("early-exit", summary, thread, step=store.step)
        self.bulk_stores.finish(ended)
        self.mbarriers.end_blocks(blocks)

    # Messages

    def line_of(self, step: Step) -> str:
        """The kernel's own line, such as "line 12"."""
        return f"line {step.instruction.location.outermost.line}"

    def variable_near(self, address: int) -> Variable | None:
        """The shared variable that holds an address, or else the one closest to it."""

        def distance(variable: Variable) -> int:
            start = self.program.shared[variable]
            return max(start - address, address + 1 - start - (variable.size or self.launch.shared_mem))

        return min(self.program.shared, key=distance, default=None)

    def shared_name(self, address: int) -> str:
        """Such as "byte 64 of tile (shared address 0x440)"."""
        name, variable = f"shared address {address:#x}", self.variable_near(address)
        return (
            f"byte {address - self.program.shared[variable]:,} of {readable(variable.name)} ({name})"
            if variable
            else name
        )

    def site(self, step: Step, thread: int | None) -> Site:
        who = () if thread is None else (self.threads.thread_index(thread), self.threads.block_index(thread))
        return Site(step.instruction.location, step.instruction.text, *who)

    def fault(
        self,
        kind: str,
        summary: str,
        thread: int,
        *,
        address: int | None = None,
        step: Step | None = None,
        other: tuple[Step, int | None] | None = None,
        cure: str | None = None,
    ) -> KernelFault:
        """A fault of `thread` at the present step, or at `step`."""
        site, second = self.site(step or self.step, thread), self.site(*other) if other else None
        return KernelFault(kind, summary[:1].upper() + summary[1:], site, second, address, cure)

    def warn(self, text: str, step: Step | None = None) -> None:
        """Note something suspect, once for each source line."""
        location = (step or self.step).instruction.location
        message = f"Line {location.outermost.line}: {text}\n{self.launch.sources.quote(location)}"
        self.launch.warnings.setdefault(location, message)
