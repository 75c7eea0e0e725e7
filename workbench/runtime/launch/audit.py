"""The half of `workbench check` that sits in the checked program: it logs each launch of every thread and process."""

import functools
import hashlib
import json
import os
import pkgutil
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from workbench import sim
from workbench.runtime.launch.repeats import Repeats, outline

if TYPE_CHECKING:
    from workbench.runtime.launch.sim_launch import Request

VARIABLE = "WORKBENCH_CHECK_LOG"
"""Holds an `Audit`'s arguments in JSON, for child processes."""

# A host loop that waits for a broken kernel's result might never end. Past these counts, a fault is raised again.
MAX_FAULTY_LAUNCHES = 1000
MAX_UNFINISHED_LAUNCHES = 10
_CALLERS = 3


class Line(TypedDict):
    file: str
    line: int
    text: str


class Finding(TypedDict):
    kind: str
    message: str
    cure: str
    lines: list[Line]  # the kernel's line, and then the other party's
    text: str  # all of that, as it is printed
    allowed: bool
    covered_by: list[str]  # the command's allowances


class Launch(TypedDict):
    kernel: str
    called_from: list[Line]
    in_child: bool
    unchecked: str  # why not all of it was checked: "gpu", "stopped", "cut-short" or "not-started"; "host" is no launch
    findings: list[Finding]
    warnings: list[str]
    repeat: bool  # whether it had an earlier launch's very bytes, and was not simulated again


class Predicted(TypedDict):
    kernel: str
    grid: list[int]
    block: list[int]
    seconds: float
    about: str  # the same, as it is printed
    limit: str
    notes: list[str]
    where: str


class Note(TypedDict):
    reason: str  # a word for something that was not checked, or "" for a remark
    message: str


called_from: ContextVar[list[Line] | None] = ContextVar("called_from", default=None)
"""Stands for Python's stack, where the program is in another language."""


@dataclass
class Audit:
    log: str  # the path of a file with one `Launch`, `Note` or `Predicted` a line
    parent: int
    budget: int | None
    allow: list[str]
    carry_on: bool
    predictor: str = ""  # the name of a function from a `Request` to a `Predicted`, so that a child can find it too
    faulty: int = 0
    unfinished: int = 0

    def __post_init__(self) -> None:
        self._repeats, self._predicted = Repeats(), set[str]()

    def predict(self, request: "Request") -> None:
        """Log the predicted time of a launch that is about to run, unless one like it came before."""
        if self.predictor:
            described = repr((request.binary.ptx, request.label, request.shape, outline(request.args, addresses=False)))
            if (key := hashlib.sha256(described.encode()).hexdigest()) not in self._predicted:
                self._predicted.add(key)
                if predicted := pkgutil.resolve_name(self.predictor)(request):
                    _write(self.log, {"predicted": predicted, "key": key})

    def run(self, request: "Request", simulate: Callable[[], sim.Report]) -> sim.Report:
        """Simulate a launch unless it repeats another exactly, and log it if it has no fault."""
        launch = request.binary.ptx, request.binary.entry, request.shape
        report, repeat = self._repeats.run(launch, request.args, request.options, simulate)
        _write(self.log, self.describe(request.label, report, None, traceback.extract_stack()) | {"repeat": repeat})
        return report

    def options(self, given: Mapping[str, object]) -> dict[str, object]:
        """What replaces the launch's own options to `sim.run`."""
        own = given.get("allow", ())
        rules = [*own] if isinstance(own, Iterable) and not isinstance(own, str) else [own]
        return {"checks": True, "allow": rules + self.allow} | ({} if self.budget is None else {"budget": self.budget})

    def note(self, kernel: str, report: sim.Report | None, fault: sim.KernelFault | None = None) -> None:
        """Log a launch. With neither a report nor a fault, it went to a GPU."""
        _write(self.log, self.describe(kernel, report, fault, traceback.extract_stack()))

    def note_call(self, name: str, fault: sim.KernelFault | None, warning: str = "") -> None:
        """Log the fault or warning of a call that is no launch, such as a copy past an allocation's end."""
        call = self.describe(name, None, fault, traceback.extract_stack())
        for finding in call["findings"]:
            finding["allowed"] = bool(finding["covered_by"])
        _write(self.log, call | {"unchecked": "host", "warnings": [warning] * bool(warning)})

    def describe(
        self, kernel: str, report: sim.Report | None, fault: sim.KernelFault | None, stack: traceback.StackSummary
    ) -> Launch:
        if report is None:
            unchecked = "not-started" if fault else "gpu"
        else:
            unchecked = "" if report.finished else "stopped" if report.snapshot else "cut-short"
        findings = [self._finding(each, False) for each in (fault.findings if fault else ())]
        findings += [self._finding(each, True) for each in (report.allowed if report else ())]
        return Launch(
            kernel=kernel,
            called_from=callers(stack) if (given := called_from.get()) is None else given,
            in_child=os.getpid() != self.parent,
            unchecked=unchecked,
            findings=findings,
            warnings=report.warnings if report else [],
            repeat=False,
        )

    def goes_on_after(self, report: sim.Report) -> bool:
        """Whether a launch that had a fault returns to the script all the same."""
        self.faulty += 1
        self.unfinished += not report.finished
        within = self.faulty <= MAX_FAULTY_LAUNCHES and (report.finished or self.unfinished <= MAX_UNFINISHED_LAUNCHES)
        return self.carry_on and within

    def _finding(self, fault: sim.KernelFault, allowed: bool) -> Finding:
        lines = []
        for place in dict.fromkeys(site.location.outermost for site in (fault.site, fault.other) if site):
            text = "".join(fault.sources.get(place.file, "").split("\n")[place.line - 1 : place.line])
            lines.append(Line(file=place.file, line=place.line, text=text.strip()))
        return Finding(
            kind=fault.kind,
            message=fault.summary,
            cure=fault.cure,
            lines=lines,
            text=fault.alone,
            allowed=allowed,
            covered_by=[rule for rule in self.allow if sim.Allow.parse(rule).covers(fault)],
        )


def _write(path: str, record: Mapping[str, object]) -> None:
    with open(path, "ab", buffering=0) as log:
        log.write(json.dumps(record).encode() + b"\n")


@functools.cache
def _write_once(path: str, reason: str, message: str) -> None:
    _write(path, Note(reason=reason, message=message))


def note_gap(reason: str, message: str) -> None:
    """Have the verdict say that something was not checked. Outside `workbench check` this does nothing."""
    for audit in audits:
        _write_once(audit.log, reason, message)


def note_remark(message: str) -> None:
    """Have the verdict say something that is neither a finding nor a gap."""
    note_gap("", message)


def callers(stack: traceback.StackSummary) -> list[Line]:
    """The innermost frames that are the user's own code."""
    others = (str(Path(__file__).parents[2]) + os.sep, "<", *map(sysconfig.get_path, ("stdlib", "purelib")))
    start = max((i for i, frame in enumerate(stack) if frame.filename == "<frozen runpy>"), default=0)
    own = [f for f in stack[start:] if not (f.filename.startswith(others) or f.filename.endswith((".pyx", ".pxi")))]
    return [Line(file=frame.filename, line=frame.lineno or 0, text=frame.line or "") for frame in own[-_CALLERS:]]


audits: list[Audit] = [Audit(**json.loads(os.environ[VARIABLE]))] if VARIABLE in os.environ else []
