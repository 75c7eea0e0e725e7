"""What a launch returns, and a way to see the launches that other code makes."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from workbench.runtime import driver
from workbench.runtime.chips import Chip
from workbench.sim import Report


@dataclass(frozen=True, repr=False)
class Run:
    """A launch that has been queued on a GPU, or has finished in the simulator."""

    name: str
    chip: Chip
    report: Report | Any = None  # `| None` would have each caller check what it knows.
    """The simulator's `Report`; None on a GPU."""
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The text of a simulated kernel's files, its own first."""

    @property
    def where(self) -> str:
        return self.chip.where

    @property
    def simulated(self) -> bool:
        return self.chip.simulated

    def wait(self) -> "Run":
        """Wait until the GPU is idle, and raise `GpuError` if a kernel has faulted."""
        if self.chip.device is not None:
            with driver.on_device(self.chip.device) as cuda:
                driver.check(cuda.cuCtxSynchronize(), f"waiting for {self.name}")
        return self

    def __repr__(self) -> str:
        return f"{self.name} {'ran in' if self.simulated else 'was launched on'} {self.where}"


@dataclass(frozen=True)
class Watcher:
    simulator_options: dict[str, object]
    runs: list[Run] = field(default_factory=list)


watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


@contextlib.contextmanager
def watch(**simulator_options: object) -> Iterator[list[Run]]:
    """Collect the runs of all launches inside the block, and give those in the simulator these options.

    with wb.watch(trace=True) as runs:
        c = kernels.gemm(a, b)
    runs[-1].report.events()
    """
    watcher = Watcher(simulator_options)
    token = watchers.set((*watchers.get(), watcher))
    try:
        yield watcher.runs
    finally:
        watchers.reset(token)
