"""Registers that a wgmma in flight still owns."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

_STEP_BITS = 20


class _Marks(dict[int, Array]):
    """For each register and thread: (commit group + 1) << 20 | step, of the last wgmma that used it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def mark(self, registers: tuple[int, ...], group: Group, mark: Array | int) -> None:
        # A wgmma's registers all get the same marks, so they share one array, which is replaced and never changed.
        replaced: dict[int, tuple[Array | None, Array]] = {}
        for register in registers:
            old = self.get(register)
            if id(old) not in replaced:
                new = np.zeros(self.machine.threads.count, np.int64) if old is None else old.copy()
                new[group.index] = mark
                replaced[id(old)] = old, new
            self[register] = replaced[id(old)][1]

    def retire(self) -> None:
        """Forget the registers that no thread's wgmma owns any longer, so that steps on them run unwatched."""
        owned: dict[int, bool] = {}
        for marks in self.values():
            if id(marks) not in owned:
                owned[id(marks)] = bool((marks >> _STEP_BITS > self.machine.wgmmas.retired).any())
        for register in [r for r, marks in self.items() if not owned[id(marks)]]:
            del self[register]

    def owner(self, registers: Iterable[int], group: Group) -> tuple[int, int, Step] | None:
        """One of these registers, a thread in which a wgmma in flight has it, and that wgmma."""
        for register in self.keys() & registers:
            marks = self[register][group.index]
            if (busy := marks >> _STEP_BITS > self.machine.wgmmas.retired[group.index]).any():
                i = int(np.argmax(busy))
                return register, int(group.ids[i]), self.machine.program.steps[marks[i] & (1 << _STEP_BITS) - 1]
        return None


class Accumulators:
    """Until its wait, nothing may touch a wgmma's accumulators, or write the registers that hold its A.

    Compilers copy accumulators between virtual registers at the end of a loop, and ptxas removes the copies. So a
    `mov` is no use of its source: it hands the mark on. Into A, it counts if it changes the value.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, self._sums, self._a = machine, _Marks(machine), _Marks(machine)
        machine.subscribe(events.MatrixProduct, self._product)
        machine.subscribe(events.AsyncWait, self._retire)
        self._watching = False

    def _product(self, event: events.MatrixProduct) -> None:
        if not event.accumulators:
            return
        m, group = self.machine, event.group
        if not self._watching:  # only now, so that a kernel without wgmma pays nothing at each step
            self._watching = True
            m.subscribe(events.Issue, self._issue)
        self._check_sums(event.a_registers, group)
        self._check_a(event.accumulators if self._a else (), group)
        mark = (m.wgmmas.committed[group.index] + 1) << _STEP_BITS | m.step.index
        self._sums.mark(event.accumulators, group, mark)
        self._a.mark(event.a_registers, group, mark)

    def _issue(self, event: events.Issue) -> None:
        step, group = event.step, event.active
        if not self._sums or group is None or step.name == "wgmma":
            return
        if self._a and not self._a.keys().isdisjoint(step.writes) and (changing := self._changing(step, group)):
            self._check_a(step.writes, changing)
        if self._sums.keys().isdisjoint(step.touches):
            return
        if step.name == "mov":
            marks = [self._sums[r][group.index] for r in step.reads if r in self._sums]
            self._sums.mark(step.writes, group, np.maximum.reduce(marks) if marks else 0)
        else:
            self._check_sums(step.touches, group)

    def _changing(self, step: Step, group: Group) -> Group | None:
        """The threads in which a step really writes its result."""
        if step.name != "mov":
            return group
        m = self.machine
        before = {register: m.registers[register][group.index].copy() for register in step.writes}
        step.run(m, group)
        changed = np.any([m.registers[register][group.index] != old for register, old in before.items()], axis=0)
        for register, old in before.items():
            m.registers[register][group.index] = old
        return group.where(changed)

    def _check_sums(self, registers: Iterable[int], group: Group) -> None:
        if found := self._sums.owner(registers, group):
            verb = "reads" if found[0] in self.machine.step.reads else "writes"
            self._report(f"{verb} an accumulator", "writing", *found)

    def _check_a(self, registers: Iterable[int], group: Group) -> None:
        if found := self._a.owner(registers, group):
            cure = "Run wgmma.wait_group for that wgmma before loading A again, or alternate two sets of registers."
            self._report("writes a register of A", "reading", *found, cure)

    def _report(self, deed: str, use: str, register: int, thread: int, wgmma: Step, cure: str | None = None) -> None:
        m = self.machine
        summary = (
            f"{m.threads.name(thread)} {deed} ({m.program.registers[register].name}) "
            f"while the wgmma at {m.line_of(wgmma)} may still be {use} it."
        )
        m.report(m.fault("accumulator", summary, thread, other=(wgmma, thread), cure=cure))

    def _retire(self, event: events.AsyncWait) -> None:
        if event.unit == "wgmma":
            self._sums.retire()
            self._a.retire()
