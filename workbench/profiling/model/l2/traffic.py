"""What becomes of each instruction's visits to L2, and the traffic to memory of them all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.profiling.model import costs
from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.l2.following import Grid, followed
from workbench.profiling.model.l2.stays import Stays
from workbench.profiling.model.sm.engine import FATE, PERIODS
from workbench.profiling.model.trace.workload import Workload
from workbench.sim.machine.threads import Array


@dataclass(frozen=True)
class Traffic:
    fates: Array  # as in records.h, by instruction and period
    bytes: float = 0  # that cross to or from memory
    #: What the reads and the writes cost, in the bytes that an even stream would move in that time.
    read: float = 0
    written: float = 0


def first_guess(work: Workload) -> Traffic:
    """Every line waits for memory, and none takes any of its bandwidth."""
    fates = np.zeros((len(work.instructions), PERIODS), FATE)
    fates["late"] = fates["common"] = 1
    for (line, _), placement in work.placements.items():
        own = work.carries == line
        fates["common"][own] = placement.common or placement.size <= costs.l1_bytes(0) / 2
        fates["indexed"][own] = placement.indexed
    return Traffic(fates)


def settled(work: Workload, visits: Array, grid: Grid, chip: Calibration) -> Traffic:
    """From the `visits` of a run with the first guess."""
    guess, each = first_guess(work), followed(work, visits, grid)
    if not len(each):
        return guess
    stays, fates, rows = Stays(each, grid, chip), guess.fates, each["fate"].copy()
    moved, read, written = (values * each["gaps"] for values in (stays.moved, stays.read, stays.written))
    columns = {"late": stays.late, "far": ~stays.late & (stays.crossing > 0), "alone": stays.alone}
    counts = np.bincount(rows, minlength=fates.size).reshape(fates.shape)
    for name, values in (columns | {"crossing": stays.crossing, "read": read, "written": written}).items():
        sums = np.bincount(rows, values, fates.size).reshape(fates.shape)
        # Where no line was followed, the instruction's other periods count, and failing those all instructions.
        pooled = np.where(counts.any(axis=1), sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1), np.mean(values))
        fates[name] = np.where(counts, sums / np.maximum(counts, 1), pooled[:, None])
    return Traffic(fates, *(float(values @ each["lines"]) * grid.scale for values in (moved, read, written)))
