"""What the host does to device memory between launches: it leaves it unwritten, writes, copies, reads and frees it."""

from __future__ import annotations

import numpy as np

from workbench.sim.machine.memory.allocations import DEVICE, Allocation
from workbench.sim.machine.memory.marks import Marks
from workbench.sim.machine.memory.views import bounds
from workbench.sim.machine.threads import Array


def mark_unwritten(array: Array) -> None:
    """Say that an array holds nothing yet, as after cudaMalloc. Its values are lost: floats become NaN."""
    if not array.flags.writeable or array.dtype.hasobject:
        raise ValueError("Only a writable array of numbers can be marked as unwritten.")
    if array.size:
        allocation = DEVICE.allocation_of(array)
        marks = allocation.marks = allocation.marks if allocation.marks is not None else Marks(allocation.shift)
        allocation.look_for_writes()
        marks.narrow |= array.itemsize < 4 and array.dtype.name not in ("float16", "bfloat16")
        _set(allocation, array, 255)


def mark_written(array: Array) -> None:
    """Say that the host has written all of an array, as cudaMemset does. Unsaid, it is inferred from the values."""
    if (allocation := DEVICE.find(array)) and allocation.marks:
        _marks_of(allocation, array)[...] = 0


def copy(to: Array, source: Array) -> None:
    """`to[...] = source`, for one shape and type. Unwritten bytes stay so, if `to` was ever marked as unwritten."""
    found, allocation = _unwritten_bytes(source), DEVICE.find(to)
    to[...] = source
    if found is not None and allocation and allocation.marks is not None:
        _set(allocation, to, found)
    else:
        mark_written(to)


def unwritten(array: Array) -> Array:
    """For each element, whether any of its bytes is known to be unwritten."""
    found = _unwritten_bytes(array)
    return np.zeros(array.shape, bool) if found is None else np.asarray(found.any(axis=-1))


def left_unwritten(array: Array, name: str = "this array") -> str | None:
    """What to tell a host that is about to read an array, if a launch has had it and some of it is still unwritten."""
    allocation, found = DEVICE.find(array), _unwritten_bytes(array)
    if found is None or allocation is None or allocation.marks is None or allocation.marks.kernel is None:
        return None
    missing = found.all(axis=-1) if array.dtype.names else found.any(axis=-1)  # a struct may have padding
    if not missing.any():
        return None
    first = ", ".join(map(str, np.unravel_index(np.argmax(missing), missing.shape or 1)))
    return (
        f"Nothing has written {np.count_nonzero(missing):,} of the {missing.size:,} elements of {name}, the first of "
        f"them at [{first}]. On a GPU they hold whatever was there before. The last kernel to use it was "
        f"{allocation.marks.kernel}: check its grid and its bounds."
    )


def free(array: Array, how: str = "") -> None:
    """End the allocation behind an array. A kernel that then follows a pointer into it is told `how`: "at line 9"."""
    DEVICE.free(array, how)


def _unwritten_bytes(array: Array) -> Array | None:
    if not (allocation := DEVICE.find(array)) or not allocation.look_for_writes():
        return None
    return found.copy() if (found := _marks_of(allocation, array)).any() else None


def _marks_of(allocation: Allocation, array: Array) -> Array:
    """With the array's shape, and one more axis for each element's bytes."""
    assert allocation.marks is not None
    low, high = bounds(array)
    span = allocation.marks.between(low + allocation.shift, high + allocation.shift)
    return np.ndarray((*array.shape, array.itemsize), np.uint8, span, array.ctypes.data - low, (*array.strides, 1))


def _set(allocation: Allocation, array: Array, values: Array | int) -> None:
    assert allocation.marks is not None
    _marks_of(allocation, array)[...] = values
    allocation.marks.poison(*(end + allocation.shift for end in bounds(array)))
