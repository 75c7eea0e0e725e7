"""A thread's local arrays lie side by side, so each pointer to one carries its number in some spare bits.

The number goes wherever the pointer does: into a function, a struct or memory. 0 stands for all of local memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from workbench.sim import ptx
from workbench.sim.machine.threads import Array

SHIFT = 21  # well above local memory's 512 KiB, so that an index out of range leaves the number as it is
_MOST = 1 << 31 - SHIFT  # a local address may be held in 32 bits


def number_of(addresses: Array) -> Array:
    return addresses + (1 << SHIFT - 1) >> SHIFT


class LocalArrays:
    def __init__(self) -> None:
        #: By number: an array's first byte and its end.
        self.spans: list[tuple[int, int]] = [(0, 0)]

    def numbered(self, body: list[ptx.Instruction], places: Mapping[ptx.Variable, int]) -> list[ptx.Instruction]:
        """A function's instructions. Those that take a local array's address now add its number.

        NVVM packs a function's arrays into one `__local_depot`, and forms each one's address by `add.u64` from the
        stack pointer. It adds indices with `add.s64`. An array therefore ends where the next begins.
        """
        variables = {variable.name: variable for variable in places if variable.space == "local"}
        if not variables:
            return body
        depot = next((v for v in variables.values() if v.name.startswith("__local_depot")), None)
        offsets = {_offset_in_depot(instruction) for instruction in body} if depot else set()
        ends = dict(itertools.pairwise(sorted({*(x for x in offsets if x is not None), depot.size if depot else 0})))
        numbers: dict[tuple[int, int], int] = {}

        def tag(start: int, size: int) -> int:
            if (start, size) not in numbers and len(self.spans) < _MOST:
                numbers[start, size] = len(self.spans)
                self.spans.append((start, start + size))
            return numbers.get((start, size), 0) << SHIFT

        def rewritten(instruction: ptx.Instruction) -> ptx.Instruction:
            last: ptx.Operand
            if depot and (offset := _offset_in_depot(instruction)) is not None and offset in ends:
                last = ptx.Number(offset + tag(places[depot] + offset, ends[offset] - offset))
            elif isinstance(name := _moved(instruction), ptx.Name):
                scopes = instruction.scope.chain() if name.text in variables else ()
                variable = next((scope.variables[name.text] for scope in scopes if name.text in scope.variables), None)
                if variable is None or variable is depot or variable.space != "local" or variable not in places:
                    return instruction
                last = replace(name, offset=name.offset + tag(places[variable], variable.size))
            else:
                return instruction
            return replace(instruction, operands=(*instruction.operands[:-1], last))

        return list(map(rewritten, body))


def _moved(instruction: ptx.Instruction) -> ptx.Operand | None:
    return (
        instruction.operands[-1] if instruction.operands and instruction.opcode.startswith(("mov.", "cvta.")) else None
    )


def _offset_in_depot(instruction: ptx.Instruction) -> int | None:
    match instruction.opcode, instruction.operands:
        case "add.u64", (_, ptx.Name(text="%SP" | "%SPL"), ptx.Number(value=int(offset))):
            return offset
    return None
