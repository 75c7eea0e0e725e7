"""Loops that wait for another block, and how to tell that they will go round for ever unless memory changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from workbench.sim.machine.program import Program, Step

if TYPE_CHECKING:
    from workbench.sim.machine.scheduler import Scheduler

_READS = ("ld", "atom", "multimem")
_LEAVE_NO_TRACE = ("ld", "atom", "bra", "bar", "barrier", "fence", "membar", "nanosleep", "shfl", "vote", "redux")


@dataclass(frozen=True)
class Loop:
    """All the steps from which a thread can come back to one step."""

    polls_global_memory: bool
    #: The registers that decide what it does. A count of its turns is not among them. None if it makes calls.
    registers: frozenset[int] | None
    #: Whether it has a barrier. Arrivals count as effects, so those then say nothing of its progress.
    meets: bool
    #: Whether all that it changes shows in those registers, or in shared or local memory.
    leaves_no_trace: bool


@lru_cache(maxsize=256)
def loop_at(program: Program, pc: int) -> Loop:
    before: dict[int, list[int]] = defaultdict(list)
    ahead = _closure([pc], lambda i: program.steps[i].successors)
    for i in ahead:
        for successor in program.steps[i].successors:
            before[successor].append(i)
    steps = [program.steps[i] for i in _closure([pc], before.__getitem__)]
    inputs: dict[int, list[int]] = defaultdict(list)
    for step in steps:
        for register in step.writes:
            inputs[register] += step.reads
    deciding = (r for step in steps if not step.pure for r in step.touches)
    calls = any(step.name == "call" for step in program.steps)
    return Loop(
        calls or any(step.name in _READS and not _is_private(step) for step in steps),
        None if calls else frozenset(_closure(deciding, inputs.__getitem__)),
        any(step.name in ("bar", "barrier") for step in steps),
        not calls and all(s.pure or s.name in _LEAVE_NO_TRACE or (s.name == "st" and _is_private(s)) for s in steps),
    )


def _is_private(step: Step) -> bool:
    return any(space in step.instruction.opcode for space in (".shared", ".local", ".param"))


def _closure(start: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(), list(start)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += following(item)
    return found


def state(scheduler: Scheduler) -> int:
    """A hash of all that decides what a batch's waiting threads do next, global memory aside."""
    m, groups = scheduler.machine, sorted([*scheduler.parked.items(), *scheduler.spinning.items()], key=lambda g: g[0])
    loops = [loop_at(m.program, pc) for pc, _ in groups]
    registers = {r for loop in loops for r in (m.registers if loop.registers is None else loop.registers)}
    memory: object = m.effects
    if any(loop.meets for loop in loops) and all(loop.leaves_no_trace for loop in loops):
        memory = m.shared.data.tobytes(), m.local.data.tobytes()
    places = [(pc, group.ids.tobytes()) for pc, group in groups]
    return hash((memory, *places, *(m.registers[r].tobytes() for r in sorted(registers))))
