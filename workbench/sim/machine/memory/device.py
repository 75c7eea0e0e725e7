"""Global memory as one launch sees it: the host's own bytes, never copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.allocations import DEVICE, Allocation
from workbench.sim.machine.memory.marks import POISON, Marks
from workbench.sim.machine.memory.mirrors import Mirrors
from workbench.sim.machine.memory.multicast import Replicas
from workbench.sim.machine.memory.storage import WIDEST, host_bytes, scatter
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
    allocation: Allocation | None = None  # None for the parameters
    #: Beside `data`, 255 for each unwritten byte. None while there is none.
    undefined: Array | None = None

    @classmethod
    def over(cls, views: Sequence[View], shift: int, constant: bool) -> Region:
        start, end = min(view.start for view in views), max(view.end for view in views)
        length = -(-(end - start + start % WIDEST) // WIDEST) * WIDEST
        return cls(start, end, constant, views, host_bytes(start - start % WIDEST - shift, length))

    @property
    def may_be_unwritten(self) -> bool:
        """Whether the host knows it as memory that can hold unwritten bytes."""
        return self.allocation is not None and self.allocation.marks is not None

    def marks(self) -> Array:
        """`undefined`, which is made if need be."""
        if self.undefined is None:
            allocation = self.allocation
            assert allocation
            allocation.marks = Marks(allocation.shift) if allocation.marks is None else allocation.marks
            self.undefined = allocation.marks.between(self.origin, self.origin + len(self.data))
        return self.undefined

    def store(self, offsets: Array, values: Array) -> None:
        scatter(self.data, offsets, values)
        if self.undefined is not None:
            scatter(self.undefined, offsets, np.zeros_like(values))

    def spoil(self, offsets: Array) -> None:
        """The bytes at these offsets are unwritten from now on."""
        self.marks()[offsets], self.data[offsets] = 255, POISON[offsets % len(POISON)]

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

    def __init__(self, kernel: str, checked: bool) -> None:
        self._kernel, self._checked = kernel, checked
        self.regions: dict[int, Region] = {}
        self.multicast: dict[int, Replicas] = {}
        self.mirrors = Mirrors()
        #: The address of each of the module's variables, by its name in the PTX.
        self.variables: dict[str, int] = {}
        #: By position: what may be reached from an argument that is an array, its own view first. None for a number
        #: that could be an address.
        self.arguments: dict[int, list[View] | None] = {}
        #: The address and the size of each array of structs, and its `Structs.member_bits`.
        self.structs: list[tuple[int, int, Callable[[], Array | None]]] = []
        #: Gives the same for the structs of the kernel's own variables.
        self.padded: Callable[[], Sequence[Array]] | None = None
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
        # Behind a cast the type is unknown. Then the bits must be all the padding of some struct, and nothing else.
        if self.padded and undefined.any() and (undefined[places % 16 == 0] & 255 != 255).all():
            masks = undefined.astype(np.uint8)
            for bits in self.padded():
                for shift in range(0, len(bits), math.gcd(len(bits), 16)):
                    if np.array_equal(masks, ~bits[(places + shift) % len(bits)]):
                        return np.zeros_like(undefined)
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
            region = self.regions[window] = Region.over(own + others, allocation.shift, allocation.constant)
            region.allocation = allocation
            if allocation.marks is not None:
                allocation.marks.kernel = self._kernel
            if self._checked and allocation.look_for_writes():
                region.marks()
            self._held += holders
        return self.regions.get(window)

    def close(self) -> None:
        """Let go of the arrays at once. A launch is full of cycles, and lingers until a collection."""
        self.regions.clear()
        self._held.clear()
