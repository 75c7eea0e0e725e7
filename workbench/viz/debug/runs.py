"""What the debugging views take in place of a run."""

from dataclasses import dataclass

from workbench import runtime, sim
from workbench.viz.notes import Html


@dataclass(frozen=True, repr=False)
class FaultCard(Html):
    fault: sim.KernelFault


RunOrFault = runtime.Run | sim.KernelFault | FaultCard


def run_of(given: RunOrFault) -> runtime.Run:
    """A fault, or its card, stands for the run that raised it."""
    fault = given.fault if isinstance(given, FaultCard) else given
    if not isinstance(fault, sim.KernelFault):
        return fault
    if fault.report is None:
        raise ValueError(f"This `{fault.kind}` fault comes with no counts: no kernel ran in the simulator.")
    return runtime.Run(fault.report.name, runtime.H100, fault.report, fault.report.sources)
