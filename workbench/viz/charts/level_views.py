"""The comparison of levels that lesson 20 makes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from workbench.profiling.teaching import levels
from workbench.profiling.timing.timings import Timings
from workbench.runtime import Run
from workbench.tables import sources
from workbench.viz.excerpts import regions


def _count(lines: Iterable[str]) -> int:
    return sum(not re.fullmatch(r"\s*((//|# ).*)?", line) for line in lines)


def lines_of_code(operation: str, run: Run) -> dict[str, int]:
    """Each level's lines, without blanks and comments.

    Ours are those of every CUDA file that gave `run`, a simulated launch, an instruction. Its Python is not counted.
    """
    files = run.report.files
    counts = {"ours": _count(line for file in files for line in run.sources.get(file, "").splitlines())}
    for level in levels.LEVELS[1:]:
        text = Path(levels.FOLDER, "in_triton.py" if level == "Triton" else "in_torch.py").read_text("utf-8")
        counts[level] = _count(text.splitlines()[number - 1] for number in regions(text)[operation])
    counts["torch.compile"] += 1  # the call that compiles it
    return counts


def level_table(speeds: Timings, first_calls: Timings, lines: Mapping[str, int]) -> pd.DataFrame:
    """A row for each level: what a call takes, what the first takes, and how much code there is."""
    rows = {
        level: {
            "a call, µs": round(speeds[level].seconds * 1e6),
            "speed against torch": round(speeds.speedup(level, "torch"), 2),
            "the first call, s": round(first_calls[level].seconds, 2),
            "lines of code": lines[level],
        }
        for level in reversed(levels.LEVELS)
    }
    places = (timings.where.partition(" (")[0] for timings in (speeds, first_calls))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(columns=sources(("calls", "first calls"), places))
