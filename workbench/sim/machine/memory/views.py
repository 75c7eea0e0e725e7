"""Which bytes an array has: its bounds, and for a strided one the gaps between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from workbench.sim.machine.threads import Array


@dataclass(frozen=True)
class View:
    """An array's bytes at the simulator's addresses, from `start` up to `end`."""

    name: str
    start: int
    end: int
    writable: bool
    #: For each axis that leaves gaps, outermost first: its stride, and the bytes of it that the inner axes span.
    gaps: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, array: Array, name: str, shift: int) -> View:
        """`shift` is what turns a host address into the simulator's."""
        low, high = bounds(array)
        gaps: list[tuple[int, int]] = []
        inner = array.itemsize
        for stride, side in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if side > 1 and stride:
                # Axes that run through each other, as a sliding window's do, count as having no gaps.
                gaps = [] if stride < inner else [(stride, inner), *gaps] if stride > inner or gaps else gaps
                inner += (side - 1) * stride
        return cls(name, low + shift, high + shift, array.flags.writeable, tuple(gaps))

    def spans(self, addresses: Array, width: int) -> Array:
        return (addresses >= self.start) & (addresses + width <= self.end)

    def holds(self, addresses: Array, width: int) -> Array:
        """Whether the `width` bytes at each address are all the array's own."""
        inside, offsets = self.spans(addresses, width), addresses - self.start
        for stride, used in self.gaps:
            offsets = offsets % stride
            inside &= offsets + width <= used
        return inside

    def covers(self, other: View) -> bool:
        same = (self.start, self.end, self.gaps) == (other.start, other.end, other.gaps)
        around = not self.gaps and self.start <= other.start and other.end <= self.end
        return (same or around) and self.writable >= other.writable


def bounds(array: Array) -> tuple[int, int]:
    """The host's addresses of an array's first byte, and of the one after its last."""
    return np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data, array.ctypes.data)


def overlapping(arrays: Mapping[int, Array]) -> list[list[int]]:
    """The keys in groups whose arrays' bounds overlap, each in the order of their addresses."""
    spans = {key: bounds(array) for key, array in arrays.items()}
    groups: list[list[int]] = []
    end = 0
    for key in sorted(arrays, key=spans.__getitem__):
        if spans[key][0] >= end:
            groups.append([])
        groups[-1].append(key)
        end = max(end, spans[key][1])
    return groups
