"""The distinct faults of one launch, and how long a kernel that has gone wrong may run on."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath

from workbench.sim.faults import CURES, KernelFault, Site

# After its first finding, a launch ends at the first of these limits.
MAX_FINDINGS = 20
GRACE_STEPS = 50_000
GRACE_SECONDS = 5.0  # of processor time, since one step of a large wgmma takes milliseconds


@dataclass(frozen=True)
class Allow:
    """A known finding: its kind, and optionally a line and a file of either party. A helper's line needs its file."""

    kind: str
    line: int | None = None
    file: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in CURES:
            raise ValueError(f"There is no fault of the kind {self.kind!r} to allow. The kinds: {', '.join(CURES)}.")

    @classmethod
    def parse(cls, text: str) -> Allow:
        """From "race", "race:12", "race:scan.cu" or "race:scan.cu:12"."""
        kind, _, place = (part.strip() for part in text.partition(":"))
        numbered = re.fullmatch(r"(?:(.*?)\s*:\s*)?(\d+)", place)
        return cls(kind, int(numbered[2]), numbered[1] or None) if numbered else cls(kind, None, place or None)

    def covers(self, fault: KernelFault) -> bool:
        sites = filter(None, (fault.site, fault.other))
        frames = [frame for site in sites for frame in site.location.frames[: None if self.file else 1]]
        return fault.kind == self.kind and any(
            self.line in (None, frame.line) and PurePath(self.file or frame.file).name == PurePath(frame.file).name
            for frame in frames
        )


class CutShort(Exception):
    """Ends a launch that has findings, and has run on for long enough."""


class Findings:
    def __init__(self, allow: Iterable[Allow | str] | Allow | str) -> None:
        rules = [allow] if isinstance(allow, Allow | str) else allow
        self._rules = [rule if isinstance(rule, Allow) else Allow.parse(rule) for rule in rules]
        self._found: dict[object, KernelFault] = {}
        self.allowed: dict[object, KernelFault] = {}
        self._suspicions: list[Callable[[KernelFault | None], KernelFault | None]] = []
        self._steps_left, self._deadline = GRACE_STEPS, 0.0

    def add(self, fault: KernelFault) -> None:
        """Keep a fault that the run can go on from, unless one of its kind has been found at the same lines."""
        # Unwritten bytes are one mistake, at their load, wherever they go from there.
        lines = frozenset(map(_line, [fault.site] if fault.kind == "uninitialized" else [fault.site, fault.other]))
        if any(rule.covers(fault) for rule in self._rules):
            self.allowed.setdefault((fault.kind, lines), fault)
            return
        if fault.kind == "proxy-fence" and ("race", lines) in self._found:
            return  # without the barrier between them, no fence comes before it
        if not self._found:
            self._deadline = time.thread_time() + GRACE_SECONDS
        self._found.setdefault((fault.kind, lines), fault)
        self.spend(0)

    def room(self, steps: int) -> int:
        """How many of these steps may yet run."""
        return min(steps, self._steps_left + 1) if self._found else steps

    def suspect(self, verdict: Callable[[KernelFault | None], KernelFault | None]) -> None:
        """Have `verdict` called when the run is over, with its first fault or None. What it gives comes before that.

        What happens after a finding may be a result of it, and is not suspected.
        """
        if not self._found:
            self._suspicions.append(verdict)

    def settle(self, fatal: KernelFault | None, finished: bool) -> None:
        """Pass those verdicts, unless the run was stopped with nothing wrong."""
        if (first := next(iter(self._found.values()), fatal)) or finished:
            later, self._found = self._found, {}
            with contextlib.suppress(CutShort):
                for fault in filter(None, (verdict(first) for verdict in self._suspicions)):
                    self.add(fault)
            self._found |= later

    def spend(self, steps: int) -> None:
        """Count steps that have run, and end the launch if it is past a limit."""
        if self._found:
            self._steps_left -= steps
            if len(self._found) >= MAX_FINDINGS or self._steps_left < 0 or time.thread_time() > self._deadline:
                raise CutShort

    def in_order(self, fatal: KernelFault | None) -> list[KernelFault]:
        """The likeliest cause first, and last the fault that ended the run, if one did."""
        faults = [*self._found.values(), *filter(None, [fatal])]
        # A read that comes too early finds unwritten bytes before the write shows the race, which is the cause.
        first = next((fault for fault in faults if fault.kind != "uninitialized"), None)
        faults.sort(key=lambda fault: not (fault is first and fault.kind == "race"))
        racing = {_line(site) for fault in faults if fault.kind == "race" for site in (fault.site, fault.other)}
        return [f for f in faults if f is fatal or f.kind != "uninitialized" or _line(f.site) not in racing]


def _line(site: Site | None) -> object:
    return site and site.location.outermost
