"""Refuses a launch that its kernel or its chip cannot hold. The driver would say only "invalid argument"."""

import math
from dataclasses import replace

from workbench.runtime import chips, driver
from workbench.runtime.chips import Chip
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.errors import LimitError
from workbench.runtime.launch.arguments import Shape
from workbench.runtime.launch.gpu_launch import launch_config
from workbench.sim import limits


def fitted(name: str, binary: Binary, chip: Chip, shape: Shape) -> Shape:
    """The checked shape, with the cluster that the kernel itself declares, if it does."""
    directives, used, threads = binary.signature.directives, binary.resources, math.prod(shape.block)
    full = limits.launch_shape(directives, shape.grid, shape.block, shape.cluster)
    room = (binary.arch, chips.shared_limit(binary.arch)) if chip.simulated else (chip.name, chip.shared_per_block)
    if reason := limits.refusal(full, directives, binary.arch, shape.shared_mem + used.static_shared_bytes, *room):
        raise LimitError(f"{name} cannot be launched. {reason}")
    most = 32 * limits.warps_with(used.registers)
    if threads > most:
        raise LimitError(
            f"{name} uses {used.registers} registers a thread, so a block has at most {most} threads, "
            f"not {threads}. `__launch_bounds__` makes the compiler use fewer."
        )
    if shape.cooperative and (reason := limits.cooperative_refusal(full, resident_blocks(name, binary, chip, shape))):
        raise LimitError(f"{name} cannot be launched. {reason}")
    return replace(shape, cluster=full.cluster if full.clustered and chips.parse_arch(binary.arch)[0] >= 90 else None)


def resident_blocks(name: str, binary: Binary, chip: Chip, shape: Shape) -> int:
    """How many blocks of this shape a chip holds at once, whatever the grid. A GPU's driver is asked."""
    full = limits.launch_shape(binary.signature.directives, shape.grid, shape.block, shape.cluster)
    if chip.device is None:
        used, capability = binary.resources, chips.parse_arch(binary.arch)[0]
        return limits.room(full, capability, shape.shared_mem + used.static_shared_bytes, used.registers).blocks
    function, doing = driver.function(binary.image, binary.entry, chip.device), f"asking for the occupancy of {name}"
    with driver.on_device(chip.device) as cuda:
        if full.cluster_size > 1:
            config = launch_config(Shape(full.cluster, shape.block, shape.shared_mem, full.cluster))
            return driver.check(cuda.cuOccupancyMaxActiveClusters(function, config), doing) * full.cluster_size
        result = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, math.prod(shape.block), shape.shared_mem)
        return driver.check(result, doing) * chip.sm_count
