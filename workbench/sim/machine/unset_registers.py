"""The registers that a function may read before it has set them, as it does for `float sum;`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from workbench.sim.ptx import flow

if TYPE_CHECKING:
    from workbench.sim.machine.program import Frame, Step


def find(frame: Frame, steps: list[Step], successors: list[list[int]]) -> None:
    """Give each to the `unsets` of a step outside all loops that comes before all its uses.

    The last such step is best. Threads of another role never get there, and undefined bits are slow to follow.
    """
    own = [number for (scope, _), number in frame.registers.items() if scope]
    places = {number: place for place, number in enumerate(own)}

    def mask(registers: Iterable[int | None]) -> int:
        return sum(1 << places[register] for register in set(registers) if register in places)

    reads, writes = [mask((*s.reads, s.guard)) for s in steps], [mask(s.writes) * (s.guard is None) for s in steps]
    if not (unset := flow.read_before_written(successors, reads, writes)):
        return
    (starts, dominators), loops = flow.dominators(successors), frame.program.loops()
    outside = sum(1 << i for i, start in enumerate(starts) if not any(steps[start].rank in loop for loop in loops))
    registers = {number for number in own if unset >> places[number] & 1}
    before, readers = dict.fromkeys(registers, outside | 1), dict[int, "Step"]()
    for node, blocks in dominators.items():
        step = steps[node]
        for register in registers.intersection((*step.touches, step.guard)):
            before[register] &= blocks
            if register in step.reads or register == step.guard:
                readers.setdefault(register, step)
    for register, blocks in before.items():
        if blocks != 1 or outside & 1:  # or else the function begins with a loop
            steps[starts[blocks.bit_length() - 1]].unsets += ((register, readers[register]),)
