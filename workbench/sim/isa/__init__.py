"""The instruction set, a module for each family. Importing a module registers its instructions."""

from __future__ import annotations

from functools import lru_cache

from workbench.layout import LayoutError
from workbench.sim import ptx
from workbench.sim.faults import KernelFault, Site
from workbench.sim.isa import targets
from workbench.sim.isa.arithmetic import bits, comparison, conversion, floating, integer, moves, video  # noqa: F401
from workbench.sim.isa.arithmetic.contraction import contract
from workbench.sim.isa.copies import bulk, cp_async, deliveries, tensormap  # noqa: F401
from workbench.sim.isa.decode import Decoder, find
from workbench.sim.isa.execution import control, launch_control, mbarrier, registers, synchronization, warp  # noqa: F401
from workbench.sim.isa.matrix import matrix_moves, mma, wgmma, wmma  # noqa: F401
from workbench.sim.isa.memory import atomics, load_store, multimem, stack  # noqa: F401
from workbench.sim.isa.tcgen05 import completion, tensor_core, tensor_memory  # noqa: F401
from workbench.sim.machine.garbage import seldom_collected
from workbench.sim.machine.program import Frame, Program, Step
from workbench.sim.ptx.types import Unsupported


@lru_cache(maxsize=32)
def load(text: str, name: str, fmad: bool = True) -> Program:
    with seldom_collected():
        module = ptx.parse(text)
        targets.check(module)
        return Program(module, name, decode_step, [contract] * fmad)


def decode_step(frame: Frame, instruction: ptx.Instruction) -> Step:
    try:
        name, definition = find(instruction.opcode)
        step = definition.decode(Decoder(frame, instruction, name))
        step.family = definition.decode.__module__.removeprefix(f"{__name__}.")
        return step
    except (Unsupported, LayoutError) as reason:
        summary = f"The simulator cannot run `{instruction.text[:200]}` (PTX line {instruction.ptx_line}): {reason}."
        raise KernelFault("unsupported", summary, Site(instruction.location, instruction.text)) from None
