"""A wait on an mbarrier must not pass on a phase that the thread has already used."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache, partial

import numpy as np

from workbench.sim.faults import KernelFault
from workbench.sim.machine import events
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.flow import reachable

_CURE = (
    "Flip the parity each time that this barrier is used. Derive the stage and the parity from one count of all steps "
    "so far, which does not restart with a new tile."
)
_NEVER = -2  # a new barrier's phase -1 counts as over


class Parities:
    """Waiting twice for one phase is legal, so it takes more to make a fault.

    Either a copy in flight is all that the next phase lacks, and the wait passes or hangs by luck. Or the thread came
    back to the same line after arriving somewhere, as on the next lap of a ring, and a later phase went unheeded.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._places: dict[tuple[int, int], int] = {}  # a row for each block and address that has held a barrier
        self._rows = np.zeros(0, np.intp)  # by a barrier's number
        self._ended = np.zeros(0, np.int32)  # by row, the last phase that is over
        #: By row and thread of the block: the phase, time and step of the thread's last wait.
        self._waits = np.zeros((0, machine.threads.shape.slots, 3), np.int32)
        self._arrived, self._loaded = np.zeros((2, machine.threads.count), np.int32)  # when each thread last did
        self._heeded: dict[int, set[int]] = defaultdict(set)  # a suspected barrier's phases that have had a wait
        machine.subscribe(events.MBarrierInit, self._initialize)
        machine.subscribe(events.MBarrierComplete, self._complete)
        machine.subscribe(events.MBarrierArrive, lambda event: self._arrived.put(event.threads, machine.now))
        machine.subscribe(events.MBarrierExpect, lambda event: self._loaded.put(event.thread, machine.now))
        machine.subscribe(events.MBarrierWait, self._wait)

    def last_waits(self, barrier: MBarrier) -> Array:
        """The phase, the time and the step of the last wait there, each for every thread of the block."""
        return self._waits[self._rows[barrier.number]].T

    def _initialize(self, event: events.MBarrierInit) -> None:
        barriers = [self.machine.mbarriers.all[number] for number in event.numbers.tolist()]
        rows = [self._places.setdefault((b.block, b.address), len(self._places)) for b in barriers]
        self._rows = np.append(self._rows, rows)
        if len(self._places) > len(self._ended):
            more = 2 * len(self._places) - len(self._ended)
            self._ended, self._waits = np.pad(self._ended, (0, more)), np.pad(self._waits, ((0, more), (0, 0), (0, 0)))
        self._ended[rows], self._waits[rows] = -1, _NEVER

    def _complete(self, event: events.MBarrierComplete) -> None:
        self._ended[self._rows[event.barrier.number]] = event.barrier.phase

    def _wait(self, event: events.MBarrierWait) -> None:
        m, rows = self.machine, self._rows[event.numbers]
        entries, phases = rows * self._waits.shape[1] + m.threads.in_block[event.threads], self._ended[rows]
        seen, times, steps = self._waits.reshape(-1, 3).T
        if (again := seen[entries] == phases).any() and insists(m.program, m.step):
            threads, numbers, earlier = event.threads[again], event.numbers[again], entries[again]
            lapped = self._arrived[threads] > times[earlier]
            for number in np.unique(numbers).tolist():
                i = int(np.argmax((numbers == number) * (1 + lapped)))
                thread, step = int(threads[i]), m.program.steps[steps[earlier[i]]]
                producing = bool(self._loaded[thread] > times[earlier[i]])
                self._repeat(m.mbarriers.all[number], thread, step, bool(lapped[i]), producing)
        seen[entries], times[entries], steps[entries] = phases, m.now, m.step.index
        for number in self._heeded.keys() & set(event.numbers.tolist()) if self._heeded else ():
            self._heeded[number].add(m.mbarriers.all[number].phase - 1)

    def _repeat(self, barrier: MBarrier, thread: int, earlier: Step, lapped: bool, producing: bool) -> None:
        m, phase = self.machine, barrier.phase - 1
        sent = barrier.delivered_bytes + sum(copy.start.bytes for copy in barrier.copies)
        in_flight = barrier.copies and barrier.pending == 0 and sent == barrier.expected_bytes
        lapped &= earlier.instruction.location.outermost == m.step.instruction.location.outermost
        if not in_flight and (not lapped or barrier.number in self._heeded):
            return
        old = f"on the old phase {phase}" if phase >= 0 else "because no phase has ended yet"
        place = m.shared_name(barrier.address)
        summary = (
            f"{m.threads.name(thread)} waits for parity {phase & 1} of the mbarrier at {place}. "
            f"That passes at once, {old}, as its last wait there did. Phase {phase + 1} has parity {~phase & 1}"
        )
        if in_flight:
            copy = barrier.copies[0].start
            summary += f", and its copy at {m.line_of(copy.step)} is still in flight."
            m.report(m.fault("race", summary, thread, other=(copy.step, int(copy.group.ids[0])), cure=_CURE))
        else:
            fault = m.fault("barrier", summary + ".", thread, address=barrier.address, cure=_CURE)
            m.launch.findings.suspect(partial(_verdict, fault, barrier, phase, self._heeded[barrier.number], producing))


@lru_cache(maxsize=1024)
def insists(program: Program, wait: Step) -> bool:
    """Whether it is a try_wait, or a test_wait in a loop that does nothing else. Any other only asks."""

    def onward(index: int) -> list[int]:
        step = program.steps[index]
        return step.successors if step.pure or step.name in ("bra", "nanosleep") else []

    return "try_wait" in wait.instruction.opcode or wait.index in reachable(wait.successors, onward)


def _verdict(
    fault: KernelFault, barrier: MBarrier, phase: int, heeded: set[int], producing: bool, failure: KernelFault | None
) -> KernelFault | None:
    """A producer may wait before each part of a stage, and ignore its last release. So it must also have done harm."""
    if producing:
        harmed = failure and failure.kind in ("race", "barrier") and (failure.site, failure.other)
        guilty = any(site and (site.thread, site.block) == (fault.thread, fault.block) for site in harmed or ())
    else:
        guilty = not heeded.issuperset(range(phase + 1, barrier.phase + bool(barrier.arrived or barrier.copies)))
    return fault if guilty else None
