"""Which argument an instruction's address was computed from.

Slices of one array lie side by side. An address alone cannot show that an index ran from one into the next, but the
code can: it is read once, without regard to the order of its instructions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from workbench.sim import ptx

if TYPE_CHECKING:
    from workbench.sim.machine.program import Program, Step

#: An argument's position, the kernel's parameters themselves, or anything else.
Root = int | str
PARAMETERS, UNKNOWN = "parameters", "unknown"

_CARRY = ("add", "sub", "mad", "mov", "cvta", "selp", "slct", "and", "or", "xor", "min", "max")
_GIVE_NUMBERS = ("mul", "shl", "shr", "cvt", "div", "rem", "neg", "not", "abs", "fma")


class Provenance:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._held: dict[int, set[Root]] = defaultdict(set)
        self._roots: dict[Step, frozenset[Root]] = {}

    def roots(self, step: Step) -> frozenset[Root]:
        """All that the addresses of a step may stem from."""
        if step not in self._roots:
            pointers = (r for r in self._wide(step.reads) if r not in step.payload)
            self._roots[step] = frozenset(root for r in pointers for root in self._held.get(r, ()))
        return self._roots[step]

    def read(self, steps: list[Step]) -> None:
        """Follow the pointers of one function. What it is passed, or loads, is unknown."""
        users: dict[int, list[int]] = defaultdict(list)
        pending: list[tuple[int, Root]] = []
        for step in steps:
            for result in self._wide(step.writes):
                pending += [(result, root) for root in self._sources(step)]
                for register in self._wide(step.reads) if step.name in _CARRY else ():
                    users[register].append(result)
        while pending:
            register, held = pending.pop()
            if held not in self._held[register]:
                self._held[register].add(held)
                pending += [(result, held) for result in users[register]]

    def _wide(self, registers: tuple[int, ...]) -> list[int]:
        return [r for r in registers if self._program.registers[r].dtype.itemsize == 8]

    def _sources(self, step: Step) -> Iterator[Root]:
        """The roots that a step brings in by itself."""
        operands, parameters = step.instruction.operands[1:], self._program.entry.parameters
        variable = _variable(step, operands[0]) if operands else None
        if step.name == "ld" and variable in parameters and variable and variable.size == 8:
            yield parameters.index(variable)
        elif step.name in _CARRY and variable:
            yield PARAMETERS if variable in parameters else UNKNOWN
        elif step.name not in _CARRY + _GIVE_NUMBERS or any(isinstance(o, ptx.Vector) for o in operands):
            yield UNKNOWN


def _variable(step: Step, operand: ptx.Operand) -> ptx.Variable | None:
    base = operand.base if isinstance(operand, ptx.Address) else operand
    name = base.text if isinstance(base, ptx.Name) else ""
    return next((scope.variables[name] for scope in step.instruction.scope.chain() if name in scope.variables), None)
