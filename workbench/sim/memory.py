"""Storage: the launch's arrays and variables, and each batch's shared and local memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from workbench.sim import addresses
from workbench.sim.multicast import Aliases
from workbench.sim.threads import Array

WIDEST = 32  # bytes in the widest access


def gather(data: Array, offsets: Array, width: int) -> Array:
    """`width` bytes from each offset, as (n, width). The offsets are multiples of `width`."""
    return _elements(data, width).take(offsets >> width.bit_length() - 1).view(np.uint8).reshape(-1, width)


def scatter(data: Array, offsets: Array, values: Array) -> None:
    width = values.shape[1]
    _elements(data, width)[offsets >> width.bit_length() - 1] = _elements(np.ravel(values), width)


def _elements(data: Array, width: int) -> Array:
    return data.view(f"u{width}" if width <= 8 else f"V{width}")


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
        self.aliases = Aliases()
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


class BlockMemory:
    """Equal pieces of memory side by side: one for each block (shared) or each thread (local)."""

    def __init__(self, pieces: int, size: int, unit: int, track_undefined: bool) -> None:
        self.pieces, self.size = pieces, size
        self.stride = -(-size // unit) * unit
        self.data = np.full(pieces * self.stride, 0xFF, np.uint8)  # a NaN in every float format
        #: Marks each bit that nothing wrote, or that was computed from such a bit.
        self.undefined = self.data.copy() if track_undefined else None
        #: For the second kind, the load that it stems from.
        self.origins: Array | None = None

    def store(self, offsets: Array, values: Array, holes: Array | None = None) -> None:
        """Put (n, width) bytes at the offsets, with their holes. Nothing is checked."""
        scatter(self.data, offsets, values)
        if holes is not None:
            self.undefined = np.zeros_like(self.data) if self.undefined is None else self.undefined
            self.origins = np.zeros(len(self.data), np.int64) if self.origins is None else self.origins
            self.origins[offsets[:, None] + np.arange(values.shape[1])] = holes
            scatter(self.undefined, offsets, holes.astype(np.uint8))
        elif self.undefined is not None:
            scatter(self.undefined, offsets, np.zeros_like(values))

    def grow(self, size: int) -> None:
        old, self.size = self.stride, size
        self.stride = -(-size // WIDEST) * WIDEST

        def widened(data: Array) -> Array:
            return np.pad(data.reshape(self.pieces, old), [(0, 0), (0, self.stride - old)]).ravel()

        self.data = widened(self.data)
        self.undefined = None if self.undefined is None else widened(self.undefined)
        self.origins = None if self.origins is None else widened(self.origins)
