"""For a compiler that stops at PTX: the refusals and the figures that NVIDIA's assembler, ptxas, would have given."""

import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.runtime.compile import diagnostics, listings
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.compile.diagnostics import Resources
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError
from workbench.sim import KernelFault, PTXError, isa, ptx

MAX_STATIC_SHARED = 48 * 1024
# Instructions whose registers all have the size of their one type, but for predicates.
_ONE_SIZE = re.compile(
    r"(?:add|sub|mul|mad|fma|div|rem|min|max|abs|neg|and|or|xor|not|mov|selp|setp|lop3|prmt|ex2|lg2|rcp|r?sqrt|tanh)"
    r"(?:\.(?!wide|b?f16|[busf]\d)\w+)*\.[busf](16|32|64)"
)


def vetted(binary: Binary, unit: Unit) -> Binary:
    """The kernel with its memory's sizes, unless ptxas or the simulator would refuse it. Its registers stay unknown."""
    try:
        program = isa.load(binary.ptx, binary.entry, binary.fmad)
    except KernelFault as fault:
        places = fault.site.location.frames[::-1] if fault.site else ()
        raise diagnostics.refusal(unit, tuple((place.file, place.line) for place in places), fault.summary) from None
    except PTXError as error:
        number = re.match(r"PTX line (\d+)", str(error))
        raise diagnostics.refusal(unit, _places(binary, int(number[1])) if number else (), str(error)) from None
    for instruction in (each for function in program.functions for each in function.body or ()):
        for problem in _wrong_sizes(instruction):
            raise diagnostics.refusal(unit, _places(binary, instruction.ptx_line), problem)
    if program.static_shared > MAX_STATIC_SHARED:
        raise CompileError(
            f"The kernel has {program.static_shared:,} bytes of static shared memory, and may have "
            f"{MAX_STATIC_SHARED:,}. For more, declare `extern __shared__`, and give the launch a `shared_mem`."
        )
    return replace(binary, reported=Resources(0, 0, 0, program.local_size, program.static_shared, 0))


def _places(binary: Binary, ptx_line: int) -> tuple[listings.SourceLine, ...]:
    return listings.places_at(listings.ptx_lines(binary.ptx), ptx_line)


def _wrong_sizes(instruction: ptx.Instruction) -> Iterator[str]:
    if not (typed := _ONE_SIZE.fullmatch(instruction.opcode)):
        return
    for operand in instruction.operands:
        if isinstance(operand, ptx.Name):
            kind = next(
                filter(None, (scope.register_type(operand.text) for scope in instruction.scope.chain())), "pred"
            )
            if kind != "pred" and (bits := 8 * ptx.type_bytes(kind)) != int(typed[1]):
                yield f"`{instruction.opcode}` takes registers of {typed[1]} bits, but was given one of {bits}."
