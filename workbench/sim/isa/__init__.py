"""The instruction set, a module for each family. Importing a module registers its instructions."""

from __future__ import annotations

from functools import lru_cache

from workbench.layout import LayoutError
from workbench.sim import ptx
from workbench.sim.decode import Decoder, Unsupported, find
from workbench.sim.faults import KernelFault, Site
from workbench.sim.isa import (  # noqa: F401
    atomics,
    bits,
    bulk,
    comparison,
    control,
    conversion,
    cp_async,
    floating,
    integer,
    load_store,
    matrix_moves,
    mbarrier,
    mma,
    moves,
    multimem,
    registers,
    synchronization,
    tensormap,
    warp,
    wgmma,
    wmma,
)
from workbench.sim.program import Frame, Program, Step


@lru_cache(maxsize=32)
def load(text: str, name: str) -> Program:
    return Program(ptx.parse(text), name, _decode)


def _decode(frame: Frame, instruction: ptx.Instruction) -> Step:
    try:
        name, definition = find(instruction.opcode)
        return definition.decode(Decoder(frame, instruction, name))
    except (Unsupported, LayoutError) as reason:
        summary = f"The simulator cannot run `{instruction.text[:200]}` (PTX line {instruction.ptx_line}): {reason}."
        raise KernelFault("unsupported", summary, Site(instruction.location, instruction.text)) from None
