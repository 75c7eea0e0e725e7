"""Device memory: host memory that has been given an address, which it keeps for as long as it lives.

An *allocation* is the memory behind an array and all its views. Its window is never given to another, so a pointer that
outlives it leads nowhere. Nothing here keeps an array alive: to free one, drop it or call `free`.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np

from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.marks import Marks
from workbench.sim.machine.memory.views import View, bounds
from workbench.sim.machine.threads import Array

_MAX_VIEWS = 64  # of one owner; more are remembered as one, from the first byte to the last
_MAX_FREED = 4096  # allocations whose ends are remembered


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


def _owner(array: Array) -> object:
    """What keeps an array's memory alive: the array that it is a view of, a tensor's storage, or a DLPack producer."""
    owner: object = array
    base: object = array
    while base is not None:
        if hasattr(base, "untyped_storage"):
            return base.untyped_storage()
        if hasattr(base, "__dlpack__"):
            owner = base
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return owner if hasattr(owner, "__weakref__") or isinstance(owner, np.ndarray) else array


def _extent(owner: object) -> tuple[int, int] | None:
    """An owner's bytes now, if it tells. A tensor's storage moves when it is resized."""
    if hasattr(owner, "data_ptr") and hasattr(owner, "resizable") and hasattr(owner, "nbytes"):
        return owner.data_ptr(), owner.data_ptr() + owner.nbytes()
    return bounds(owner) if isinstance(owner, np.ndarray) else None


@dataclass(eq=False)
class _Lease:
    """One owner of an allocation, and those of its views whose addresses have been given out."""

    owner: weakref.ref[object]
    extent: tuple[int, int] | None
    views: list[View] = field(default_factory=list)

    def holder(self) -> object:
        owner = self.owner()
        return owner if owner is not None and _extent(owner) == self.extent else None

    def add(self, view: View) -> None:
        if not any(old.covers(view) for old in self.views):
            views = self.views = [view, *(old for old in self.views if not view.covers(old))]
            if len(views) > _MAX_VIEWS:
                start, end = min(v.start for v in views), max(v.end for v in views)
                self.views = [View("an array", start, end, any(v.writable for v in views))]


@dataclass(eq=False)
class Allocation:
    window: int
    shift: int  # from a host address to the simulator's
    low: int  # the host's addresses that it spans
    high: int
    constant: bool
    #: Usually one. An array and a tensor made from it are two owners of the same bytes.
    leases: list[_Lease] = field(default_factory=list)
    marks: Marks | None = None  # if any of it was ever unwritten

    def look_for_writes(self) -> bool:
        """Bring the marks up to date with what the host has written. False if none are left."""
        if self.marks:
            self.marks.look_for_writes(self.low + self.shift, self.high + self.shift)
        return bool(self.marks)

    def owner_died(self, _: object) -> None:
        """The marks are as large as the array, and must not wait for a sweep."""
        if all(lease.owner() is None for lease in self.leases):
            self.marks = None

    def holders(self) -> list[object]:
        """The owners that are still alive. The others are forgotten."""
        found = [(lease, holder) for lease in self.leases if (holder := lease.holder()) is not None]
        self.leases = [lease for lease, _ in found]
        return [holder for _, holder in found]


class DeviceMemory:
    def __init__(self) -> None:
        self._by_window: dict[int, Allocation] = {}
        self._by_host: list[Allocation] = []
        self._windows = itertools.count(addresses.FIRST_ALLOCATION)
        self._newest, self._sweep_at = 0, 64
        self._lock = threading.Lock()
        #: By window, such as "an array (float32, shape (4,)), which was freed at line 9".
        self.freed: dict[int, str] = {}

    def expose(self, array: Array, name: str | None = None, constant: bool = False) -> tuple[int, View]:
        """The address of an array's first element, and its view. From now on a kernel may follow a pointer there."""
        with self._lock:
            found, lease = self._lease(array, constant)
            view = View.of(array, name or f"an array ({array.dtype}, shape {array.shape})", found.shift)
            lease.add(view)
        return array.ctypes.data + found.shift, view

    def allocation_of(self, array: Array) -> Allocation:
        with self._lock:
            return self._lease(array, constant=False)[0]

    def find(self, array: Array) -> Allocation | None:
        """The same, only if it has one already."""
        with self._lock:
            return self._overlapping(*bounds(array)) if array.size else None

    def free(self, array: Array, how: str) -> None:
        with self._lock:
            found = self._lease(array, constant=False)[0]
            name = next((view.name for lease in found.leases for view in lease.views), "an array")
            self.freed[found.window] = f"{name}, which was freed {how}".rstrip()
            found.leases.clear()
            if len(self.freed) > _MAX_FREED:
                del self.freed[next(iter(self.freed))]

    def open(self, window: int) -> tuple[Allocation, list[View], list[object]] | None:
        """A live allocation, its exposed views, and the owners to hold for as long as its bytes are in use."""
        with self._lock:
            found = self._by_window.get(window)
            holders = found.holders() if found else []
            views = [view for lease in found.leases for view in lease.views] if found else []
            return (found, views, holders) if found and views else None

    def was_given(self, window: int) -> bool:
        return addresses.FIRST_ALLOCATION <= window <= self._newest

    def _lease(self, array: Array, constant: bool) -> tuple[Allocation, _Lease]:
        owner = _owner(array)
        low, high = (extent := _extent(owner)) or bounds(array)
        found = self._overlapping(low, max(high, low + 1))
        if found is None:
            shift = addresses.start(window := self._new_window()) + skew(low, allocation(array)) - low
            found = self._by_window[window] = Allocation(window, shift, low, max(high, low + 1), constant)
            self._by_host.insert(bisect_left(self._by_host, low, key=lambda a: a.low), found)
        found.low, found.high = min(found.low, low), max(found.high, high)
        lease = next((lease for lease in found.leases if lease.owner() is owner), None)
        if lease is None:
            found.leases.append(lease := _Lease(weakref.ref(owner, found.owner_died), extent))
        return found, lease

    def _overlapping(self, low: int, high: int) -> Allocation | None:
        """A live allocation with some of these host addresses. The host reuses those of the dead."""
        position = bisect_left(self._by_host, high, key=lambda a: a.low)
        while position and self._by_host[position - 1].high > low:
            position -= 1
            if self._by_host[position].holders():
                return self._by_host[position]
            del self._by_window[self._by_host.pop(position).window]
        return None

    def _new_window(self) -> int:
        if len(self._by_host) >= self._sweep_at:
            self._by_host = [a for a in self._by_host if a.holders()]
            self._by_window = {a.window: a for a in self._by_host}
            self._sweep_at = 2 * len(self._by_host) + 64
        # After eight million allocations the windows run out, and those of the longest dead are used again.
        room = addresses.WINDOWS - addresses.FIRST_ALLOCATION
        windows = (addresses.FIRST_ALLOCATION + (n - addresses.FIRST_ALLOCATION) % room for n in self._windows)
        window = next(window for window in windows if window not in self._by_window)
        self._newest = max(self._newest, window)
        return window


DEVICE = DeviceMemory()


def address(array: Array, name: str | None = None) -> int:
    """Where every simulated kernel finds a host array's first element, for as long as the array's memory lives."""
    return DEVICE.expose(array, name)[0]
