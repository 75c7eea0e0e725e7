"""What the debugging views take in place of a run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench import runtime, sim
from workbench.viz.notes import Html

if TYPE_CHECKING:
    from workbench.profiling.model.prediction import LaunchPrediction


@dataclass(frozen=True, repr=False)
class FaultCard(Html):
    fault: sim.KernelFault


RunOrFault = runtime.Run | sim.KernelFault | FaultCard


def launch_of(given: object, name: str = "") -> "LaunchPrediction | None":
    """Of a prediction, the longest launch, and one called `name` if there is one. None for anything else.

    It goes by attributes, so that a view of a run need not import the model.
    """
    launches = [each for each in getattr(given, "launches", [given]) if hasattr(each, "stalls")]
    return max(launches, key=lambda launch: (launch.name == name, launch.seconds), default=None)


def run_of(given: RunOrFault) -> runtime.Run:
    """A fault, or its card, stands for the run that raised it."""
    fault = given.fault if isinstance(given, FaultCard) else given
    if not isinstance(fault, sim.KernelFault):
        return fault
    if fault.report is None:
        raise ValueError(f"This `{fault.kind}` fault comes with no counts: no kernel ran in the simulator.")
    return runtime.Run(fault.report.name, runtime.H100, fault.report, fault.report.sources)
