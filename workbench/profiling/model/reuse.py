"""L2's reuse between blocks: how much of what an SM asks for the first time has to come from memory itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.profiling.model import costs
from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.sm.engine import ARRAY
from workbench.profiling.model.trace.sharing import BURST, Footprint
from workbench.sim.machine.threads import Array

READS, WRITES = range(2)


def first_guess(footprints: Sequence[Footprint], chip: Calibration) -> Array:
    """A row for each array, of its reads and its writes, with all their bytes cold. The last is for all other bytes."""
    arrays = np.zeros((len(footprints) + 1, 2), ARRAY)
    arrays["cold"] = arrays["sharing"] = arrays["dram_cost"] = 1
    lone = np.array(
        [chip[f"dram.{way}.chip"] / chip.at(f"dram.{way}_scattered.chip", BURST) for way in ("read", "write")]
    )
    for row, footprint in zip(arrays, footprints, strict=False):
        row["window"], row["common"], row["sharing"] = footprint.window, footprint.common, footprint.sharing or 1
        row["scattered"] = footprint.scattered, footprint.scattered * footprint.indexed
        row["dram_cost"] = 1 + (lone - 1) * row["scattered"]
    return arrays


def settle(
    counted: Array, scale: float, share: float, footprints: Sequence[Footprint], chip: Calibration
) -> tuple[Array, Array]:
    """The arrays for an SM with `share` of the work, and the bytes of each that cross to and from memory.

    The grid has `scale` times the fresh bytes that were `counted`. The blocks of a wave fetch what they share once.
    Each byte of an array comes at least once. A later wave finds it again as far as L2 holds the live parts of all the
    arrays that are read more than once. What a block shares with no other, and has lost from its own part of L2, comes
    again.
    """
    arrays = counted.copy()
    sizes, live = np.array([(each.size, each.live) for each in footprints] + [(np.inf, np.inf)]).T[..., None]
    for row, footprint in zip(arrays, footprints, strict=False):
        if footprint.sharing is None:  # All its reuse is taken to be within a wave.
            row["sharing"] = np.clip(row["fresh"] * scale / max(footprint.size, 1), 1, 1 / share)
    sharing = arrays["sharing"]
    by_waves, lost = counted["fresh"] * scale / sharing, counted["again"] * scale / sharing**2
    once = np.minimum(by_waves - lost, sizes)
    live = np.minimum(live, once)
    kept = min(1, costs.l2_bytes(chip) / max(live[by_waves > 1.5 * once].sum(), 1))
    again = lost * (kept < 1 or once.sum() > costs.l2_bytes(chip)) + (by_waves - lost - once) * (1 - kept)
    arrays["first"] = live * sharing * share
    arrays["cold"] = np.where(by_waves > 1.01 * once, (once - live + again) / np.maximum(by_waves - live, 1), 1)
    # A sector that is never written whole must be read first.
    partly = (counted["asked"] * scale < 0.6 * once)[:, WRITES] & (once[:, READS] == 0)
    arrays["dram_cost"][:, WRITES] += partly
    for name in "fresh", "again", "moved", "asked":
        arrays[name] = 0
    return arrays, once + again
