"""The 64-bit descriptors through which wgmma and tcgen05 read a tile of shared memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..algebra.operands import as_tile
from ..algebra.signatures import LayoutLike
from ..core.elements import Element, element_bits
from ..core.layout import Layout
from ..core.swizzle import ComposedLayout, check_major, swizzle_address, tma_swizzle
from ..core.tuples import LayoutError, integer
from .accesses import bits_of

#: The lowest bit and the width of each field of a descriptor.
DESCRIPTOR_FIELDS = {"start": (0, 14), "leading": (16, 14), "stride": (32, 14), "base_offset": (49, 3), "mode": (62, 2)}
_WIDTH_OF_MODE = (0, 128, 64, 32)


@dataclass(frozen=True, slots=True)
class Descriptor:
    """A wgmma matrix descriptor. `start`, the `leading` and `stride` offsets, and `swizzle` are all in bytes.

    >>> hex(Descriptor(start=1024, leading=16, stride=1024, swizzle=128).encode())
    '0x4000004000010040'
    """

    start: int
    leading: int
    stride: int
    swizzle: int = 0
    base_offset: int = 0

    def __post_init__(self) -> None:
        tma_swizzle(self.swizzle)
        for name in ("start", "leading", "stride"):
            value = integer(getattr(self, name), f"a descriptor's {name}")
            if value % 16 or not 0 <= value < 1 << 18:
                raise LayoutError(f"a descriptor's {name} is a multiple of 16 bytes below 262,144, not {value}")
            object.__setattr__(self, name, value)
        if self.base_offset not in range(8):
            raise LayoutError(f"a descriptor's base offset is 0 to 7, not {self.base_offset}")

    def encode(self) -> int:
        values = (self.start >> 4, self.leading >> 4, self.stride >> 4, self.base_offset, self.mode)
        return sum(int(value) << low for value, (low, _) in zip(values, DESCRIPTOR_FIELDS.values(), strict=True))

    @classmethod
    def decode(cls, bits: int) -> Self:
        """The fields of a 64-bit descriptor. Bits outside them are ignored."""
        bits = integer(bits, "a descriptor")
        if not -(1 << 63) <= bits < 1 << 64:
            raise LayoutError(f"a descriptor has 64 bits, and {bits:#x} has more")
        start, leading, stride, base, mode = (bits >> low & (1 << n) - 1 for low, n in DESCRIPTOR_FIELDS.values())
        return cls(start << 4, leading << 4, stride << 4, _WIDTH_OF_MODE[mode], base)

    @property
    def mode(self) -> int:
        """The two top bits: 0 for no swizzle, 1 for 128 bytes, 2 for 64, 3 for 32."""
        return _WIDTH_OF_MODE.index(self.swizzle)

    def advance(self, by_bytes: int) -> Self:
        """The descriptor of the operand that starts `by_bytes` further on, before the swizzle."""
        return replace(self, start=self.start + by_bytes)

    def byte_layout(self, rows: int, element: Element, major: str = "K", k: int | None = None) -> Layout:
        """(row, k) to bytes from `start`, before the swizzle. Rows are rounded up to whole groups."""
        size = _element_bytes(element, major)
        self._check_order(major, 8 * size)
        k = 32 // size if k is None else k
        width = self.swizzle or 16
        run = width // size  # elements that lie side by side
        if rows < 1 or k < 1:
            raise LayoutError(f"an operand has at least one row and one column, not {rows}x{k}")
        if major == "K":
            if self.swizzle and k > run:
                raise LayoutError(f"{k * size} bytes of K do not fit in a row of the {width}-byte swizzle")
            shape = ((8, -(-rows // 8)), (min(k, run), -(-k // run)))
            return Layout(shape, ((width, self.stride), (size, self.leading)))
        group = 128 // self._unit()
        across, along = (self.leading, self.stride) if self.swizzle else (self.stride, self.leading)
        return Layout(((run, -(-rows // run)), (group, -(-k // group))), ((size, across), (width, along)))

    def addresses(self, rows: int, element: Element, major: str = "K", k: int | None = None) -> np.ndarray:
        """The shared byte address of each element that wgmma reads, as a (rows, k) array.

        `element` is a type or its bits, `major` is "K" or "MN", and `k` is 32 bytes' worth unless given.
        """
        if self.base_offset and self.swizzle:
            raise LayoutError(f"the addresses for base offset {self.base_offset} are not modelled: align the tile")
        k = 256 // element_bits(element) if k is None else k
        offsets = self.byte_layout(rows, element, major, k).offsets()[:rows, :k]
        return swizzle_address(self.start + offsets, self.swizzle, self._unit())

    def _unit(self) -> int:
        return 16

    def _check_order(self, major: str, bits: int) -> None:
        if major == "MN" and bits != 16:
            raise LayoutError(f"wgmma can transpose only 16-bit operands, so {bits}-bit ones must be K-major")


@dataclass(frozen=True, slots=True)
class Tcgen05Descriptor(Descriptor):
    """A `tcgen05` matrix descriptor, which is wgmma's with bit 46 set.

    Operands of 8 and 32 bits may be MN-major too. One of 32 then takes the 128-byte swizzle with a `unit` of 32 bytes.

    >>> hex(Tcgen05Descriptor(start=1024, leading=16, stride=1024, swizzle=128).encode())
    '0x4000404000010040'
    """

    unit: int = 16

    def __post_init__(self) -> None:
        Descriptor.__post_init__(self)
        if self.unit != 16 and (self.swizzle, self.unit) != (128, 32):
            raise LayoutError(f"a descriptor has no swizzle of {self.swizzle} bytes in units of {self.unit}")

    def encode(self) -> int:
        return Descriptor.encode(self) ^ (self.unit == 32) * 3 << 61 | 1 << 46

    @classmethod
    def decode(cls, bits: int) -> Self:
        found = Descriptor.decode(bits)
        if bits >> 46 & 7 != 1:
            raise LayoutError(f"bits 46 to 48 hold {bits >> 46 & 7}, where tcgen05 takes 1. wgmma's descriptors have 0")
        if bits >> 61 & 7 in (3, 5, 7):
            raise LayoutError(f"bits 61 to 63 hold {bits >> 61 & 7}, which is no swizzle")
        if bits >> 52 & 1:
            raise LayoutError("an absolute leading address (bit 52) is not modelled")
        swizzle, unit = (128, 32) if bits >> 61 & 1 else (found.swizzle, 16)
        return cls(found.start, found.leading, found.stride, swizzle, found.base_offset, unit)

    def _unit(self) -> int:
        return self.unit

    def _check_order(self, major: str, bits: int) -> None:
        if (major, bits) == ("MN", 32) and self.unit != 32:
            raise LayoutError("an MN-major tf32 operand takes the 128-byte swizzle in units of 32 bytes")
        if (major, bits) != ("MN", 32) and self.unit == 32:
            raise LayoutError("the swizzle in units of 32 bytes is not modelled but for an MN-major tf32 operand")


def descriptor(
    tile: LayoutLike, start: int = 0, step: int = 0, *, element: Element | None = None, k: int | None = None
) -> Descriptor:
    """As `make_gmma_desc`: the descriptor of K step `step` of an (M or N, K) tile at the shared address `start`.

    A step is 32 bytes of K, or `k` elements. The result is checked against the tile element by element, so a layout
    that wgmma cannot read is refused, with the first element that it would miss.

    >>> hex(descriptor("Sw<3,4,3> o smem_ptr[16b](unset) o (64,64):(64,1)", 1024, step=1).encode())
    '0x4000004000010042'
    """
    tile = as_tile(tile, element)
    bits = bits_of(tile, element)
    composed = tile if isinstance(tile, ComposedLayout) else ComposedLayout(tile)  # type: ignore[arg-type]
    width = composed.swizzle.tma_mode(bits) if composed.swizzle else 0
    if width is None:
        raise LayoutError(f"on {bits}-bit elements, {composed.swizzle} is none of wgmma's swizzles")
    if tile.rank != 2:
        raise LayoutError(f"an operand has two modes, (M or N, K), but {tile} has {tile.rank}: take one stage of it")
    k = 256 // bits if k is None else integer(k, "k")
    rows, columns = tile.extents
    if k < 1 or not 0 <= integer(step, "a step") < columns // k:
        raise LayoutError(f"{tile} has no K step {step}: its K is {columns}, and a step takes {k}")
    if rows > 256:
        raise LayoutError(f"an operand of wgmma has at most 256 rows, not {rows}")
    if width and start % 128:
        raise LayoutError(f"a swizzled tile starts on a multiple of 128 bytes at least, not at {start}")

    offsets = composed.layout.offsets()[:, step * k : (step + 1) * k] + composed.start
    wanted = start + offsets * bits // 8
    major = "K" if k > 1 and offsets[0, 1] - offsets[0, 0] == 1 else "MN"

    def distance(row: int, column: int) -> int:
        """The bytes from the first element to this one. An offset that is never stepped is 0, as in CuTe."""
        return int(wanted[row, column] - wanted[0, 0]) if row < rows and column < k else 0

    run = (width or 16) * 8 // bits
    if major == "K":
        leading, stride = 16 if width else distance(0, run), distance(8, 0)
    else:
        leading, stride = (distance(run, 0), distance(0, 8)) if width else (distance(0, 8), distance(run, 0))
    result = Descriptor(int(wanted[0, 0]), leading, stride, width)

    wanted, read = swizzle_address(wanted, width), result.addresses(rows, bits, major, k)
    if (wrong := np.argwhere(read != wanted)).size:
        row, column = wrong[0]
        raise LayoutError(
            f"wgmma cannot read {tile}: element ({row},{step * k + column}) is at byte {wanted[row, column]}, "
            f"but a {major}-major descriptor would look at {read[row, column]}"
        )
    return result


def _element_bytes(element: Element, major: str) -> int:
    check_major(major)
    bits = element_bits(element)
    if bits not in (8, 16, 32):
        raise LayoutError(f"descriptors address elements of 8, 16 or 32 bits here, not {bits}")
    return bits // 8
