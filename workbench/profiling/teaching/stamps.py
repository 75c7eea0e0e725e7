"""Clock stamps of the GEMM's rungs, for the lessons: from the reader's Hopper GPU, or as an H100 made them."""

from dataclasses import replace
from functools import cache

import numpy as np

from workbench import kernels, recordings, runtime
from workbench.profiling.results.report import as_recorded
from workbench.profiling.teaching import gemm_configs
from workbench.profiling.timing.operands import Array
from workbench.tables import Timeline

PROBLEM = (4096, 4096, 1024)
RUNGS = [name for name, rung in kernels.LADDER.items() if rung.config.form == "wgmma"]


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
    found = recordings.read("gemm_stamps")[rung]
    columns = found["events"]
    events = columns | {"kind": columns["name"], "track": [f"block 0 {role}" for role in columns["role"]], "block": 0}
    return Timeline(events, as_recorded(found["where"]), "cycles")
