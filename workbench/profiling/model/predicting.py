"""`predict`, and the same for the launches of code that is running anyway."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

from workbench import frontends
from workbench.profiling.errors import ProfileError
from workbench.profiling.model.calibration import calibration
from workbench.profiling.model.prediction import LaunchPrediction, Prediction
from workbench.profiling.model.trace import inputs, workload
from workbench.profiling.model.trace.sampling import Sampler, Undo
from workbench.profiling.timing import operands
from workbench.runtime import to_host, watch
from workbench.runtime.launch.sim_launch import Request
from workbench.sim import refuses_briefly
from workbench.sim.machine.garbage import seldom_collected


@contextlib.contextmanager
def tracing(take: Callable[[workload.Workload], object], run: bool = False) -> Iterator[None]:
    """Inside the block, each launch on host arrays is traced for `take`. Only with `run` is it then simulated."""
    undo, earlier = Undo(), list[Sampler]()

    @seldom_collected()
    def intercept(request: Request) -> bool:
        try:
            sampler = Sampler(request, undo)
            inputs.supply(sampler, earlier)
            take(workload.trace(sampler))
            earlier.extend([sampler] * (not run))
        finally:
            if run:
                undo.restore()
        return not run

    try:
        with watch(intercept=intercept):
            yield
    finally:
        undo.restore()


@contextlib.contextmanager
def predicting(run: bool = False, chip: str | os.PathLike[str] = "h100") -> Iterator[list[LaunchPrediction]]:
    """The predictions of the launches inside the block, as they are made."""
    record, launches = calibration(chip), list[LaunchPrediction]()
    if record.card["target"] != "sm_90a":
        raise ProfileError(f"The model knows Hopper's SM only, and {record.card['name']} is {record.card['target']}.")
    with tracing(lambda work: launches.append(LaunchPrediction(work, record)), run):
        yield launches


@refuses_briefly
def predict(
    function: Callable[..., object],
    *args: object,
    flops: float | None = None,
    nbytes: float | None = None,
    chip: str | os.PathLike[str] = "h100",
) -> Prediction:
    """Predicts the time of `function(*args)` on an H100, what limits it, and why its warps wait. It needs no GPU.

        p = predict(kernels.gemm, a, b, flops=2 * m * n * k)
        p.seconds, p.limit, p.stalls, p.timeline, p.lines()

    The function is called once. Each launch inside it, of a `wb.Kernel`, the library or Triton, is modelled instead of
    run, and changes no array. So the arrays may be untouched zeros, unless `p.notes` says that their values matter.
    `flops` and `nbytes`, the work of one call, give rates. `chip` is the path of a record from `workbench calibrate`.
    """
    if not callable(function):
        raise TypeError(f"predict takes a function and its arguments, not a {type(function).__name__}.")
    on_host = operands.map_arrays(lambda x: x if operands.cuda_device(x) is None else _on_host(x), args)
    tune_by = functools.partial(predict, chip=chip)
    with frontends.simulate("sm_90a", tune_by=tune_by, checks=False), predicting(chip=chip) as launches:
        function(*on_host)
    if not launches:
        raise ProfileError(
            "The function launched no kernel on host arrays, so there is nothing to predict. The model sees "
            "`wb.Kernel`, `workbench.kernels` and Triton, and not torch's or NumPy's own operations. "
            "Pass GPU arrays as arguments, so that they can be copied to the host."
        )
    return Prediction(launches, flops, nbytes)


def _on_host(array: operands.Array) -> object:
    return array.cpu() if hasattr(array, "cpu") else to_host(array)
