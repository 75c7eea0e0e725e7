"""Branches that only compute, such as the slow path of sinf. Taking one on undefined bits is not yet a fault."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from workbench.sim.machine.program import Program, Step

_LONGEST = 2000  # steps between a branch and the point where its two ways meet


@dataclass(frozen=True)
class PureBranch:
    join: int  # the step at which both ways meet
    writes: frozenset[int]  # the registers whose values depend on the way taken


@lru_cache(maxsize=256)
def pure_branch(program: Program, branch: Step) -> PureBranch | None:
    """The code that a branch chooses between, if none of it has an effect outside its thread."""
    seen: set[int] = set()
    frontier = set(branch.successors)
    while len(frontier) > 1:
        step = program.steps[min(frontier, key=lambda index: program.steps[index].rank)]
        if not _private(step) or len(seen) > _LONGEST:
            return None
        seen.add(step.index)
        frontier = (frontier | set(step.successors)) - seen
    writes = frozenset(register for index in seen for register in program.steps[index].writes)
    return PureBranch(frontier.pop(), writes) if frontier else None


def _private(step: Step) -> bool:
    opcode = step.instruction.opcode
    if step.name == "call":
        return "__internal_" in step.instruction.text  # the mathematical library's own slow paths
    own_memory = step.name == "st" and (".local" in opcode or ".param" in opcode)
    return (step.pure and not step.gate) or step.name in ("bra", "ld") or own_memory
