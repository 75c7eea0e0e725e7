"""Loops that wait for another block, and how to tell that they will go round for ever unless memory changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.sim.machine.events import Issue
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.scheduler import Scheduler

_LEAVE_NO_TRACE = ("ld", "atom", "bra", "bar", "barrier", "fence", "membar", "nanosleep", "shfl", "vote", "call", "ret")
_WAY_TO_TRAP = 64  # steps, enough for a printf


@lru_cache(maxsize=256)
def reads_global_memory(program: Program, pc: int) -> bool:
    """Whether the loops around a step may."""
    before: dict[int, list[int]] = defaultdict(list)
    for i in _closure([pc], lambda i: program.steps[i].successors):
        for successor in program.steps[i].successors:
            before[successor].append(i)
    steps = (program.steps[i] for i in _closure([pc], before.__getitem__))
    return any(step.name in ("ld", "atom", "multimem", "call") and not _is_private(step) for step in steps)


def _is_private(step: Step) -> bool:
    return any(space in step.instruction.opcode for space in (".shared", ".local", ".param"))


def _closure(start: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(), list(start)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += following(item)
    return found


@dataclass
class _Snapshot:
    """A batch between two rounds, in hashes."""

    places: int
    registers: dict[int, int]
    effects: int
    memory: int | None  # shared and local, unless nothing has changed
    #: The steps that have run since, each with whether its guard held in any thread.
    since: set[tuple[Step, bool]] = field(default_factory=set)


@dataclass(frozen=True)
class Cycle:
    """States that a batch goes round in, for as long as global memory stands still."""

    registers: frozenset[int]  # those that decide what it does
    meets: bool  # at barriers, which count as effects, so that only memory can show a change
    states: frozenset[int] = frozenset()

    def state(self, snapshot: _Snapshot) -> int:
        registers = [snapshot.registers.get(r) for r in sorted(self.registers)]
        return hash((snapshot.places, snapshot.memory if self.meets else snapshot.effects, *registers))


class Watch:
    """Looks at a batch after some rounds in a row, to find a cycle."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._snapshots: list[_Snapshot] = []

    def snapshot(self, with_memory: bool) -> _Snapshot:
        m, waiting = self._scheduler.machine, (self._scheduler.parked, self._scheduler.spinning)
        places = frozenset((pc, group.ids.tobytes()) for groups in waiting for pc, group in groups.items())
        memory = hash((m.shared.data.tobytes(), m.local.data.tobytes())) if with_memory else None
        return _Snapshot(hash(places), m.registers.hashes(), m.effects, memory)

    def look(self, had_effects: bool) -> Cycle | None:
        m, now = self._scheduler.machine, self.snapshot(with_memory=had_effects)
        ran: set[tuple[Step, bool]] = set()
        for back, then in enumerate(reversed(self._snapshots), 1):
            ran |= then.since
            meets = then.effects != now.effects
            if then.places == now.places and not (meets and (now.memory is None or _leaves_a_trace(ran))):
                cycle = Cycle(_deciding(m.program, ran), meets)
                if cycle.state(then) == cycle.state(now):
                    return Cycle(cycle.registers, meets, frozenset(map(cycle.state, self._snapshots[-back:])))
        if not self._snapshots:
            m.subscribe(Issue, self._issued)
        self._snapshots.append(now)
        return None

    def stop(self) -> None:
        if self._snapshots:
            self._scheduler.machine.handlers[Issue].remove(self._issued)
            self._snapshots = []

    def _issued(self, issue: Issue) -> None:
        self._snapshots[-1].since.add((issue.step, issue.active is not None))


def _leaves_a_trace(ran: set[tuple[Step, bool]]) -> bool:
    """Whether these steps change anything that neither registers nor shared and local memory would show."""
    done = (step for step, active in ran if active and not step.pure)
    return any(step.name not in _LEAVE_NO_TRACE and not (step.name == "st" and _is_private(step)) for step in done)


def _deciding(program: Program, ran: set[tuple[Step, bool]]) -> frozenset[int]:
    """The registers on which these steps' decisions and effects depend. A count of the turns is not among them."""
    inputs: dict[int, list[int]] = defaultdict(list)
    deciding: list[int] = []
    for step, active in ran:
        for register in step.writes:
            inputs[register] += step.reads
        if not step.pure and not _is_watchdog(program, step):
            deciding += step.touches if active or step.guard is None else [step.guard]
    return frozenset(_closure(deciding, inputs.__getitem__))


def _is_watchdog(program: Program, step: Step) -> bool:
    """Whether all that a step decides is when to give up and trap."""

    def traps(pc: int) -> bool:
        for _ in range(_WAY_TO_TRAP):
            ahead = program.steps[pc]
            if ahead.guard is not None or len(ahead.successors) != 1 or "__assertfail" in ahead.instruction.text:
                return ahead.guard is None and (ahead.name == "trap" or ahead.name == "call")
            (pc,) = ahead.successors
        return False

    return step.name == "trap" or (step.name == "bra" and step.guard is not None and any(map(traps, step.successors)))
