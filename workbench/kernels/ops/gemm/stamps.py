"""What each warpgroup of the GEMM did when, from clock stamps inside the kernel."""

import itertools
import warnings
from typing import TYPE_CHECKING

import numpy as np

from workbench import runtime, sim
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.epilogues import Epilogue
from workbench.kernels.ops.gemm.plan import GemmPlan
from workbench.kernels.plans import Arrays
from workbench.runtime.arrays.types import Array

if TYPE_CHECKING:
    from workbench.tables import Timeline

# `Doing` in stamps.cuh, by number. The first ends a warpgroup's stamps.
DOING = ("", "wait for empty", "load", "wait for turn", "wait for full", "multiply", "store")
_WITH_STAGE = ("wait for empty", "load", "wait for full", "multiply")


def stamp_gemm(a: Array, b: Array, config: GemmConfig | None = None, blocks: int = 1) -> "Timeline":
    """Multiply with a kernel that has clock stamps, and return what the first `blocks` blocks did.

    There is a track for each block's producer and consumers. Besides the usual columns, the events have `block`,
    `role` and `stage` (-1 where none applies). "load" is the time to ask for a stage, not for its bytes to land;
    "multiply" lasts until the wgmmas of the step before have finished. On a GPU the unit is cycles since the block's
    first stamp. The simulator has no clock, so there the unit is its steps, which show only the order.
    """
    plan = GemmPlan([a, b, None, None, None], Epilogue.of(), None, config, stamps=True)
    if plan.stamp_index is None:
        raise ConfigError(f"Only the form 'wgmma' has stamps, on a product that is not empty. This is {plan.config}.")
    for _ in range(1 if plan.chip.simulated else 2):  # the first launch on a GPU also loads the kernel's code
        arrays: Arrays = [a, b, None, None, None]
        plan.run(arrays)
    with warnings.catch_warnings(action="ignore", category=sim.KernelWarning):  # Stamps need not fill their buffer.
        words = runtime.to_host(runtime.describe(arrays[plan.stamp_index]).source[:blocks])
    return timeline(words, f"{plan.config}, on {plan.chip.where}", plan.chip.simulated)


def timeline(words: np.ndarray, where: str, simulated: bool) -> "Timeline":
    """From a buffer of stamps, with the axes block, warpgroup and stamp."""
    import pandas as pd

    from workbench.tables import Timeline

    rows = []
    for block, groups in enumerate(words[..., None].view(np.uint32)):
        # The count wraps round. Differences do not care, and start at the block's first stamp.
        cycles = (groups[..., 0] - groups[0, 0, 0]).astype(np.int32)
        for group, stamps in enumerate(np.stack([cycles - cycles[:, 0].min(), groups[..., 1]], axis=-1).tolist()):
            role = f"consumer {group - 1}" if group else "producer"
            for (start, word), (end, _) in itertools.pairwise(stamps):
                if not (name := DOING[word >> 8 & 255]):
                    break
                stage = word & 255 if name in _WITH_STAGE else -1
                event = {"name": name, "kind": name, "track": f"block {block} {role}"}
                span = {"start": start, "duration": end - start, "detail": f"stage {stage}" if stage >= 0 else ""}
                rows.append({**event, **span, "block": block, "role": role, "stage": stage})
    return Timeline(pd.DataFrame(rows), where, "steps" if simulated else "cycles")
