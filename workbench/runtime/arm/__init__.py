"""Compile C for Arm's Scalable Matrix Extension, and run, count and step it: on a processor with SME, or in QEMU."""

from workbench.runtime.arm.counts import Counts
from workbench.runtime.arm.functions import Function, Library, Run
from workbench.runtime.arm.functions import Options as Options
from workbench.runtime.arm.listing import Instruction as Instruction
from workbench.runtime.arm.listing import Listing as Listing
from workbench.runtime.arm.machines import LENGTHS as LENGTHS
from workbench.runtime.arm.machines import Machine, machine
from workbench.runtime.arm.machines import host as host
from workbench.runtime.arm.modes import sve_outside_streaming
from workbench.runtime.arm.steps import Step, Steps
from workbench.runtime.arm.toolchain import SUPPORT as SUPPORT

# The API. The names imported `as` themselves are for the lessons and the other packages.
__all__ = [
    "Counts",
    "Function",
    "Library",
    "Machine",
    "Run",
    "Step",
    "Steps",
    "machine",
    "sve_outside_streaming",
]
