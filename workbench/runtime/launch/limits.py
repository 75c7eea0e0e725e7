"""Refuses a launch that its kernel or its chip cannot hold. The driver would say only "invalid argument"."""

import math
from dataclasses import replace

from workbench.runtime import chips
from workbench.runtime.chips import Chip
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.errors import LimitError
from workbench.runtime.launch.arguments import Shape
from workbench.sim import limits


def fitted(name: str, binary: Binary, chip: Chip, shape: Shape) -> Shape:
    """The checked shape, with the cluster that the kernel itself declares, if it does."""
    directives, used, threads = binary.signature.directives, binary.resources, math.prod(shape.block)
    full = limits.launch_shape(directives, shape.grid, shape.block, shape.cluster)
    room = (binary.arch, chips.shared_limit(binary.arch)) if chip.simulated else (chip.name, chip.shared_per_block)
    if reason := limits.refusal(full, directives, binary.arch, shape.shared_mem + used.static_shared_bytes, *room):
        raise LimitError(f"{name} cannot be launched. {reason}")
    # Each quarter of an SM has 16,384 registers, and hands them to whole warps in units of 8 a thread.
    most = 4 * 32 * (16384 // (32 * 8 * math.ceil(max(used.registers, 1) / 8)))
    if threads > most:
        raise LimitError(
            f"{name} uses {used.registers} registers a thread, so a block has at most {most} threads, "
            f"not {threads}. `__launch_bounds__` makes the compiler use fewer."
        )
    return replace(shape, cluster=full.cluster if full.clustered and chips.parse_arch(binary.arch)[0] >= 90 else None)
