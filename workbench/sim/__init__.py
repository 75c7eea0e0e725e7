"""A PTX simulator: the compiled kernel runs on the CPU, bit for bit as on an H100, and its mistakes are named."""

from workbench.sim.faults import CURES, ArgumentError, KernelFault, KernelWarning, PTXError, Site
from workbench.sim.launch import run
from workbench.sim.multicast import Multicast
from workbench.sim.profile import METRICS, Pattern
from workbench.sim.ptx import signature
from workbench.sim.report import Report
from workbench.sim.source import Location
from workbench.sim.stops import RegisterValue, Snapshot, Stop

__all__ = [
    "CURES",
    "METRICS",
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
    "signature",
]
