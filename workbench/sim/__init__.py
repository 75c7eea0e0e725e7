"""A PTX simulator: the compiled kernel runs on the CPU, bit for bit as on an H100, and its mistakes are named."""

from workbench.sim.faults import CURES as CURES
from workbench.sim.faults import ArgumentError, KernelFault, KernelWarning, PTXError, Site
from workbench.sim.faults import refuses_briefly as refuses_briefly
from workbench.sim.faults import short_traceback as short_traceback
from workbench.sim.faults import warn as warn
from workbench.sim.findings import Allow
from workbench.sim.launch import run
from workbench.sim.machine import limits as limits
from workbench.sim.machine.memory import host as host
from workbench.sim.machine.memory import tensormaps as tensormaps
from workbench.sim.machine.memory import variables as variables
from workbench.sim.machine.memory.allocations import address as address
from workbench.sim.machine.memory.allocations import allocation as allocation
from workbench.sim.machine.memory.allocations import skew as skew
from workbench.sim.machine.memory.mirrors import Mirrors as Mirrors
from workbench.sim.machine.memory.multicast import Multicast
from workbench.sim.machine.memory.structs import Structs as Structs
from workbench.sim.machine.memory.touched import Touched as Touched
from workbench.sim.machine.memory.views import overlapping as overlapping
from workbench.sim.ptx import signature as signature
from workbench.sim.report.profile import METRICS, Pattern
from workbench.sim.report.stops import RegisterValue, Snapshot, Stop
from workbench.sim.report.summary import Report
from workbench.sim.source import Location
from workbench.sim.source import Sources as Sources
from workbench.sim.source import is_macro_call as is_macro_call

# The names imported `as` themselves are for the runtime, and no part of the public API.
__all__ = [
    "METRICS",
    "Allow",
    "ArgumentError",
    "KernelFault",
    "KernelWarning",
    "Location",
    "Multicast",
    "PTXError",
    "Pattern",
    "RegisterValue",
    "Report",
    "Site",
    "Snapshot",
    "Stop",
    "run",
]
