"""wgmma.fence must come before a thread's first wgmma, and between any other use of a wgmma's registers and it."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.flow import reachable

_CURE = "Run wgmma.fence before the first wgmma, and again after touching its registers."


class WgmmaFences:
    """Compilers move arithmetic below a fence that was written after it, and ptxas orders that itself.

    So a later fence counts as missing only if none has run since the last wait, or if a load comes after it.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._fenced, self._waited = np.zeros((2, machine.threads.count), bool)
        self._watched = _unfenced_uses(machine.program)
        self._touched: dict[int, Array] = {}  # register -> for each thread, 1 + the step that has since the fence
        machine.subscribe(events.RegisterFence, self._fence)
        machine.subscribe(events.MatrixProduct, self._product)
        if self._watched:
            machine.subscribe(events.AsyncWait, self._wait)
            machine.subscribe(events.Issue, self._issue)

    def _fence(self, event: events.RegisterFence) -> None:
        self._fenced[event.group.index], self._waited[event.group.index] = True, False
        for steps in self._touched.values():
            steps[event.group.index] = 0

    def _wait(self, event: events.AsyncWait) -> None:
        if event.unit == "wgmma":
            self._waited[event.group.index] = True

    def _issue(self, event: events.Issue) -> None:
        step, group = event.step, event.active
        if group is None or step not in self._watched:
            return
        mark: Array | int = step.index + 1
        if step.name == "mov" and step.reads:  # ptxas removes copies, so they only hand marks on
            sources = [self._touched[r][group.index] for r in step.reads if r in self._touched]
            mark = np.maximum.reduce(sources) if sources else 0
        for register in self._watched[step]:
            self._touched.setdefault(register, np.zeros(self.machine.threads.count, np.int32))[group.index] = mark

    def _product(self, event: events.MatrixProduct) -> None:
        m, group = self.machine, event.group
        if not event.accumulators:
            return
        if not (fenced := self._fenced[group.index]).all():
            thread = int(group.ids[np.argmin(fenced)])
            summary = f"{m.threads.name(thread)} starts a wgmma without having run wgmma.fence."
            m.report(m.fault("accumulator", summary, thread, cure=_CURE))
            self._fenced[group.index] = True
            return
        for register in sorted(self._touched.keys() & {*event.accumulators, *event.a_registers}):
            marks = self._touched[register][group.index]
            i = int(np.argmax(marks))
            thread, step = int(group.ids[i]), m.program.steps[marks[i] - 1]
            if marks[i] and (self._waited[thread] or _loads(step)):
                what = "an accumulator" if register in event.accumulators else "a register of A"
                summary = (
                    f"{m.threads.name(thread)} starts a wgmma, but touched {what} "
                    f"({m.program.registers[register].name}) at {m.line_of(step)}, and has run no wgmma.fence since."
                )
                m.report(m.fault("accumulator", summary, thread, other=(step, thread), cure=_CURE))
                return


def _loads(step: Step) -> bool:
    """Whether it is a load that no compiler moves across a fence."""
    return step.name in ("ld", "ldmatrix") and {"param", "const", "nc"}.isdisjoint(step.instruction.opcode.split("."))


@lru_cache(maxsize=32)
def _unfenced_uses(program: Program) -> dict[Step, frozenset[int]]:
    """The steps that may touch a wgmma's registers with no fence before it, and those registers. Mostly none."""
    wgmmas = [step for step in program.steps if step.instruction.opcode.startswith("wgmma.mma_async")]
    before: dict[int, list[Step]] = defaultdict(list)
    copied_from: dict[int, list[int]] = defaultdict(list)
    for step in program.steps if wgmmas else ():
        for successor in () if step.instruction.opcode.startswith("wgmma.fence") else step.successors:
            before[successor].append(step)
        for register in step.writes if step.name == "mov" else ():
            copied_from[register] += step.reads
    window = reachable(wgmmas, lambda step: before[step.index])
    operands = reachable((r for step in wgmmas for r in step.payload), copied_from.__getitem__)
    sums = reachable((r for step in wgmmas for r in step.writes), copied_from.__getitem__)
    uses = {
        step: frozenset(operands.intersection(step.writes) | sums.intersection(step.reads * (step.name != "mov")))
        for step in window
        if step.name != "wgmma"
    }
    uses = {step: registers for step, registers in uses.items() if registers}
    waits = any(step.instruction.opcode.startswith("wgmma.wait_group") for step in window)
    return uses if waits or any(map(_loads, uses)) else {}
