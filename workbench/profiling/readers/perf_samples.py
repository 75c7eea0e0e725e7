"""Reads perf's samples of the call stack: the output of `perf script`, perf.data through that, and folded stacks."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import pandas as pd

from workbench.profiling.errors import CUT_LINE, ProfileError
from workbench.profiling.results.cpu_reports import Samples
from workbench.profiling.results.names import python_name
from workbench.profiling.tools import programs

# A command's name, and a C++ symbol, may contain spaces.
_SAMPLE = re.compile(
    r"(?P<command>\S.{0,63}?) +(?:-?\d+/)?(?P<thread>-?\d+) +(?:\[\d+\] +)?(?:(?P<time>\d+\.\d+): +)?"
    r"(?:(?P<period>\d+) +)?(?P<event>\S+):(?P<rest> .*)?$"
)
_FRAME = re.compile(r"\s+[0-9a-f]+ (?! *-?\d+[ /])(?P<symbol>.*) \((?P<object>(?:[^()]|\([^()]*\))*)\)$")
_COMMAND_LINE = re.compile(r'(?<![^;])(process \d+):".*?"(?=;| \d+$)')  # py-spy's frame for a process
_FOLDED = re.compile(r"(\S.*) (\d+)$")

Stack = tuple[str, ...]
Join = Callable[[int, int, Stack], Stack | None]  # from a sample's thread, time and stack, another; None drops it


def read_data(path: Path, join: Join | None = None) -> Samples:
    arguments = ["script", "--no-inline", "--force", "--ns", "-i", str(path.resolve())]
    done = programs.run("perf", arguments, keep_stdout=True)
    if done.status:
        raise ProfileError(f"perf cannot read it; it may be cut short. perf said:\n{done.output}")
    report = _script(done.stdout.split("\n"), join)
    if report is None:
        raise ProfileError(
            "It holds no samples: the program ended before the first was due, or perf was killed while writing. "
            "Profile more work, or raise the frequency."
        )
    return report


def read(text: str) -> Samples | None:
    """None if `text` has no samples."""
    lines = [line.rstrip() for line in text.split("\n")]
    return _script(lines) or _folded(lines)


def _function(frame: re.Match[str]) -> str:
    if frame["symbol"] == "[unknown]" and frame["object"] != "[unknown]":
        return f"[{PurePosixPath(frame['object']).name.strip('[]')}]"
    symbol = re.sub(r"\+0x[0-9a-f]+$", "", frame["symbol"])
    return python_name(*symbol[4:].split(":", 1)) if re.match("py::[^:]+:[^:]", symbol) else symbol


def _script(lines: list[str], join: Join | None = None) -> Samples | None:
    samples: list[tuple[re.Match[str], str, int, list[str]]] = []
    functions: dict[str, str | None] = {}

    def function(line: str) -> str | None:
        if line not in functions:
            frame = _FRAME.match(line)
            functions[line] = _function(frame) if frame else None
        return functions[line]

    for line in lines:
        if line.startswith("#"):
            continue
        if samples and line[:1].isspace() and (name := function(line)):
            samples[-1][3].append(name)
        elif head := _SAMPLE.match(line.lstrip()):
            leaf = function(head["rest"] or "")  # without call graphs, the one frame is on the same line
            samples.append((head, head["event"], int(head["period"] or 1), [leaf] if leaf else []))
        elif samples and line and line is lines[-1]:
            raise ProfileError(CUT_LINE)
    if not any(frames for *_, frames in samples):
        return None
    seen: Counter[tuple[str, tuple[str, ...]]] = Counter()
    weight = seen.copy()
    # perf adds modifiers such as ":u" by itself. They stay only where they tell two events apart.
    bare = {event: re.sub(r":[ukpPhHG]+$", "", event) for _, event, _, _ in samples}
    names = {event: name if [*bare.values()].count(name) == 1 else event for event, name in bare.items()}
    for head, event, period, frames in samples:
        stack = tuple(reversed(frames))
        whole = join(int(head["thread"]), int(head["time"].replace(".", "")), stack) if join else stack
        if whole is None:
            continue
        key = names[event], (head["command"], *whole)
        seen[key] += 1
        weight[key] += period
    return _samples([(*key, weight[key], count) for key, count in seen.items()]) if seen else None


def _folded(lines: list[str]) -> Samples | None:
    matches = [_FOLDED.match(_COMMAND_LINE.sub(r"\1", line)) for line in lines if line]
    if not all(matches) or not any(";" in line for line in lines):
        return None
    return _samples([("samples", tuple(m[1].split(";")), int(m[2]), int(m[2])) for m in matches if m])


def _samples(rows: list[tuple[str, tuple[str, ...], int, int]]) -> Samples:
    table = pd.DataFrame(rows, columns=["metric", "stack", "value", "samples"])
    return Samples(table.assign(subject=[stack[-1] for stack in table["stack"]]), "Recorded with perf record.")
