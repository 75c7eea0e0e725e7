"""Global memory: the launch's arrays and variables, which are the host's own bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.multicast import Replicas
from workbench.sim.machine.memory.storage import WIDEST
from workbench.sim.machine.threads import Array


def allocation(array: Array) -> int:
    """The address of the array that this one is a view of. An owner that is no array may give it as `allocation`."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return getattr(array.base, "allocation", array.ctypes.data)


def skew(address: int, allocation: int) -> int:
    """How many bytes past a multiple of 256 a kernel finds a host address.

    A GPU's allocations start on a multiple of 256 bytes and NumPy's on one of 16. A slice keeps its offset.
    """
    return (address - allocation // 16 * 16) % 256


def overlapping(arrays: Mapping[int, Array]) -> list[list[int]]:
    """The keys in groups whose arrays' bytes overlap, each in the order of their addresses."""
    bounds = {key: _bounds(array) for key, array in arrays.items()}
    groups: list[list[int]] = []
    end = 0
    for key in sorted(arrays, key=bounds.__getitem__):
        if bounds[key][0] >= end:
            groups.append([])
        groups[-1].append(key)
        end = max(end, bounds[key][1])
    return groups


def _bounds(array: Array) -> tuple[int, int]:
    return np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data, array.ctypes.data)


@dataclass
class Region:
    """Bytes of global memory that the kernel may touch: addresses `start` up to `end`."""

    name: str
    start: int
    end: int
    writable: bool
    constant: bool  # the kernel's parameters, or a __constant__ variable
    #: The host's own bytes, from `origin`. Its ends are rounded out so that it can be viewed at any width.
    data: Array

    @property
    def origin(self) -> int:
        return self.start - self.start % WIDEST


class GlobalMemory:
    """The regions of one launch, by window. They are the caller's arrays themselves, never copies."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self.multicast: dict[int, Replicas] = {}
        self._owners: list[Array] = []

    def map(self, window: int, name: str, arrays: list[Array], constant: bool = False) -> list[int]:
        """Give arrays that overlap in the host's memory one window, and return their addresses there."""
        bounds = [_bounds(array) for array in arrays]
        low, high = min(b[0] for b in bounds), max(b[1] for b in bounds)
        start = addresses.start(window) + skew(low, allocation(arrays[0]))
        length = -(-(high - low + start % WIDEST) // WIDEST) * WIDEST
        interface = {"data": (low - start % WIDEST, False), "shape": (length,), "typestr": "|u1", "version": 3}
        data = np.asarray(SimpleNamespace(__array_interface__=interface)) if length else np.empty(0, np.uint8)
        writable = not constant and any(a.flags.writeable for a in arrays)
        self.regions[window] = Region(name, start, start + high - low, writable, constant, data)
        self._owners += arrays
        return [start + a.ctypes.data - low for a in arrays]
