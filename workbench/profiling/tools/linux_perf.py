"""Runs perf."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.profiling import machine, stored
from workbench.profiling.cpu_reports import EventCounts, Samples
from workbench.profiling.errors import ProfileError
from workbench.profiling.readers import perf_samples, perf_stat
from workbench.profiling.tools import jobs, programs, runs

COUNTED = ("task-clock", "page-faults", "context-switches", "cycles", "instructions", "L1-dcache-load-misses")
SAMPLED = ("cpu-clock",)  # a timer, which virtual machines have too


def perf(
    target: jobs.Target,
    *args: Any,
    record: bool = False,
    events: Sequence[str] | str = (),
    frequency: int = 999,
    output: stored.PathLike | None = None,
    warmup: int = 1,
    options: Sequence[str] = (),
) -> EventCounts | Samples:
    """Counts `events` with `perf stat`; or, with `record`, samples the call stack `frequency` times a second.

    Stacks are walked by frame pointers. The rest is as for `nsys`.
    """
    names = events if isinstance(events, str) else ",".join(events)
    with runs.workspace("perf", output) as (folder, stem):
        report = folder / ("report.data" if record else "report.csv")
        arguments = ["record", "-g", "--no-buildid-cache", f"--freq={frequency}"] if record else ["stat", "-x", ";"]
        if record and os.geteuid() and _paranoia() >= 2:
            arguments.append("--user-callchains")  # all that such a user may have, and perf does not work that out
        arguments += ["-e", names or ",".join(SAMPLED if record else COUNTED), "-o", str(report), *options]
        pipes = str(folder / "control"), str(folder / "answer")
        if callable(target):  # start with the events off: the job turns them on for its last call
            for pipe in pipes:
                os.mkfifo(pipe)
            arguments += ["--delay=-1", "--control=fifo:{},{}".format(*pipes)]
        done = programs.run("perf", [*arguments, "--", *jobs.command(target, args, warmup, folder, pipes)], echo=True)

        counts = perf_stat.read(report.read_text()) if report.exists() and not record else None
        if not (report.exists() and report.stat().st_size if record else counts):
            raise ProfileError(f"{_cause(done.output)} perf said:\n{done.output}")
        kept = runs.keep([report], stem)
        runs.check_program(done, kept)
        result = runs.measured(counts or perf_samples.read_data(report), kept)
    if result.rows["value"].isna().all():
        raise ProfileError(f"{_cause('not supported')} Nothing was counted of: {names}.")
    result.where = result.where.replace(" with", f" on {machine.describe(None)['device']} with", 1)
    return result


def _paranoia() -> int:
    """At 2, a user may profile their own code but not the kernel's. Above it, nothing."""
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    return int(setting.read_text()) if setting.exists() else 2


def _cause(output: str) -> str:
    if "perf_event_paranoid" in output or "No permission" in output or "Permission error" in output:
        allow = "`sysctl kernel.perf_event_paranoid=2`" if _paranoia() > 2 else "the capability PERFMON"
        return (
            f"Linux does not let this user count these events (kernel.perf_event_paranoid is {_paranoia()}). "
            f"An administrator allows it with {allow}; a container must also permit the call perf_event_open."
        )
    if "event syntax error" in output or "Unable to find event" in output:
        return "perf does not know one of the events. `perf list` names those that it does."
    if "not supported" in output or "doesn't support" in output:
        return "This machine cannot count that event; virtual machines often lack all hardware ones. cpu-clock works."
    if "not found for kernel" in output:
        return f"The installed perf is for another kernel. {programs.CURES['perf']}"
    return "perf recorded nothing."
