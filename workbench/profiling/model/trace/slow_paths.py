"""How often each division and square root leaves its fast path.

The assembler's sequence for them holds only for ordinary numbers. If one lane has a zero, a tiny number or an infinity,
its warp calls a subroutine, which takes several times as long. So a few blocks compute those operands.
"""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from workbench.profiling.model.trace import slicing
from workbench.profiling.model.trace.sampling import Sampler, Stop, spread
from workbench.sim import isa
from workbench.sim.isa.decode import Decoder
from workbench.sim.machine import events
from workbench.sim.machine.program import Frame, Program, Reader, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, run_starts

_ROUNDED = re.compile(r"(?:div|sqrt|rcp)\.r[nzmp].*\.(f32|f64)")
_LEAST_ORDINARY = {4: 2.0**-101, 8: 2.0**-969}  # by bytes, from the machine code of sqrtf and of a double division
_THREADS, _STEPS = 1 << 12, 10_000  # that are looked at


def slow_shares(sampler: Sampler) -> dict[int, float]:
    """By line of the PTX, the share of a warp's turns that take the slow path.

    If every lane always would, its operand is taken to stem from untouched zeros, and the line is left out.
    """
    kernel = sampler.kernel
    calls = kernel.by_line.keys() & kernel.alignment.calls.values()
    lines = {line for line in calls if _ROUNDED.match(kernel.by_line[line].opcode)}
    if not lines:
        return {}
    operands: dict[Step, Reader] = {}
    turns, slow, ordinary = Counter[int](), Counter[int](), set[int]()

    def cut(frame: Frame, steps: list[Step]) -> None:
        found = slicing.Slice(frame, steps, {}, frozenset())
        for step in steps:
            if step.instruction.ptx_line in lines and (rounded := _ROUNDED.match(step.instruction.opcode)):
                d = Decoder(frame, step.instruction, step.name)
                operands[step] = d.sources(rounded[1], items=d.operands[1:])
        own = operands.keys() & steps
        needed = found.needed | found.behind([], [register for step in own for register in step.reads])
        slicing.skip_the_rest(steps, {step for step in needed if not slicing.is_product(step)} | {steps[-1]}, own)

    def subscribe(m: Machine) -> None:
        def issue(event: events.Issue) -> None:
            if m.now > _STEPS:
                raise Stop
            if event.step in operands and (group := event.active):
                line, bits = event.step.instruction.ptx_line, operands[event.step](m, group)
                sizes = np.abs(bits.view(f"f{bits.itemsize}"))
                fits = group.spread(((sizes >= _LEAST_ORDINARY[bits.itemsize]) & np.isfinite(sizes)).all(axis=-1))
                turns[line] += len(group.warps)
                slow[line] += int(run_starts(group.ids[~fits] // WARP).sum())
                ordinary.update([line] * bool(fits.any()))

        m.subscribe(events.Issue, issue)

    program = Program(kernel.program.module, sampler.binary.entry, isa.decode_step, [cut])
    sampler.look(spread(sampler.total, max(_THREADS // sampler.threads, 2)), subscribe, program)
    return {line: slow[line] / turns[line] for line in ordinary if slow[line]}
