"""Clock stamps of the GEMM's rungs, for the lessons: from the reader's Hopper GPU, or as an H100 made them.

`python -m workbench.profiling.teaching.stamps [FILE]` records them again.
"""

import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from workbench import kernels, runtime
from workbench.profiling import recordings
from workbench.profiling.results import stored
from workbench.profiling.results.report import as_recorded
from workbench.profiling.teaching import gemm_configs
from workbench.profiling.timing.operands import Array
from workbench.tables import Timeline

PROBLEM = (4096, 4096, 1024)
RUNGS = [name for name, rung in kernels.LADDER.items() if rung.config.form == "wgmma"]
FILE = recordings.FOLDER / "stamps" / "ladder.json"
_COLUMNS = ["name", "start", "duration", "role", "stage"]


def can_stamp() -> bool:
    return runtime.gpu_for("sm_90a") is not None and gemm_configs.can_race()


@cache
def _operands() -> tuple[Array, Array]:
    (m, n, k), rng = PROBLEM, np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, k), np.float32).astype(np.float16) for rows in (m, n))
    return runtime.to_device(a, b.T, arch="sm_90a")


def of_rung(rung: str) -> Timeline:
    """The stamps of the first block of one of `RUNGS` on `PROBLEM`: measured now if that is possible, or recorded."""
    if rung not in RUNGS:
        raise ValueError(f"The rungs with stamps are {', '.join(map(repr, RUNGS))}, not {rung!r}.")
    if not can_stamp():
        return recorded(rung)
    timeline = kernels.stamp_gemm(*_operands(), kernels.LADDER[rung].config)
    return replace(timeline, where=f"Measured, {' x '.join(map(str, PROBLEM))} in f16: {timeline.where}.")


def recorded(rung: str) -> Timeline:
    """The stamps of a rung as an H100 made them."""
    found = stored.body(json.loads(FILE.read_bytes()))[rung]
    columns = found["events"]
    events = columns | {"kind": columns["name"], "track": [f"block 0 {role}" for role in columns["role"]], "block": 0}
    return Timeline(events, as_recorded(found["where"]), "cycles")


def record(file: Path) -> None:
    if not can_stamp():
        sys.exit("Recording needs a Hopper GPU, and torch or CuPy.")
    timelines = {rung: of_rung(rung) for rung in RUNGS}
    data = {rung: {"where": t.where, "events": t.events[_COLUMNS].to_dict("list")} for rung, t in timelines.items()}
    stored.save(file, "stamps", data)


if __name__ == "__main__":
    record(Path(sys.argv[1]) if sys.argv[1:] else FILE)
