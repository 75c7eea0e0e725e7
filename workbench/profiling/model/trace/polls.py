"""Loops that wait for another thread's write to global memory. The writer may be in a block that is never run."""

from __future__ import annotations

import re
from functools import lru_cache

from workbench.profiling.model.trace import sites
from workbench.sim.faults import KernelFault
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.scheduler import Scheduler
from workbench.sim.ptx import flow

_POLL = re.compile(r"ld\..*\b(volatile|relaxed|acquire|mmio)\b|atom\..*\b(cas|exch|or)\b")


def polls(step: Step) -> bool:
    return bool(_POLL.match(step.instruction.opcode)) and sites.space_of(step) in ("global", None)


@lru_cache(maxsize=256)
def way_out(program: Program, index: int) -> int | None:
    """Where the innermost loop at a step leads once its poll has succeeded. None if no poll can end that loop."""
    steps = program.steps
    ranks = min((loop for loop in program.loops() if steps[index].rank in loop), key=len, default=range(0))
    body = [step for step in steps if step.rank in ranks]
    watched = flow.reachable(
        (register for step in filter(polls, body) for register in step.writes),
        lambda register: [result for step in body if register in step.reads for result in step.writes],
    )
    outside = (steps[to] for step in body if step.guard in watched for to in step.successors)
    return min((step.index for step in outside if step.rank not in ranks and step.name != "trap"), default=None)


def run_without_waiting(scheduler: Scheduler, patience: int) -> KernelFault | None:
    """Run a batch. Threads leave a polling loop when nothing has changed for `patience` rounds. Gives any deadlock."""
    m, effects, idle = scheduler.machine, -1, 0

    def polling() -> dict[int, int]:
        return {at: out for at in scheduler.spinning if (out := way_out(m.program, at)) is not None}

    def stuck() -> bool:
        nonlocal effects, idle
        idle, effects = (idle + 1) * (m.effects == effects), m.effects
        return idle >= patience and bool(polling())

    while (deadlock := scheduler.run(stuck)) or scheduler.spinning:
        if not (loops := polling()):
            return deadlock
        for at, out in loops.items():
            group = scheduler.spinning.pop(at)
            scheduler.ready[out] = scheduler.ready[out].union(group) if out in scheduler.ready else group
    return None
