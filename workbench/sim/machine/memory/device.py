"""Global memory as one launch sees it: the host's own bytes, never copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.allocations import DEVICE
from workbench.sim.machine.memory.multicast import Replicas
from workbench.sim.machine.memory.storage import WIDEST
from workbench.sim.machine.memory.views import View
from workbench.sim.machine.threads import Array


@dataclass(eq=False)
class Region:
    """One allocation during one launch: addresses `start` up to `end`. The kernel may touch those of `views`."""

    start: int
    end: int
    constant: bool  # the kernel's parameters, or a __constant__ variable
    views: Sequence[View]  # the launch's own first
    #: The host's own bytes, from `origin`. Its ends are rounded out so that it can be viewed at any width.
    data: Array

    @classmethod
    def over(cls, views: Sequence[View], shift: int, constant: bool) -> Region:
        start, end = min(view.start for view in views), max(view.end for view in views)
        length = -(-(end - start + start % WIDEST) // WIDEST) * WIDEST
        interface = {
            "data": (start - start % WIDEST - shift, False),
            "shape": (length,),
            "typestr": "|u1",
            "version": 3,
        }
        data = np.asarray(SimpleNamespace(__array_interface__=interface)) if length else np.empty(0, np.uint8)
        return cls(start, end, constant, views, data)

    @property
    def origin(self) -> int:
        return self.start - self.start % WIDEST

    @property
    def name(self) -> str:
        return self.views[0].name

    def view_at(self, address: int, among: Sequence[View] = ()) -> View:
        """The array that has this byte, or else the nearest."""
        at = np.array([address])
        return min(
            among or self.views, key=lambda v: (not v.holds(at, 1)[0], max(v.start - address, address - v.end, 0))
        )

    def place(self, address: int) -> str:
        """Such as "byte 8 of args[0] (float32, shape (4,))"."""
        view = self.view_at(address)
        return f"byte {address - view.start:,} of {view.name}"


class GlobalMemory:
    """The regions of one launch, by window. One is opened when the kernel first touches it."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self.multicast: dict[int, Replicas] = {}
        #: The address of each of the module's variables, by its name in the PTX.
        self.variables: dict[str, int] = {}
        #: By position: what may be reached from an argument that is an array, its own view first. None for a number
        #: that could be an address.
        self.arguments: dict[int, list[View] | None] = {}
        #: The address and the size of each array of structs, and its `Structs.member_bits`.
        self.structs: list[tuple[int, int, Callable[[], Array | None]]] = []
        self._named: list[View] = []
        self._held: list[object] = []

    def expose(self, array: Array, name: str) -> tuple[int, View]:
        """An argument's address and view. It lives until the launch ends, and this launch's messages call it `name`."""
        address, view = DEVICE.expose(array)
        self._named.append(view := replace(view, name=name))
        self._held.append(array)
        return address, view

    def without_padding(self, undefined: Array, places: Array) -> Array:
        """Of the undefined bits of the bytes at these addresses, those that land in no struct's padding."""
        for start, size, member_bits in self.structs:
            inside = (undefined != 0) & (places >= start) & (places < start + size)
            if inside.any() and (bits := member_bits()) is not None:
                undefined = np.where(inside & (undefined & bits[(places - start) % len(bits)] == 0), 0, undefined)
        return undefined

    def set_parameters(self, packed: Array) -> None:
        shift = addresses.start(addresses.PARAMETERS) - packed.ctypes.data
        view = View.of(packed, "the kernel's parameters", shift)
        self.regions[addresses.PARAMETERS] = Region.over([view], shift, constant=True)
        self._held.append(packed)

    def region(self, window: int) -> Region | None:
        if window not in self.regions and (opened := DEVICE.open(window)):
            allocation, earlier, holders = opened
            own = [view for view in self._named if view.start >> addresses.WINDOW_BITS == window]
            others = [view for view in earlier if not any(mine.covers(view) for mine in own)]
            self.regions[window] = Region.over(own + others, allocation.shift, allocation.constant)
            self._held += holders
        return self.regions.get(window)

    def close(self) -> None:
        """Let go of the arrays at once. A launch is full of cycles, and lingers until a collection."""
        self.regions.clear()
        self._held.clear()
