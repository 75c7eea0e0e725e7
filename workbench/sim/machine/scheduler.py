"""Runs a batch: groups threads by instruction, runs the group that is furthest behind, and parks the blocked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from workbench.sim.faults import KernelFault
from workbench.sim.machine import deadlock
from workbench.sim.machine.budget import Budget
from workbench.sim.machine.bursts import runner
from workbench.sim.machine.events import Burst, Issue
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group

_TIME_OUTS = 256  # rounds in which try_wait gives up, before a standstill counts as a deadlock
_TICK = 256  # steps between reports of progress


class Scheduler:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.ready = {0: Group(np.flatnonzero(machine.threads.live))}
        self.parked: dict[int, Group] = {}  # at a gate
        self.spinning: dict[int, Group] = {}  # at the top of a loop that polls memory
        self._executed = 0
        self._budget = Budget(machine)
        self._next_burst: dict[int, int] = {}  # for a step at which bursts have been short, the visit to try again at
        self._standstill: tuple[KernelFault, int] | None = None  # its report, and the effects at the time

    def run(self, gives_way: Callable[[], bool]) -> KernelFault | None:
        """Run until every thread has exited, or return the deadlock that stops them. It may be called again.

        `gives_way` is asked after each round that leaves threads spinning, and may end the turn.
        """
        m = self.machine
        try:
            return self._run(gives_way)
        except KernelFault as fault:
            if fault.kind == "trap" and self._standstill and self._standstill[1] == m.effects:
                raise self._standstill[0] from None  # a watchdog went off: the hang is the cause
            raise

    def _run(self, gives_way: Callable[[], bool]) -> KernelFault | None:
        m = self.machine
        idle_rounds = fingerprint = 0
        self._standstill, m.timing_out = None, False
        while True:
            executed, effects = self._executed, m.effects
            self._round()
            if not (self.parked or self.spinning) or (self.spinning and gives_way()):
                return None
            if m.effects != effects:
                idle_rounds, self._standstill, m.timing_out = 0, None, False
                continue
            idle_rounds += 1
            if self._standstill:
                if idle_rounds > _TIME_OUTS or self._executed == executed:
                    return self._standstill[0]
                continue

            # Nothing that another thread could see has changed. If no register has either, nothing ever will.
            repeats = self._executed == executed
            if self.spinning and (idle_rounds.bit_count() == 1 or (idle_rounds - 1).bit_count() == 1):
                previous, fingerprint = fingerprint, self._fingerprint()
                repeats = previous == fingerprint
            if repeats and not self._meet():
                self._standstill = deadlock.report(m, self.parked, self.spinning), m.effects
                idle_rounds, m.timing_out = 0, True

    def _round(self) -> None:
        """Give every waiting thread a turn, and run until all wait again."""
        steps, ready, visits = self.machine.program.steps, self.ready, self._budget.visits
        for waiting in (self.parked, self.spinning):
            while waiting:
                _join(ready, *waiting.popitem())
        while ready:
            pc = min(ready, key=lambda pc: steps[pc].rank)
            group = ready.pop(pc)
            next_rank = min([steps[other].rank for other in ready]) if ready else None
            visits[pc] += 1
            if visits[pc] < self._next_burst.get(pc, runner.FIRST_TRY) or not self._burst(pc, group, next_rank):
                self._advance(pc, group, next_rank)

    def _burst(self, pc: int, group: Group, next_rank: int | None) -> bool:
        """Run a hot loop without NumPy, if that can be done and has not proved a waste."""
        m, budget, outcome = self.machine, self._budget, None
        if m.now < runner.WARM_UP:
            return False
        unwatched = m.launch.options.bursts and len(m.handlers[Issue]) <= len(m.handlers[Burst])
        if unwatched and group.size <= runner.MAX_THREADS and not m.polled:
            outcome = m.part(runner.Bursts).run(pc, group, next_rank, m.launch.findings.room(budget.limit - m.now))
        if outcome is None or outcome.steps < runner.WORTHWHILE:
            self._next_burst[pc] = 2 * budget.visits[pc]
        if outcome is None or not outcome.steps:
            return False
        self._executed += outcome.steps
        budget.visits.update(outcome.ran)
        budget.saved += max(0, outcome.steps - outcome.effort)
        for place, arrived in outcome.groups.items():
            _join(self.ready, place, arrived)
        m.step = m.program.steps[pc]
        self._tick(group, outcome.steps)
        return True

    def _advance(self, pc: int, group: Group, next_rank: int | None) -> None:
        """Run a group in a straight line until it jumps, blocks, or is no longer the one furthest behind."""
        m, steps = self.machine, self.machine.program.steps
        undefined, on_issue = m.undefined, m.handlers[Issue]
        while True:
            step = m.step = steps[pc]
            if next_rank is not None and step.rank >= next_rank:
                _join(self.ready, pc, group)
                return
            m.now += 1
            if m.now % _TICK == 0:
                self._tick(group, _TICK)
            if step.gate and pc in self.parked:
                group = group.union(self.parked.pop(pc))

            if step.unsets:
                undefined.unset(step, group)
            if pc in undefined.branches:
                undefined.rejoin(step, group)
            active = group if step.guard is None else self._guarded(step, step.guard, group)
            if step.gate and active and (passed := step.gate(m, active)) is not None and not passed.all():
                self.parked[pc] = Group(active.ids[~passed])
                going = _without(group, self.parked[pc])
                if going is None:
                    return
                group, active = going, active.where(passed)

            self._executed += 1
            issue = Issue(step, group, active)
            for handler in on_issue:  # `m.emit`, spelt out in the hottest loop
                handler(issue)
            if active is None:
                jumps = None
            elif undefined.masks and not undefined.masks.keys().isdisjoint(step.touches):
                jumps = undefined.run(step, active)
            else:
                jumps = step.run(m, active)
            if active and jumps is not None:
                if rest := _without(group, active):
                    self._go(step, pc + 1, rest, True)
                for target, jumping in jumps:
                    self._go(step, target, jumping, step.name == "bra")
                return
            pc += 1
            if m.polled and steps[pc].rank <= step.rank:  # A loop may come round without a jump, as CUB's scan does.
                return self._go(step, pc, group, True)

    def _go(self, step: Step, target: int, group: Group, may_loop: bool) -> None:
        """Threads that poll, and are back at the top of their loop, wait there until the others have had a turn."""
        m = self.machine
        spins = m.polled and may_loop and m.program.steps[target].rank <= step.rank
        _join(self.spinning if spins else self.ready, target, group)
        m.polled &= not spins

    def _guarded(self, step: Step, guard: int, group: Group) -> Group | None:
        m = self.machine
        if guard in m.undefined.masks:
            m.undefined.decide(step, guard, group)
        values = group.of(m.registers[guard])
        return group.where(~values if step.negated else values)

    def _meet(self) -> bool:
        """Let lanes that wait at different instructions of one kind, such as two __syncwarp(), go on together."""
        m, moved = self.machine, False
        kinds: dict[str, list[tuple[Step, Group]]] = defaultdict(list)
        for pc, group in self.parked.items():
            if (step := m.program.steps[pc]).meet:
                kinds[step.instruction.opcode].append((step, group))
        for parties in kinds.values():
            m.step, m.now = parties[0][0], m.now + 1
            assert m.step.meet
            for (step, group), passed in zip(parties, m.step.meet(m, parties), strict=True):
                if going := group.where(passed):
                    del self.parked[step.index]
                    if staying := group.where(~passed):
                        self.parked[step.index] = staying
                    m.emit(Issue(step, going, going))
                    _join(self.ready, step.index + 1, going)
                    moved = True
        return moved

    def _fingerprint(self) -> int:
        groups = [
            (pc, group.ids.tobytes()) for waiting in (self.parked, self.spinning) for pc, group in waiting.items()
        ]
        return hash((self.machine.effects, *sorted(groups), *self.machine.registers.hashes().values()))

    def _tick(self, group: Group, steps: int) -> None:
        self.machine.launch.tick()
        self.machine.launch.findings.spend(steps)
        self._budget.check(group)


def _join(groups: dict[int, Group], pc: int, group: Group) -> None:
    groups[pc] = groups[pc].union(group) if pc in groups else group


def _without(group: Group, part: Group) -> Group | None:
    if part.size == group.size:
        return None
    stays = np.ones(int(group.ids[-1]) + 1, bool)
    stays[part.index] = False
    return Group(group.ids.compress(stays[group.index]))
