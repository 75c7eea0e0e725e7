"""Finds the profilers and runs them. A command is a list of words from start to finish: no shell ever sees it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.profiling.errors import Unavailable

CURES = {
    "nsys": "Install Nsight Systems, or Nsight Compute, which holds a copy (`conda install -c conda-forge "
    "nsight-compute`). Without it, `profiling.torch_trace` gives a timeline.",
    "ncu": "Install Nsight Compute: it comes with the CUDA toolkit, or `conda install -c conda-forge nsight-compute`.",
    "perf": "Install it: `apt install linux-perf` on Debian, `linux-tools-generic` on Ubuntu, `dnf install perf`.",
}
# Where NVIDIA's installers put their tools, which is often off the PATH.
INSTALLED = ("usr/local/cuda*/bin", "opt/nvidia/nsight-systems*/*/bin", "opt/nvidia/nsight-compute/*")

# The tools' own lines about their progress.
_CHATTER = re.compile(
    r"==PROF==|\[\d/\d\] \[|Processing (\d+ )?events|Collecting data|Generating '|Generated:|\s+\S*/workbench-\S+$|"
    r"==WARNING== (Failed to import the following source files| /)|"  # We add those that are in no file.
    r"==WARNING== Note: Running with unmodified GPU clocks|Events (en|dis)abled|\[ perf record: "
)


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # the last lines of all that it printed
    stdout: str = ""


def find(tool: str) -> str | None:
    """The path of "nsys", "ncu" or "perf", or None."""
    if on_path := shutil.which(tool):
        return on_path
    found = [path for place in INSTALLED for path in sorted(Path("/").glob(f"{place}/{tool}"), reverse=True)]
    if tool == "nsys" and (ncu := find("ncu")):
        home = Path(ncu).resolve().parent
        for place in (home, *sorted(home.parent.glob("nsight-compute*"), reverse=True)):
            found += place.glob("host/target-linux-*/nsys")
        found += [path for place in INSTALLED for path in Path("/").glob(f"{place}/host/target-linux-*/nsys")]
    return next((str(path) for path in found if os.access(path, os.X_OK)), None)


def require(tool: str) -> str:
    if path := find(tool):
        return path
    raise Unavailable(f"{tool} is not installed, or not on the PATH. {CURES[tool]}")


def run(
    tool: str,
    arguments: list[str],
    *,
    echo: bool = False,
    keep_stdout: bool = False,
    environment: Mapping[str, str] = os.environ,
    wrapper: Sequence[str] = (),
) -> Finished:
    """Runs a tool to its end. With `echo`, what the profiled program prints is passed on as it comes."""
    command = [*wrapper, require(tool), *arguments]
    environment = {**environment, "LC_ALL": "C.UTF-8"}  # in other locales, perf's numbers break its own CSV
    tail: deque[str] = deque(maxlen=30)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        subprocess.Popen(
            command,
            stdout=stdout if keep_stdout else subprocess.PIPE,
            stderr=subprocess.PIPE if keep_stdout else subprocess.STDOUT,
            env=environment,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            for line in process.stderr or process.stdout or ():
                if line.strip() and not _CHATTER.match(line):
                    tail.append(line[:500].rstrip())
                    if echo:
                        print(line, end="", flush=True)
            status = process.wait()
        except BaseException:
            _stop(process)
            raise
        stdout.seek(0)
        return Finished(status, "\n".join(tail), stdout.read())


def _stop(process: subprocess.Popen[str]) -> None:
    """Ends the tool and its program, gently at first so that nsys can close its session."""
    for sign in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, sign)
            process.wait(10)
