"""Which threads of a cluster can make no use of what they load, as far as the program's text shows.

Triton gives a tensor with fewer elements than the block has threads to several threads each. All of them load it, and
only the first stores: `@(tid & 96) == 0 st.global`. So in `x += 1`, the others' loads meet that store, and do no harm.
With `num_ctas`, the other blocks of the cluster may have copies too.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from functools import cache, lru_cache

import numpy as np

from workbench.sim import ptx
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.threads import WARP, Array, Shape

_ARITHMETIC: dict[str, np.ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "add": np.add}
_ARITHMETIC |= {"sub": np.subtract, "shl": np.left_shift, "shr": np.right_shift, "mov": np.positive}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ACROSS_A_WARP = ("shfl", "redux", "vote")
_LONGEST = 200  # instructions that a branch skips
_DEEPEST = 12  # instructions between a predicate and the thread's index


class _Guards:
    """What follows for a register from the thread's index and its block's rank alone."""

    def __init__(self, program: Program, shape: Shape) -> None:
        ranks, slots = np.divmod(np.arange(shape.cluster_size * shape.slots, dtype=np.uint32), shape.slots)
        self._program, self._special = program, {"%tid.x": slots % shape.block[0], "%cluster_ctarank": ranks}
        self.everyone = np.ones(len(slots), bool)
        self.writers: dict[int, list[Step]] = defaultdict(list)
        for step in program.steps:
            for register in step.writes:
                self.writers[register].append(step)
        self.may_hold = cache(self._may_hold)

    def _only_writer(self, register: int | None, depth: int) -> Step | None:
        writers = self.writers.get(register, []) if register is not None and depth < _DEEPEST else []
        return writers[0] if len(writers) == 1 and writers[0].guard is None and len(writers[0].writes) == 1 else None

    def _register(self, step: Step, operand: ptx.Operand) -> int | None:
        named = operand.text if isinstance(operand, ptx.Name) and not operand.negated else None
        return next((r for r in step.reads if self._program.registers[r].name == named), None)

    def _value(self, step: Step, operand: ptx.Operand, depth: int) -> Array | None:
        if isinstance(operand, ptx.Number):
            value = operand.value
            return np.full_like(self.everyone, value & 0xFFFFFFFF, np.uint32) if isinstance(value, int) else None
        if isinstance(operand, ptx.Name) and operand.text in self._special:
            return self._special[operand.text]
        maker = self._only_writer(self._register(step, operand), depth)
        if maker and maker.instruction.opcode == "bfe.u32" and (values := self._of(maker, depth)):
            return values[0] >> values[1] & (1 << values[2]) - 1
        if maker and maker.name in _ARITHMETIC and (values := self._of(maker, depth)):
            return _ARITHMETIC[maker.name](*values).view(np.uint32)
        return None

    def _of(self, step: Step, depth: int) -> list[Array]:
        """The operands of a plain instruction on 32-bit integers, if all are known."""
        *_, kind = parts = step.instruction.opcode.split(".")
        if kind not in ("b32", "u32", "s32") or len(parts) != 2 + (step.name == "setp"):
            return []
        values = [self._value(step, operand, depth + 1) for operand in step.instruction.operands[1:]]
        known = [value.view(np.int32 if kind == "s32" else np.uint32) for value in values if value is not None]
        return known if len(known) == len(values) else []

    def _may_hold(self, predicate: int | None, depth: int = 0) -> Array:
        """The threads in which it can be true."""
        if not (maker := self._only_writer(predicate, depth)):
            return self.everyone
        if maker.instruction.opcode == "and.pred":
            first, second = (self.may_hold(self._register(maker, o), depth + 1) for o in maker.instruction.operands[1:])
            return first & second
        compare = _COMPARISONS.get(maker.instruction.opcode.split(".")[1]) if maker.name == "setp" else None
        return compare(*values) if compare and (values := self._of(maker, depth)) else self.everyone

    def may_run(self, step: Step) -> Array:
        return self.everyone if step.negated else self.may_hold(step.guard)


@lru_cache(maxsize=32)
def users(program: Program, shape: Shape) -> dict[Step, Array]:
    """For each load whose value can have an effect in only some of a cluster's threads, a mask of those."""
    guards = _Guards(program, shape)
    if all(guards.may_run(step).all() for step in program.steps if step.name in ("st", "atom", "red")):
        return {}
    bodies = {step: body for step in program.steps if (body := _decided_by(step, program.steps))}
    branches: dict[Step, list[Step]] = defaultdict(list)  # that decide whether a step runs
    for branch, body in bodies.items():
        for step in body:
            branches[step].append(branch)
    earliest = {step.rank: step.rank for step in program.steps}  # the lowest rank that can follow a rank
    for loop in sorted(program.loops(), key=lambda loop: loop.start):
        earliest |= dict.fromkeys(loop, earliest[loop.start])

    matters: dict[Step, Array] = defaultdict(lambda: ~guards.everyone)  # the threads that use a step's outcome
    effects = (step for step in program.steps if not (_passes_on(step) or step in bodies or _only_jumps(step)))
    pending = [(step, guards.may_run(step)) for step in effects]
    while pending:
        step, threads = pending.pop()
        registers = {*step.reads, *step.payload, *([] if step.guard is None else [step.guard])}
        makers = (maker for r in registers for maker in guards.writers[r] if earliest[maker.rank] <= step.rank)
        for cause in (*makers, *branches.get(step, ())):
            if (threads & ~matters[cause]).any():
                now = matters[cause] = matters[cause] | threads
                if cause.name in _ACROSS_A_WARP:
                    pending.append((cause, now.reshape(-1, WARP).any(axis=1).repeat(WARP)))
                elif cause in bodies or _passes_on(cause):
                    pending.append((cause, now))
    return {step: mask for step, mask in matters.items() if step.name == "ld" and not mask.all()}


def _decided_by(branch: Step, steps: list[Step]) -> list[Step]:
    """The steps between a branch and the place where its two ways meet again, if they are few and have no loop."""
    if branch.name != "bra" or branch.guard is None:
        return []
    body, ways = list[Step](), {branch}
    while not body or len(ways) > 1:
        body.append(step := min(ways, key=lambda way: way.rank))
        following = {steps[index] for index in step.successors}
        loops = any(way.rank <= step.rank for way in following)
        if loops or step.name in ("ret", "exit", "trap", "call", "brx") or len(body) > _LONGEST:
            return []
        ways = ways - {step} | following
    return body[1:]


def _only_jumps(step: Step) -> bool:
    return step.name == "bra" and step.guard is None


def _passes_on(step: Step) -> bool:
    """Whether its only effect is on registers."""
    return (step.pure and step.family.startswith("arithmetic")) or step.name in _ACROSS_A_WARP
