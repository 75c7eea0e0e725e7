"""What the two decoding kernels share: a length for each sequence, the keys cut into shares, and the merge."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from workbench import runtime
from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.ops.attention import share_choice
from workbench.kernels.ops.attention.share_choice import OVERHEAD, Task
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.plans import Plan, check_type
from workbench.runtime import ArrayInfo
from workbench.runtime.arrays.types import Array

MERGE_SOURCE = Path(__file__).with_name("merge.cu")
MERGE_THREADS, MERGE_BLOCKS_PER_SM = 128, 8
HEADROOM = 8

Lengths = Array | list[int] | tuple[int, ...]

# `Problem` in shares.cuh.
_PROBLEM = np.dtype([("length_stride", np.int64), ("sides", np.int32, 5), ("scale", np.float32)])
_LENGTH_TYPES = {"int32": "int", "int64": "i64"}


def pieces(steps: Iterable[int], shares: int) -> list[tuple[int, int, int, int]]:
    """The share, sequence, first step and end of each piece of work: the twin of `Line` in shares.cuh."""
    counts = [max(1, count) for count in steps]
    size, start, found = ceil_div(sum(counts) + OVERHEAD * len(counts), shares), OVERHEAD, []
    for sequence, count in enumerate(counts):
        for share in range(start // size, (start + count - 1) // size + 1):
            found.append((share, sequence, max(share * size - start, 0), min((share + 1) * size - start, count)))
        start += count + OVERHEAD
    return found


class Shares:
    """A batch's keys in `count` shares, with arrays for the parts that they leave. `out` is (batch, rows, dim)."""

    def __init__(
        self, plan: Plan, task: Task, out: ArrayInfo, lengths: ArrayInfo | None, scale: float, count: int | None = None
    ) -> None:
        batch, rows, dim = out.shape
        if max(task.line, rows * dim) >= 1 << 30:
            raise ValueError(
                f"A batch has fewer than 2^30 steps of {task.step_keys} keys, and a sequence's result fewer than 2^30 "
                f"elements. Here {batch:,} sequences of {task.capacity:,} keys have {rows * dim:,} elements each."
            )
        self.count = min(int(count), task.line) if count else share_choice.choose(task, plan.chip)
        self.blocks = self.count * task.groups
        slots = (self.count + batch - 1, rows) if self.count > 1 else (1, 1)
        self.parts = plan.allocate((*slots, dim), out.dtype)
        """Each part's result over its own keys."""
        self.states = plan.allocate((*slots, 2), np.float32)
        """Its row max and row sum."""
        self.lengths = lengths or 0
        sides = batch, task.capacity, rows, self.count, task.groups
        self.problem = np.array((lengths.strides[0] if lengths else 0, sides, scale), _PROBLEM)[()]
        self.constants: Constants = {
            "In": C_TYPES[out.dtype.name],
            "Length": _LENGTH_TYPES[lengths.dtype.name] if lengths else "int",
            **{"HAS_LENGTHS": bool(lengths), "VALUE_DIM": dim, "TILE_N": task.step_keys, "OVERHEAD": OVERHEAD},
        }
        self._plan, self._out = plan, out

    def add_merge(self, label: str) -> None:
        """A cut has a thread for every two vectors of a part, if the GPU holds so many. The merge's time is in waiting
        for L2, so a thread loads several at once: of more parts if sequences have many, and else more of each."""
        if not (cuts := self.count - 1):
            return
        plan, (batch, rows, dim) = self._plan, self._out.shape
        vectors, in_flight = (2, 3) if self.count <= 3 * batch and dim % 16 == 0 else (1, 5)
        wanted = ceil_div(rows * dim // 8, 2 * MERGE_THREADS)
        cut_blocks = max(1, min(wanted, MERGE_BLOCKS_PER_SM * plan.chip.sm_count // cuts))
        constants = {
            **self.constants,
            **{"THREADS": MERGE_THREADS, "BLOCKS_PER_SM": MERGE_BLOCKS_PER_SM},
            **{"VECTORS": vectors, "IN_FLIGHT": in_flight},
        }
        kernel = build(MERGE_SOURCE, "merge_parts", constants, plan.chip.target, f"{label}[merge]")
        args = self.lengths, self._out, self.parts, self.states, self.problem, cut_blocks
        plan.add(kernel, cuts * cut_blocks, MERGE_THREADS, args)


def check_lengths(lengths: ArrayInfo, batch: int) -> None:
    check_type("`lengths`", lengths.dtype, _LENGTH_TYPES)
    if lengths.shape != (batch,):
        raise ValueError(f"`lengths` has one entry a sequence, so its shape is ({batch},), not {lengths.shape}.")


def check_inside(plan: Plan, lengths: Lengths, capacity: int) -> np.ndarray | None:
    """Check and return the lengths, unless only a GPU has them."""
    if not isinstance(lengths, list | tuple) and not plan.chip.simulated:
        return None
    values = np.array(lengths) if isinstance(lengths, list | tuple) else runtime.describe(lengths).numpy()
    if (outside := np.flatnonzero((values < 0) | (values > capacity))).size:
        raise ValueError(
            f"`lengths[{outside[0]}]` is {values[outside[0]]}, but the cache holds from 0 to {capacity} keys."
        )
    return values


def lengths_beside(q: Array, lengths: Lengths) -> Array:
    """The lengths as an array: a list goes to where `q` is."""
    if not isinstance(lengths, list | tuple):
        return lengths
    values = np.array(lengths, None if len(lengths) else np.int64)
    check_type("`lengths`", values.dtype, _LENGTH_TYPES)
    return like(values, q)
