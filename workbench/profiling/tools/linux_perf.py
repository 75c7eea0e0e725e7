"""Runs perf."""

import mmap
import os
import pickle
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.profiling.errors import ProfileError, Unavailable
from workbench.profiling.readers import perf_samples, perf_stat
from workbench.profiling.results import machine, stored
from workbench.profiling.results.cpu_reports import EventCounts, Samples
from workbench.profiling.tools import jobs, programs, python_frames, runs

COUNTED = ("task-clock", "page-faults", "context-switches", "cycles", "instructions", "L1-dcache-load-misses")
SAMPLED = ("cpu-clock",)  # a timer, which virtual machines have too


def perf(
    target: jobs.Target,
    *args: object,
    record: bool = False,
    events: Sequence[str] | str = (),
    frequency: int = 999,
    output: stored.PathLike | None = None,
    warmup: int = 1,
    options: Sequence[str] = (),
    native: bool = False,
) -> EventCounts | Samples:
    """Counts `events` with `perf stat`; or, with `record`, samples the call stack `frequency` times a second.

    Stacks are walked by frame pointers. A function's samples also name the Python functions that were open, to within a
    few milliseconds; `native` leaves them out. The rest is as for `nsys`.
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
        stack_log = folder / "stacks" if record and callable(target) and not native else None
        arguments += ["--clockid=monotonic"] * bool(stack_log)
        # From 3.12 on, Python names its functions to perf by itself, if it was built with frame pointers.
        variables = {"PYTHONPERFSUPPORT": "1"} if record and not (native or stack_log) else {}
        command = jobs.command(target, args, warmup, folder, pipes, str(stack_log) if stack_log else None)
        done = programs.run("perf", [*arguments, "--", *command], echo=True, environment=variables | os.environ)
        done = _with_signal(done, command[0])

        counts = perf_stat.read(report.read_text()) if report.exists() and not record else None
        if not (report.exists() and report.stat().st_size if record else counts):
            if done.status < 0:
                runs.check_program(done, folder)
            raise _refusal(done.output, f"perf said:\n{done.output}")
        if record:
            _blank_arguments(report, command[1:])
        kept = runs.keep([report], stem)
        runs.check_program(done, folder, kept)
        result = runs.measured(counts or _samples(report, stack_log), kept)
    if result.rows["value"].isna().all():
        cause = "not supported" if result.rows["note"].str.startswith("not supported").all() else ""
        raise _refusal(cause, f"Nothing was counted of: {names or ','.join(COUNTED)}.")
    result.where = result.where.replace(" with", f" on {machine.describe(None)['device']} with", 1)
    return result


def _samples(data: Path, stack_log: Path | None) -> Samples:
    if not stack_log:
        return perf_samples.read_data(data)
    log: python_frames.Log = pickle.loads(stack_log.read_bytes())  # Our own job wrote it, in a private folder.
    return perf_samples.read_data(data, log.joined)


def _with_signal(done: programs.Finished, program: str) -> programs.Finished:
    """When a signal ends the program, `perf stat` prints its name and exits with 0."""
    for number in signal.valid_signals():
        if re.search(rf"{re.escape(f'{program}: {signal.strsignal(number)}')}$", done.output, re.MULTILINE):
            return replace(done, status=-number)
    return done


def _blank_arguments(data: Path, words: Sequence[str]) -> None:
    """Overwrites the command's arguments in perf.data, where each is a length and a string padded to 64 bytes."""

    def packed(strings: Iterable[bytes]) -> bytes:
        padded = (string.ljust(len(string) // 64 * 64 + 64, b"\0") for string in strings)
        return b"".join(len(string).to_bytes(4, sys.byteorder) + string for string in padded)

    plain = [os.fsencode(word) for word in words]
    with data.open("r+b") as file, mmap.mmap(file.fileno(), 0) as contents:
        if plain and (at := contents.rfind(packed(plain))) >= 0:
            contents.seek(at)
            contents.write(packed(b"*" * len(word) for word in plain))


def _refusal(output: str, detail: str) -> ProfileError:
    if "event syntax error" in output or "Unable to find event" in output:
        return ProfileError(f"perf does not know one of the events. `perf list` names those that it does. {detail}")
    return Unavailable(f"{_cause(output)} {detail}")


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
    if "not supported" in output or "doesn't support" in output:
        return "This machine cannot count that event; virtual machines often lack all hardware ones. cpu-clock works."
    if "not found for kernel" in output:
        return f"The installed perf is for another kernel. {programs.CURES['perf']}"
    return "perf recorded nothing."
