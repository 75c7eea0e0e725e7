"""Registers that a wgmma in flight still owns."""

from __future__ import annotations

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

_STEP_BITS = 20


class Accumulators:
    """Marks each accumulator with the commit group that must retire before it is touched.

    Compilers copy accumulators between virtual registers at the end of a loop, and ptxas removes the copies. So a
    `mov` is no use of its source: it hands the mark on.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._marks: dict[int, Array] = {}  # register -> (group + 1) << 20 | step, for each thread
        self._fenced = np.zeros(machine.threads.count, bool)
        machine.subscribe(events.RegisterFence, self._fence)
        machine.subscribe(events.MatrixProduct, self._product)
        machine.subscribe(events.AsyncWait, self._retire)
        self._watching = False

    def _fence(self, event: events.RegisterFence) -> None:
        self._fenced[event.group.index] = True

    def _product(self, event: events.MatrixProduct) -> None:
        if not event.accumulators:
            return
        m, group = self.machine, event.group
        if not self._watching:  # only now, so that a kernel without wgmma pays nothing at each step
            self._watching = True
            m.subscribe(events.Issue, self._issue)
        if not (fenced := self._fenced[group.index]).all():
            thread = int(group.ids[np.argmin(fenced)])
            cure = "Run wgmma.fence before the first wgmma, and again after touching its registers."
            summary = f"{m.threads.name(thread)} starts a wgmma without having run wgmma.fence."
            m.report(m.fault("accumulator", summary, thread, cure=cure))
            self._fenced[group.index] = True
        mark = (m.wgmmas.committed[group.index] + 1) << _STEP_BITS | m.step.index
        self._mark(event.accumulators, group, mark)

    def _issue(self, event: events.Issue) -> None:
        m, step, group = self.machine, event.step, event.active
        if not self._marks or group is None or step.name == "wgmma" or self._marks.keys().isdisjoint(step.touches):
            return
        if step.name == "mov":
            marks = [self._marks[r][group.index] for r in step.reads if r in self._marks]
            self._mark(step.writes, group, np.maximum.reduce(marks) if marks else 0)
            return
        for register in step.touches & self._marks.keys():
            marks_here = self._marks[register][group.index]
            busy = marks_here >> _STEP_BITS > m.wgmmas.retired[group.index]
            if busy.any():
                i = int(np.argmax(busy))
                thread, wgmma = int(group.ids[i]), m.program.steps[marks_here[i] & (1 << _STEP_BITS) - 1]
                verb = "reads" if register in step.reads else "writes"
                summary = (
                    f"{m.threads.name(thread)} {verb} an accumulator ({m.program.registers[register].name}) "
                    f"while the wgmma at {m.line_of(wgmma)} may still be writing it."
                )
                m.report(m.fault("accumulator", summary, thread, other=(wgmma, thread)))
                return

    def _retire(self, event: events.AsyncWait) -> None:
        """Forget the registers that no thread's wgmma owns any longer, so that steps on them run unwatched."""
        if event.unit != "wgmma":
            return
        owned: dict[int, bool] = {}
        for marks in self._marks.values():
            if id(marks) not in owned:
                owned[id(marks)] = bool((marks >> _STEP_BITS > self.machine.wgmmas.retired).any())
        for register in [r for r, marks in self._marks.items() if not owned[id(marks)]]:
            del self._marks[register]

    def _mark(self, registers: tuple[int, ...], group: Group, mark: Array | int) -> None:
        # A wgmma's registers all get the same marks, so they share one array, which is replaced and never changed.
        replaced: dict[int, tuple[Array | None, Array]] = {}
        for register in registers:
            old = self._marks.get(register)
            if id(old) not in replaced:
                new = np.zeros(self.machine.threads.count, np.int64) if old is None else old.copy()
                new[group.index] = mark
                replaced[id(old)] = old, new
            self._marks[register] = replaced[id(old)][1]
