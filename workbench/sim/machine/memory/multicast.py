"""Multicast addresses: one pointer that stands for the same bytes on several GPUs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.sim.faults import ArgumentError
from workbench.sim.machine.threads import Array

WORD = 4  # bytes in the narrowest multimem access


@dataclass(frozen=True, eq=False)
class Multicast:
    """A kernel argument for the simulator: the multicast address of `array[0]`, `array[1]` and so on.

    Each is one GPU's replica. Only the `multimem` instructions may use this pointer. Pass the array as well, for the
    ordinary (unicast) pointers to the same memory.
    """

    array: Array

    def __post_init__(self) -> None:
        array = self.array
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"Multicast is simulated, so it takes a NumPy array, not a {type(array).__name__}.")
        if array.ndim < 2 or not array.size or not array.flags.c_contiguous or array[0].nbytes % WORD:
            raise ArgumentError(
                "Multicast takes a contiguous array of shape (replicas, ...), with whole 4-byte words in each replica, "
                f"not {array.dtype} of shape {array.shape} and strides {array.strides}."
            )


@dataclass(frozen=True)
class Replicas:
    """Where a multicast address's replicas lie: `count` runs of `size` bytes, from the address `first`."""

    first: int
    count: int
    size: int
