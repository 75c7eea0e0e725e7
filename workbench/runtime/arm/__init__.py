"""Compile C for Arm's Scalable Matrix Extension, and run, count and step it: on a processor with SME, or in QEMU."""

from workbench.runtime.arm.counts import Counts
from workbench.runtime.arm.functions import Function, Library, Options, Run
from workbench.runtime.arm.listing import Instruction, Listing
from workbench.runtime.arm.machines import LENGTHS, Machine, host, machine
from workbench.runtime.arm.modes import sve_outside_streaming
from workbench.runtime.arm.steps import Step, Steps
from workbench.runtime.arm.toolchain import SUPPORT

__all__ = [
    "LENGTHS",
    "SUPPORT",
    "Counts",
    "Function",
    "Instruction",
    "Library",
    "Listing",
    "Machine",
    "Options",
    "Run",
    "Step",
    "Steps",
    "host",
    "machine",
    "sve_outside_streaming",
]
