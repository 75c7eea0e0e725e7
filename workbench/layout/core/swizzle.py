"""Swizzles, and layouts that are followed by an offset, a swizzle or a pointer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar, overload

import numpy as np

from .elements import Element, element_bits
from .layout import Displayed, Layout, no_offsets, reach_below
from .tuples import MAX_ELEMENTS, MAX_INTEGER, Coord, IntTuple, IntTupleLike, LayoutError, add, integer, leaves, text

Offsets = TypeVar("Offsets", int, np.ndarray)

#: The widths, in bytes, of the swizzles that TMA and wgmma know. 0 is none.
SWIZZLE_WIDTHS = (0, 32, 64, 128)


@dataclass(frozen=True, slots=True, repr=False)
class Swizzle(Displayed):
    """CuTe's `Swizzle<B,M,S>`: XORs `bits` bits of an offset, from bit `base + shift` up, into those from `base` up.

    The lowest `base` bits stay, so runs of 2**base elements move together. A negative shift XORs the low field
    into the high one.

    >>> Swizzle(3, 3, 3)(64)
    72
    """

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        for name in ("bits", "base", "shift"):
            object.__setattr__(self, name, integer(getattr(self, name), f"a swizzle's {name}"))
        if self.bits < 0 or self.base < 0:
            raise LayoutError(f"{self}: B and M may not be negative")
        if abs(self.shift) < self.bits:
            raise LayoutError(f"{self}: the two bit fields overlap; |S| must be at least B")
        if self.bits + self.base + abs(self.shift) > 62:
            raise LayoutError(f"{self} reaches past bit 62")

    def __call__(self, offset: Offsets) -> Offsets:
        mask = ((1 << self.bits) - 1) << self.base
        if self.shift >= 0:
            return offset ^ ((offset >> self.shift) & mask)
        return offset ^ ((offset & mask) << -self.shift)

    @property
    def period(self) -> int:
        """After how many offsets the pattern repeats."""
        return 1 << (self.bits + self.base + abs(self.shift)) if self.bits else 1

    def recast(self, old_bits: int, new_bits: int) -> Swizzle:
        """The same movement of data, counted in elements of `new_bits` bits instead of `old_bits`."""
        ratio, rest = divmod(max(old_bits, new_bits), min(old_bits, new_bits))
        if rest or ratio & (ratio - 1):
            raise LayoutError(f"{self} cannot be counted in {new_bits}-bit units: their size is not a power of two")
        base = self.base + (ratio.bit_length() - 1) * (1 if old_bits > new_bits else -1)
        if base < 0 and self.bits:
            raise LayoutError(f"{self} on {old_bits}-bit units would split a {new_bits}-bit element")
        return Swizzle(self.bits, max(base, 0), self.shift)

    def tma_mode(self, element: Element) -> int | None:
        """The width in bytes (0, 32, 64 or 128) of the TMA mode that equals this swizzle of `element`s, or None."""
        bits = element_bits(element)
        for width in SWIZZLE_WIDTHS:
            mode = tma_swizzle(width)
            if self.bits == mode.bits and (not width or (bits << self.base == 128 and self.shift == mode.shift)):
                return width
        return None

    def __repr__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"


_TMA_SWIZZLES = {width: Swizzle(bits, 4, 3) for bits, width in enumerate(SWIZZLE_WIDTHS)}


def tma_swizzle(width: int, element: Element = 8) -> Swizzle:
    """The swizzle of a TMA or wgmma mode, on offsets counted in `element`s (bytes by default)."""
    if width not in _TMA_SWIZZLES:
        raise LayoutError(f"a swizzle is 32, 64 or 128 bytes wide, or 0 for none, not {width!r}")
    swizzle = _TMA_SWIZZLES[width]
    return swizzle if type(element) is int and element == 8 else swizzle.recast(8, element_bits(element))


def swizzle_address(address: Offsets, width: int, unit: int = 16) -> Offsets:
    """Where TMA and wgmma put the byte whose unswizzled, absolute shared address is `address`.

    A swizzle moves units of 16 bytes. On Blackwell, that of 128 bytes may move a `unit` of 32 or 64 instead.
    """
    if unit != 16:
        if width != 128 or unit not in (32, 64):
            raise LayoutError(f"there is no swizzle of {width} bytes in units of {unit}")
        return (Swizzle(2, 5, 2) if unit == 32 else Swizzle(1, 6, 1))(address)
    return tma_swizzle(width)(address)


@dataclass(frozen=True, slots=True)
class Pointer:
    """What CuTe prints in front of a tensor. If `swizzled`, the swizzle belongs to it and acts on byte addresses."""

    bits: int
    space: str = "smem"
    address: int | None = None
    swizzled: bool = False

    @property
    def past_boundary(self) -> int:
        """How many elements it stands past a multiple of 1,024 bytes, where banks and TMA's swizzles all start anew."""
        return (self.address or 0) % 1024 * 8 // self.bits

    def __str__(self) -> str:
        address = "unset" if self.address is None else hex(self.address)
        return f"{self.space}{'_' if self.space else ''}ptr[{self.bits}b]({address})"


class OverLayout(Displayed):
    """Something in front of a layout, which has that layout's coordinates."""

    __slots__ = ()
    layout: AnyLayout

    @property
    def shape(self) -> IntTuple:
        return self.layout.shape

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def rank(self) -> int:
        return self.layout.rank

    @property
    def depth(self) -> int:
        return self.layout.depth

    @property
    def extents(self) -> tuple[int, ...]:
        return self.layout.extents


@dataclass(frozen=True, slots=True, repr=False)
class ComposedLayout(OverLayout):
    """`swizzle(offset + layout(coordinate))`, counted in elements.

    `swizzle` always acts on element offsets here. One that CuTe prints on a pointer acts on bytes: it is converted
    when read, and printed in bytes again. Offsets are counted from the pointer.

    >>> ComposedLayout(Layout((8, 64), (64, 1)), Swizzle(3, 3, 3))(1, 0)
    72
    """

    layout: Layout
    swizzle: Swizzle | None = None
    offset: IntTuple = 0
    pointer: Pointer | None = None

    @property
    def gives_coordinates(self) -> bool:
        return type(self.offset) is tuple or self.layout.gives_coordinates

    @property
    def start(self) -> int:
        """`offset`, of a layout that gives offsets."""
        if isinstance(self.offset, tuple) or self.layout.gives_coordinates:
            raise no_offsets(self)
        return self.offset

    @property
    def element_bits(self) -> int | None:
        """The width of an element, if the layout came with a pointer."""
        return self.pointer.bits if self.pointer else None

    @property
    def cosize(self) -> int:
        """The buffer that the layout needs. A swizzle can move an element past the unswizzled layout's end.

        For a swizzled layout too large to list, the end of the last pattern that it touches.
        """
        span, below = self.layout.cosize, reach_below(self.layout)
        end = span - below + self.start
        if self.swizzle is None:
            return max(end, 1) - min(self.start - below, 0)
        if self.size > MAX_ELEMENTS:
            return end + -(end + self.phase) % self.swizzle.period
        offsets = self.offsets()
        return max(int(offsets.max()), 0) + 1 - min(int(offsets.min()), 0)

    @property
    def phase(self) -> int:
        """How many elements into the swizzle's pattern the pointer stands."""
        pointer = self.pointer
        if not (self.swizzle and pointer and pointer.swizzled and pointer.address):
            return 0
        return pointer.address * 8 // pointer.bits % self.swizzle.period

    def _swizzled(self, offset: Offsets) -> Offsets:
        return self.swizzle(offset + self.phase) - self.phase if self.swizzle else offset

    @overload
    def __call__(self, *coord: IntTupleLike) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *coord: Coord) -> ComposedLayout: ...
    def __call__(self, *coord: Coord) -> IntTuple | ComposedLayout:
        """The offset at an index or a coordinate; with `None` in the coordinate, the layout of the free modes."""
        kept, offset = self.layout.slice_and_offset(coord[0] if len(coord) == 1 else coord)
        offset = add(self.offset, offset)
        if kept is not None:
            return replace(self, layout=kept, offset=offset)
        return offset if isinstance(offset, tuple) else self._swizzled(offset)

    def offsets(self) -> np.ndarray:
        """Every offset, as an int64 array with one axis for each top-level mode."""
        if abs(self.start) + self.layout.cosize > MAX_INTEGER:
            raise LayoutError(f"the offsets of {self} do not fit in 64 bits")
        return np.asarray(self._swizzled(self.start + self.layout.offsets()))

    def coordinates(self) -> np.ndarray:
        """For strides like `1@0`: as `offsets()`, with one more axis for the entries of the (flattened) coordinate."""
        start = self(0)
        return self.layout.coordinates(start) + np.array(leaves(start))

    def coords_of(self, offset: int) -> list[IntTuple]:
        """Every coordinate that has this offset, with one integer for each top-level mode."""
        return self.layout.coords_of(self._swizzled(offset) - self.start)  # a swizzle is its own inverse

    def with_layout(self, layout: Layout) -> ComposedLayout:
        """The same offset, swizzle and pointer in front of another layout."""
        return ComposedLayout(layout, self.swizzle, self.offset, self.pointer)

    def __getitem__(self, index: int | slice) -> ComposedLayout:
        """A top-level mode, or a run of them, with the other coordinates at 0."""
        return self.with_layout(self.layout[index])

    def __repr__(self) -> str:
        pointer, swizzle = self.pointer, self.swizzle
        offset = f"ArithTuple{text(self.offset)}" if type(self.offset) is tuple else str(self.offset)
        if pointer and swizzle and pointer.swizzled:
            joint = " o " if pointer.address is None else "_"
            parts = [f"{swizzle.recast(pointer.bits, 8)}{joint}{pointer}", offset if self.offset else ""]
        else:
            shown = swizzle or self.offset or not pointer
            parts = [str(pointer or ""), str(swizzle or ""), offset if shown else ""]
        return " o ".join([*filter(None, parts), str(self.layout)])


AnyLayout = Layout | ComposedLayout


def smem_atom(major: str, swizzle: int, element: Element) -> ComposedLayout:
    """CuTe's `GMMA::Layout_K_SW128_Atom` and its kin: eight lines as wide as the swizzle, over (M or N, K).

    >>> smem_atom("K", 128, "bf16")
    Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)
    """
    check_major(major)
    bits = element_bits(element)
    pattern = tma_swizzle(swizzle, bits)
    run = max(swizzle, 16) * 8 // bits
    layout = Layout((8, run), (run, 1)) if major == "K" else Layout((run, 8), (1, run))
    return ComposedLayout(layout, pattern, pointer=Pointer(bits, swizzled=True))


def check_major(major: str) -> None:
    if major not in ("K", "MN"):
        raise LayoutError(f"an operand's major order is 'K' or 'MN', not {major!r}")


def slice_of(layout: AnyLayout, coord: Coord) -> IntTuple | AnyLayout:
    """`layout(coord)`, except that a slice keeps the offset at which it starts."""
    if isinstance(layout, ComposedLayout):
        return layout(coord)
    kept, offset = layout.slice_and_offset(coord)
    return offset if kept is None else ComposedLayout(kept, offset=offset) if offset else kept
