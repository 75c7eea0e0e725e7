"""What a simulated launch counted and recorded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.sim.faults import KernelFault, refuses_briefly
from workbench.sim.report.profile import METRICS, Pattern, Profile
from workbench.sim.report.stops import Snapshot
from workbench.sim.report.trace import MAX_EVENTS, Trace
from workbench.sim.source import Sources

if TYPE_CHECKING:
    from workbench.tables import Counters, Timeline


@dataclass(eq=False, repr=False)
class Report:
    """What the simulator saw of one launch.

    Counts and order, never times: the simulator knows nothing of speed.
    """

    name: str
    target: str
    _profile: Profile
    _sources: Sources
    _trace: Trace | None
    snapshot: Snapshot | None
    warnings: list[str]
    printed: str
    allowed: list[KernelFault]  # the findings that `allow` covered
    finished: bool  # whether every thread ran to its end

    @property
    def where(self) -> str:
        early = " The run ended early, so these are a part of its counts." * (not self.finished and not self.snapshot)
        return f"Counted in the simulator, from PTX for {self.target}.{early}"

    @cached_property
    def counts(self) -> dict[str, int]:
        """The launch's total of each of `sim.METRICS`."""
        return {metric: sum(self._profile.counts[metric].values()) for metric in METRICS}

    @property
    def files(self) -> list[str]:
        """The source files of the instructions that ran."""
        steps = self._profile.counts["instructions"]
        return sorted({frame.file for step in steps for frame in step.instruction.location.frames})

    @property
    def sources(self) -> dict[str, str]:
        """The text of those files, the kernel's own first."""
        own = [step.instruction.location.outermost.file for step in self._profile.counts["instructions"]]
        return {name: self._sources.file(name) for name in dict.fromkeys(own + self.files) if self._sources.file(name)}

    @refuses_briefly
    def lines(self, file: str | None = None) -> Counters:
        """The counts of each source line. An inlined helper's go to the kernel's line that calls it.

        With `file`, they go to the innermost line in that file instead, and code that never enters it is left out.
        """
        from workbench.tables import Counters

        rows: dict[tuple[str, int], dict[str, int]] = {}
        for metric in METRICS:
            for step, amount in self._profile.counts[metric].items():
                if line := step.instruction.location.within(file):
                    rows.setdefault((line.file, line.line), dict.fromkeys(METRICS, 0))[metric] += amount
        if not rows:
            raise ValueError(f"No instruction that ran comes from {file!r}. They come from: {', '.join(self.files)}.")
        table = [{"file": name, "line": line, **counts} for (name, line), counts in sorted(rows.items())]
        return Counters.from_wide(table, self.name, self.where, {name: self._sources.file(name) for name, _ in rows})

    def patterns(self, line: int | None = None, file: str | None = None) -> list[Pattern]:
        """The worst request of each load and store, the most wasteful first. `line` and `file` are as in `lines`."""
        found = [
            pattern
            for (step, _), pattern in self._profile.worst.items()
            if (source := step.instruction.location.within(file)) and line in (None, source.line)
        ]
        return sorted(found, key=lambda pattern: pattern.ideal - pattern.cost)

    @refuses_briefly
    def events(self) -> Timeline:
        """The barriers and asynchronous operations of the first cluster, on an axis of steps."""
        import pandas as pd

        from workbench.tables import Timeline

        if self._trace is None:
            raise ValueError("This launch was not traced. Run it with trace=True.")
        cut = f" Only the first {MAX_EVENTS:,} events are kept." * self._trace.truncated
        return Timeline(
            pd.DataFrame(self._trace.rows), f"One possible order of events, in the simulator.{cut}", unit="steps"
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{amount:,} {metric.replace('_', ' ')}" for metric, amount in self.counts.items() if amount)
        return f"{self.name}: {counts}. {self.where}"
