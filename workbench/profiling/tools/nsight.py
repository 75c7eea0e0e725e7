"""Runs Nsight Systems and Nsight Compute."""

import functools
import linecache
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from workbench.profiling.errors import ProfileError, Unavailable
from workbench.profiling.ranges import CAPTURE
from workbench.profiling.readers import ncu_blocks, ncu_rep, ncu_tables
from workbench.profiling.readers.nsys import read_sqlite
from workbench.profiling.results import stored
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.launches import FIGURES, PATHS
from workbench.profiling.results.trace import Trace
from workbench.profiling.timing.measuring import measure
from workbench.profiling.tools import environment, jobs, programs, runs
from workbench.profiling.tools.cells import Cell
from workbench.runtime import driver
from workbench.runtime.launch import source_log

_SECTIONS = (
    "SpeedOfLight", "SpeedOfLight_RooflineChart", "SpeedOfLight_HierarchicalTensorRooflineChart", "LaunchStats",
    "Occupancy", "MemoryWorkloadAnalysis", "SchedulerStats", "WarpStateStats", "SourceCounters",
)  # fmt: skip
# ncu's own sections for traffic count hundreds of things more, and each few of them cost another run of the kernel.
_METRICS = (FIGURES["tensor"][0], *(f"{name}.sum" for names in PATHS.values() for name in names))


def nsys(
    target: jobs.Target,
    *args: object,
    output: stored.PathLike | None = None,
    warmup: int = 1,
    options: Sequence[str] = (),
) -> Trace:
    """A timeline of ranges, CUDA calls, kernels and copies, from Nsight Systems.

    `target` is a command, or a function to call with `args`. A function runs in a fresh process on copies of its
    arguments and of the variables that it uses: `warmup` times unrecorded, then once. The tool's own files are kept as
    `output` (by default profiles/nsys), without the user's environment. `options` go to `nsys profile`.
    """
    with runs.workspace("nsys", output) as (folder, stem):
        report, database = folder / "report.nsys-rep", folder / "report.sqlite"
        settings = {"--trace": "cuda,nvtx", "--sample": "none", "--cpuctxsw": "none", "--cuda-graph-trace": "node"}
        arguments = ["profile", *_merged(settings, options), "--export=sqlite", f"--output={report}"]
        done = environment.run_nsys(arguments, jobs.command(target, args, warmup, folder), folder)
        if (folder / "report.qdstrm").exists() and not report.exists():
            raise Unavailable(
                "nsys recorded the run but could not turn it into a report. Its importer usually lacks libdw.so.1: "
                "install libdw1 (Debian, Ubuntu) or elfutils (conda, Fedora)."
            )
        if not database.exists():
            raise ProfileError(f"nsys made no report, and ended with exit status {done.status}.\n{done.output}")
        clean = not environment.erase(database)
        kept = runs.keep([report, database] if clean else [database], stem)
        runs.check_program(done, folder, kept)
        trace = runs.measured(read_sqlite(database), kept)
    if not clean:
        trace.notes = [
            *trace.notes,
            "The .nsys-rep file was not kept, because nsys put the environment variables of other processes in it. "
            "A release of nsys that has --discard-environment, or a system that allows user namespaces, avoids that.",
        ]
    return trace


def ncu(
    target: jobs.Target,
    *args: object,
    kernel: str | None = None,
    skip: int = 0,
    launches: int = 10,
    full: bool = False,
    output: stored.PathLike | None = None,
    warmup: int = 1,
    options: Sequence[str] = (),
) -> KernelReport:
    """Each kernel's counters, findings and counts by line, from Nsight Compute. The card's clocks are not locked.

    Of the kernels whose names match the regular expression `kernel`, it passes over `skip` launches and profiles the
    next `launches`. `full` collects every section, for NVIDIA's own viewer. The rest is as for `nsys`.
    """
    with runs.workspace("ncu", output) as (folder, stem):
        if not driver.gpus():
            raise Unavailable(
                "Nsight Compute reads a GPU's counters, and there is no NVIDIA GPU here. On host arrays the simulator "
                "counts instructions and bank conflicts, and `profiling.load` opens reports from other machines."
            )
        report = folder / "report.ncu-rep"
        settings = {"--clock-control": "none", "--target-processes": "all", "--launch-count": str(launches)}
        settings |= {"--launch-skip": str(skip), "--metrics": ",".join(_METRICS), "--import-source": "yes"}
        if kernel:
            settings["--kernel-name"] = f"regex:{kernel}"
        if callable(target):
            settings["--nvtx-include"] = f"workbench@{CAPTURE}"
        sections = ["--set=full"] if full else [f"--section={section}" for section in _SECTIONS]
        arguments = ["--nvtx", *sections, *_merged(settings, options), f"--export={report}"]
        command = jobs.command(target, args, warmup, folder)
        command = command if callable(target) else environment.behind_launcher(command, folder, {})
        variables = {source_log.VARIABLE: str(folder)}
        if callable(target):  # A kernel from Triton's cache names the cell in which it was first compiled.
            variables["TRITON_ALWAYS_COMPILE"] = "1"
        done = programs.run("ncu", [*arguments, *command], echo=True, environment=os.environ | variables)
        if "ERR_NVGPUCTRPERM" in done.output:
            raise Unavailable(
                ncu_tables.NOT_PERMITTED + (_timed_instead(target, args, warmup) if callable(target) else "")
            )
        if not report.exists() and done.status:
            raise ProfileError(f"ncu or the profiled code failed, with exit status {done.status}.\n{done.output}")
        if not report.exists():
            runs.check_program(done, folder)
            raise ProfileError(f"{ncu_tables.NO_KERNELS}\n{done.output}")
        if not done.status:
            if isinstance(target, Cell):
                target.register()
            ncu_blocks.add_sources(report, functools.partial(_source, folder))
        kept = runs.keep([report], stem)
        runs.check_program(done, folder, kept)
        result = runs.measured(ncu_rep.read(report), kept)
    if len(result.kernels) == launches > 1:
        result.notes = [f"Profiling stopped at the limit of {launches} launches. Raise it, or choose kernels by name."]
    return result


def _source(folder: Path, cubin: bytes, path: str) -> str:
    """The text of a source that is in no file: a `Kernel`'s, or a notebook's cell that defines a Triton kernel."""
    cells = [name for name, entry in linecache.cache.items() if entry[1:2] == (None,)]  # A file has a time there.
    texts = source_log.read(folder, cubin) or {Path(name).name: "".join(linecache.getlines(name)) for name in cells}
    return texts.get(max((name for name in texts if f"/{path}".endswith(f"/{name}")), key=len, default=""), "")


def _merged(settings: dict[str, str], options: Sequence[str]) -> list[str]:
    """Our settings and the user's options. The tools refuse an option given twice, so the user's replaces ours."""
    short = {"-t": "--trace", "-s": "--sample"}
    given = {short.get(name, name) for name in (option.partition("=")[0] for option in options)}
    return [*(f"{name}={value}" for name, value in settings.items() if name not in given), *options]


def _timed_instead(function: Callable[..., object], args: Sequence[object], warmup: int) -> str:
    """Without counters there are still times. Like the profiled run, this one works on copies."""
    job = jobs.Job(function, tuple(args), warmup).copy()
    try:
        return f"\n\n{measure({'profiled code': job.function}, job.args, check=False, rounds=3)}"
    except ProfileError:
        return ""
