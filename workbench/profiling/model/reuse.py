"""L2's reuse between blocks: how much of what an SM asks for the first time has to come from memory itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.profiling.model import costs
from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.sm.engine import ARRAY
from workbench.profiling.model.trace.sharing import Footprint
from workbench.sim.machine.threads import Array


def first_guess(footprints: Sequence[Footprint], chip: Calibration) -> Array:
    """A row for each array, of its reads and its writes. The last is for addresses in none."""
    arrays = np.zeros((len(footprints) + 1, 2), ARRAY)
    arrays["from_dram"] = arrays["cold"] = arrays["l2_cost"] = 1
    for row, footprint in zip(arrays, footprints, strict=False):
        row["window"], row["common"], row["from_dram"] = footprint.window, footprint.common, 1 / footprint.sharing
        # L2 answers requests for one line that come together as one.
        row["l2_cost"] = chip.at("l2.read_shared.chip", 1) / chip.at("l2.read_shared.chip", min(footprint.sharing, 4))
    return arrays


def settle(counted: Array, scale: float, footprints: Sequence[Footprint], chip: Calibration) -> tuple[Array, Array]:
    """From the fresh bytes that one SM counted, and the grid's `scale` times as many: the arrays, and their traffic.

    The blocks of a wave fetch what they share once. Each byte of an array comes at least once. A later wave finds it
    again in L2 as far as L2 holds all the arrays that are read more than once.
    """
    arrays = counted.copy()
    sharing = np.array([footprint.sharing for footprint in footprints] + [1])[:, None]
    sizes = np.array([footprint.size for footprint in footprints] + [np.inf])[:, None]
    by_waves = counted["fresh"] * scale / sharing
    once = np.minimum(by_waves, sizes)
    kept = min(1, costs.l2_bytes(chip) / max(once[by_waves > 1.5 * once].sum(), 1))
    traffic = once + (by_waves - once) * (1 - kept)
    arrays["cold"] = np.where(by_waves > 0, traffic / np.maximum(by_waves, 1), 1)
    arrays["from_dram"], arrays["fresh"], arrays["owed"] = arrays["cold"] / sharing, 0, 0.999
    return arrays, traffic
