"""What a launch returns, and a way to see the launches that other code makes."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from workbench.runtime import driver
from workbench.runtime.chips import Chip
from workbench.sim import KernelFault


@dataclass(frozen=True, repr=False)
class Run:
    """A launch that has been queued on a GPU, or has finished in the simulator."""

    name: str
    chip: Chip
    report: Any = None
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
    simulator_options: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    faults: list[KernelFault] = field(default_factory=list)


watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())
process_watchers: list[Watcher] = []
"""These see the simulated launches of every thread."""
CHILD_LOG = "WORKBENCH_CHECK_LOG"
"""`workbench check` sets this variable for its script's child processes, to the arguments of `log_children` in JSON."""


def log_children(path: str, parent: int, simulator_options: dict[str, int]) -> Watcher:
    """A watcher for processes other than `parent`. For each launch it adds a line of JSON to the file `path`."""

    class Log(list[Run | KernelFault]):
        def append(self, launch: Run | KernelFault) -> None:
            if os.getpid() != parent:
                found = {"warnings": launch.report.warnings} if isinstance(launch, Run) else {"fault": str(launch)}
                with open(path, "ab", buffering=0) as log:
                    log.write(json.dumps(found).encode() + b"\n")

    return Watcher(simulator_options, Log(), Log())  # type: ignore[arg-type]


if CHILD_LOG in os.environ:
    process_watchers.append(log_children(*json.loads(os.environ[CHILD_LOG])))


@contextlib.contextmanager
def watch(**simulator_options: Any) -> Iterator[list[Run]]:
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
