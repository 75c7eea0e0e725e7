"""Fuses `mul` into `add` and `sub` where ptxas does, so that `a * b - c` is rounded once, as on a GPU.

PTX allows it if neither names a rounding mode. The rule was read from ptxas's output, and checked on an H100: a product
is fused if all its uses are such sums, in its own basic block. It may pass through `mov` and `neg` on its way. A sum
takes one product at most, and those with a single use have the first choice.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Unpack

from workbench.sim import ptx
from workbench.sim.isa.arithmetic.floating import Arithmetic
from workbench.sim.isa.decode import Decoder
from workbench.sim.machine.program import Frame, Run, Step, StepFields
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group
from workbench.sim.ptx import flow, rounding

_UNROUNDED = re.compile(r"(mul|add|sub|neg)(\.ftz)?(\.sat)?\.(f32|f64|b?f16(?:x2)?)")
# ptxas fuses nothing across these, most of which it expands into branches, or across a guarded access to memory.
_BRANCHING = re.compile(r"ret|exit|call|fence|membar|(div|rcp|sqrt)\.r[nzmp]|(div|rem)\.[su]64")
_UNITS = {"0f3f800000": 1, "0fbf800000": -1, "0d3ff0000000000000": 1, "0dbff0000000000000": -1}


@dataclass(eq=False)
class _Product:
    index: int
    time: int  # its place in its block
    form: tuple[str | None, str]  # .ftz and the type, which a sum must share
    sums: list[int] = field(default_factory=list)
    needed_rounded: bool = False
    factors_change: bool = False  # before its last sum


#: For each sum, the products that it could take: with their sign, and which of its two operands they are.
_Terms = dict[int, list[tuple[_Product, int, int]]]


def contract(frame: Frame, steps: list[Step]) -> None:
    """Replace the sums of a function that ptxas fuses."""
    names = {form[1] for step in steps if (form := _UNROUNDED.fullmatch(step.instruction.opcode))}
    if "mul" not in names or names.isdisjoint(("add", "sub")):
        return
    successors = [[i - frame.start for i in step.successors] for step in steps]
    for block in _live_steps(steps, successors):
        chosen = _choose(_terms(frame, steps, *block))
        products = dict.fromkeys(product for product, _, _ in chosen.values())
        factors = {product: _factors(frame, steps, product) for product in products}
        for index, (product, sign, position) in chosen.items():
            steps[index] = _fused(_Decoder(frame, steps[index]), factors[product], sign, position)


def _live_steps(steps: list[Step], successors: list[list[int]]) -> Iterator[tuple[list[int], set[int]]]:
    """Each basic block without the steps whose results nothing uses, and the registers that are used after it."""
    blocks = flow.basic_blocks(successors, {i for i, step in enumerate(steps) if _ends_block(step)})
    needs: dict[int, set[int]] = {first: set() for first in blocks}

    def after(block: list[int]) -> set[int]:
        return set().union(*(needs[i] for i in successors[block[-1]]))

    def walk_back(block: list[int]) -> tuple[list[int], set[int]]:
        kept, live = [], after(block)
        for index in reversed(block):
            step = steps[index]
            if step.gate or not step.pure or not live.isdisjoint(step.writes):
                kept.append(index)
                live.difference_update(step.writes if step.guard is None else ())
                live.update(step.reads)
        return kept[::-1], live

    changed = True
    while changed:
        changed = False
        for first, block in reversed(blocks.items()):
            live = walk_back(block)[1]
            changed, needs[first] = changed or live != needs[first], live
    return ((walk_back(block)[0], after(block)) for block in blocks.values())


def _ends_block(step: Step) -> bool:
    return bool(_BRANCHING.match(step.instruction.opcode)) or (step.guard is not None and not step.pure)


def _terms(frame: Frame, steps: list[Step], block: list[int], used_later: set[int]) -> _Terms:
    terms: _Terms = {}
    held: dict[int | None, tuple[_Product, int]] = {}  # by register, with a sign
    written: dict[int, int] = {}  # when each register last was
    for time, index in enumerate(block):
        step = steps[index]
        plain, guarded = _UNROUNDED.fullmatch(step.instruction.opcode), step.guard is not None
        name, form = (plain[1], (plain[2], plain[4])) if plain else (None, (None, ""))
        taken = [held[register] for register in step.reads if register in held]
        result = None
        if name in ("add", "sub") and taken:
            first, second = map(_Decoder(frame, step).register, step.instruction.operands[1:])
            for position, register in enumerate((first, second)):
                if register in held:
                    product, sign = held[register]
                    product.sums.append(index)
                    product.needed_rounded |= product.form != form or product.sums[-2:] == [index, index]
                    product.factors_change |= any(
                        written.get(r, -1) >= product.time for r in steps[product.index].reads
                    )
                    terms.setdefault(index, []).append((product, sign, position))
        elif taken and not guarded and step.name == "mov" and len(step.reads) == len(step.writes) == 1:
            result = taken[0]
        elif taken and not guarded and form == taken[0][0].form and (sign := _sign_only(step, name)):
            result = taken[0][0], taken[0][1] * sign
        else:
            for product, _ in taken:
                product.needed_rounded = True
            if plain and name == "mul" and not guarded and not plain[3]:
                result = _Product(index, time, form), 1
        for register in step.writes:
            written[register] = time
            if (old := held.pop(register, None)) and guarded:
                old[0].needed_rounded = True
            if result:
                held[register] = result
    for register in used_later & held.keys():
        held[register][0].needed_rounded = True
    return terms


def _sign_only(step: Step, name: str | None) -> int:
    """1 or -1 if that is all that a step multiplies by, and ptxas sees it. Otherwise 0."""
    if name == "neg":
        return 0 if step.instruction.opcode.endswith("bf16x2") else -1
    by_unit = name == "mul" and ".sat" not in step.instruction.opcode
    return _UNITS.get(step.instruction.text.rpartition(",")[2].strip().lower(), 0) if by_unit else 0


def _choose(terms: _Terms) -> dict[int, tuple[_Product, int, int]]:
    chosen: dict[int, tuple[_Product, int, int]] = {}
    products = [product for candidates in terms.values() for product, _, _ in candidates]
    for product in sorted(products, key=lambda product: len(product.sums) > 1):
        if not product.needed_rounded and not any(index in chosen for index in product.sums):
            chosen |= {i: term for i in product.sums for term in terms[i] if term[0] is product}
    return chosen


class _Decoder(Decoder):
    """Also takes a register by its number, since a factor may be declared in another scope than the sum."""

    def __init__(self, frame: Frame, step: Step) -> None:
        super().__init__(frame, step.instruction, step.name)
        self.original = step

    def register(self, operand: ptx.Operand) -> int | None:
        numbered = isinstance(operand, ptx.Name) and operand.text.isdigit() and operand.text
        return int(numbered) if numbered else super().register(operand)

    def step(self, run: Run, **fields: Unpack[StepFields]) -> Step:
        step = super().step(run, **fields)
        step.index, step.family = self.original.index, self.original.family
        return step


def _factors(frame: Frame, steps: list[Step], product: _Product) -> list[ptx.Operand]:
    """The operands that hold a product's factors at its sums. If need be, the product now keeps copies of them."""
    d = _Decoder(frame, steps[product.index])
    factors = d.operands[1:]
    if not product.factors_change:
        return [x if (number := d.register(x)) is None else ptx.Name(str(number)) for x in factors]
    kind, multiply = Arithmetic(d).kind, d.original.run
    bits = frame.program.registers[d.original.writes[0]].type
    copies: list[ptx.Operand] = [
        ptx.Name(str(frame.register(None, f"factor {x} of {product.index}", bits))) for x in "ab"
    ]
    d.destination(kind)
    moves = [(d.destination(kind, copy), d.source(kind)) for copy in copies]

    def run(m: Machine, g: Group) -> None:
        for write, read in moves:
            write(m, g, read(m, g))
        multiply(m, g)

    steps[product.index] = d.step(run, pure=True)
    return copies


def _fused(d: _Decoder, factors: list[ptx.Operand], sign: int, position: int) -> Step:
    signs = [1, -1 if d.name == "sub" else 1]
    a_sign, c_sign = sign * signs[position], signs[1 - position]
    d.operands[1:] = [*factors, d.operands[2 - position]]
    op = Arithmetic(d)
    build, fma = (op.natively, rounding.fma32) if op.native and op.kind == "f32" else (op.exactly, op.fused)
    return build(lambda a, b, c: fma(a if a_sign > 0 else -a, b, c if c_sign > 0 else -c), 3)
