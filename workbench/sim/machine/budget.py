"""When a batch that is still running counts as being in an endless loop.

A budget that the user gives is a number of steps. By default it is time that is short, so a step in a burst counts for
less, and a loop whose counter is closing in on its bound may finish.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from workbench.sim import ptx
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.types import BITS, INTEGERS

MAX_STEPS = 100_000_000
PATIENCE = 2_000_000  # of the scheduler's own steps, or as long in bursts
_WATCH = 8  # the loops are watched for the last eighth of that, and again for as long each time that they are let off


class Budget:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._given = machine, machine.launch.options.budget
        self.limit = self._given or MAX_STEPS
        #: How often threads have set out from each step, after a jump or a wait. A burst visits each of its steps once.
        self.visits: Counter[int] = Counter()
        self.saved = 0.0  # steps that bursts did not pay for
        self._next_look = PATIENCE - PATIENCE // _WATCH
        self._last_look: tuple[int, Counter[int], dict[Step, Array]] | None = None

    def check(self, group: Group) -> None:
        m = self.machine
        if m.now > self.limit or (not self._given and m.now - self.saved > self._next_look and not self._advancing()):
            thread = int(group.ids[0])
            after = (
                f"{self.limit:,} steps, the budget" if m.now > self.limit else f"{m.now:,} steps, with no end in sight"
            )
            raise m.fault("budget", f"{m.threads.name(thread)} is still running after {after}.", thread)

    def _advancing(self) -> bool:
        """Whether, since the last look, the threads came to new code or a loop that they are in neared its end."""
        m = self.machine
        gaps = {step: _gaps(m, step) for step in m.program.steps if _compares_integers(step)}
        last, self._last_look = self._last_look, (m.now, self.visits.copy(), gaps)
        self._next_look += PATIENCE // _WATCH
        if last is None:
            return True
        then, visits, before = last
        if self.visits.keys() - visits.keys():
            return True
        ranks = [m.program.steps[index].rank for index in self.visits - visits]
        loops = m.program.loops()
        turning = {min((loop for loop in loops if rank in loop), key=len, default=range(0)) for rank in ranks}
        outermost = [a for a in turning if a and not any(b != a and a[0] in b and a[-1] in b for b in turning)]
        for step in (step for loop in outermost for step in _exit_tests(m, loop) if step in before):
            closed = before[step] - gaps[step]
            if closed.any() and (closed >= 0).all():
                left = (gaps[step][closed > 0] / closed[closed > 0]).max() * (m.now - then)
                if m.now + left <= MAX_STEPS:
                    return True
        return False


def _compares_integers(step: Step) -> bool:
    return step.name == "setp" and step.instruction.opcode.rpartition(".")[2] in INTEGERS + BITS and bool(step.reads)


def _gaps(m: Machine, comparison: Step) -> Array:
    """How far apart its two operands are, in each thread."""
    literals = [int(x.value) for x in comparison.instruction.operands[1:3] if isinstance(x, ptx.Number)]
    first = m.registers[comparison.reads[0]]
    second = np.uint64(literals[0] % (1 << 64)) if literals else m.registers[comparison.reads[:2][-1]]
    return np.abs((first.astype(np.uint64) - second).astype(f"i{first.itemsize}").astype(np.float64))


def _exit_tests(m: Machine, loop: range) -> list[Step]:
    """The steps in a loop that compute the guards of its ways out."""
    steps = m.program.steps
    body = [step for step in steps if step.rank in loop]
    guards = {
        s.guard for s in body if s.name in ("ret", "exit") or any(steps[i].rank not in loop for i in s.successors)
    }
    tests = []
    for step in sorted(body, key=lambda step: -step.rank):
        if not guards.isdisjoint(step.writes):
            tests.append(step)
            guards |= {register for register in step.reads if m.program.registers[register].type == "pred"}
    return tests
