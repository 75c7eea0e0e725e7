"""Takes launches on their way to the simulator, and traces them instead."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from workbench import frontends
from workbench.profiling.model.trace import workload
from workbench.profiling.model.trace.sampling import Undo
from workbench.profiling.model.trace.workload import Workload
from workbench.runtime import watch
from workbench.runtime.launch.sim_launch import Request


@contextlib.contextmanager
def tracing(take: Callable[[Workload], object], run: bool = False) -> Iterator[None]:
    """Inside the block, each launch on host arrays is traced and given to `take`. With `run`, it is then simulated too."""
    undo = Undo()

    def intercept(request: Request) -> bool:
        try:
            take(workload.trace(request, undo))
        finally:
            if run:
                undo.restore()
        return not run

    try:
        with watch(intercept=intercept):
            yield
    finally:
        undo.restore()


def workloads(function: Callable[..., object], args: Sequence[object]) -> list[Workload]:
    found: list[Workload] = []
    with frontends.simulate("sm_90a"), tracing(found.append):
        function(*args)
    return found
