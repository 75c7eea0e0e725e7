"""`workbench check --predict`: the timing model's answer for each distinct launch, in whichever process makes it."""

from collections.abc import Callable
from typing import cast

from workbench.profiling.errors import ProfileError
from workbench.profiling.model.predicting import predicting
from workbench.profiling.model.prediction import about
from workbench.runtime import CompileError, ToolMissing
from workbench.runtime.launch.audit import Predicted, note_remark
from workbench.runtime.launch.run import watchers
from workbench.runtime.launch.sim_launch import Request
from workbench.sim import KernelFault


def predict(request: Request) -> Predicted | None:
    """It changes no array. A fault is left to the simulation that follows, which finds it too."""
    try:
        with predicting(run=True) as launches:
            cast(Callable[[Request], bool], watchers.get()[-1].simulator_options["intercept"])(request)
    except KernelFault:
        note_remark(f"{request.label} has no prediction, since it has a fault.")
        return None
    except (ProfileError, CompileError, ToolMissing) as error:
        note_remark(f"{request.label} has no prediction. {error}")
        return None
    (launch,) = launches
    return Predicted(
        kernel=request.label,
        grid=list(request.shape.grid),
        block=list(request.shape.block),
        seconds=launch.seconds,
        about=about(launch.seconds),
        limit=launch.limit,
        notes=launch.notes,
        where=launch.where,
    )
