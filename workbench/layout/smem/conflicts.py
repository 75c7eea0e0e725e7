"""Finds the swizzles and the paddings under which a tile's accesses have no bank conflicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..algebra.operands import as_layout, plain
from ..algebra.signatures import LayoutLike
from ..core.elements import Element
from ..core.layout import Layout, make_ordered_layout, row_major
from ..core.swizzle import SWIZZLE_WIDTHS, AnyLayout, ComposedLayout, Swizzle, tma_swizzle
from ..core.tuples import LayoutError, leaves, nest
from ..parsing.parser import parse
from .accesses import Access, bits_of, whole_vectors
from .banks import bank_costs


@dataclass(frozen=True, slots=True)
class Fix:
    """A layout of the tile that is free of conflicts.

    `swizzle` acts on element offsets, and `padding` counts elements a row. `tma_mode` is the width in bytes of the
    TMA swizzle that equals it (0 for none), or None. With `boxes` above 1, the tile is stored as that many column
    blocks, each as wide as the mode, because the rows of a swizzled TMA box are just that wide. `other_rows` says
    that the swizzle is a mode's, but the tile's own rows have another width.
    """

    layout: AnyLayout
    swizzle: Swizzle | None
    tma_mode: int | None
    padding: int = 0
    extra_bytes: int = 0
    boxes: int = 1
    other_rows: bool = False

    def __str__(self) -> str:
        if self.padding:
            return f"{self.layout}: rows padded by {self.padding}, which takes {self.extra_bytes:,} more bytes"
        if self.swizzle is None:
            return f"{self.layout}: already free of conflicts"
        mode = f"TMA's {self.tma_mode}-byte swizzle" if self.tma_mode else "no TMA mode equals it"
        mode += f", though TMA would need rows of {self.tma_mode} bytes" if self.other_rows else ""
        return f"{self.layout}: {mode}" + (f", as {self.boxes} boxes side by side" if self.boxes > 1 else "")


def find_swizzles(tile: LayoutLike, element: Element | None, accesses: Access | Iterable[Access]) -> list[Fix]:
    """Every swizzle of `tile` (a layout, or the shape of a row-major one) that frees all the accesses of conflicts.

    The tile itself comes first if it has none. TMA's modes come next, then the swizzles with the fewest bits. Last
    come TMA's modes on a tile that is cut into boxes. The tile is taken to start on a multiple of the swizzle's period.

    >>> print(find_swizzles((64, 64), "bf16", Access.matrices("ldmatrix.x4", (64, 64)))[0])
    Sw<3,3,3> o 0 o (64,64):(64,1): TMA's 128-byte swizzle
    """
    base, judge = _problem(tile, element, accesses)
    offsets, bits = judge.offsets(base), judge.bits
    found = [Fix(base, None, 0)] if judge.accepts(offsets) else []
    for swizzle in _candidates(base.cosize, bits):
        if judge.accepts(swizzled := swizzle(offsets)):
            extra = max(int(swizzled.max()) + 1 - base.cosize, 0) * bits // 8
            mode = swizzle.tma_mode(bits)
            other_rows = mode is not None and (8 * mode // bits, 1) not in base.flat_modes
            found.append(Fix(ComposedLayout(base, swizzle), swizzle, mode, extra_bytes=extra, other_rows=other_rows))
    found.sort(key=lambda fix: (fix.tma_mode is None, fix.swizzle.bits if fix.swizzle else 0))
    if base.rank == 2 and base == row_major(base.extents):
        rows, columns = base.extents
        for width in reversed(SWIZZLE_WIDTHS[1:]):
            run, swizzle = width * 8 // bits, tma_swizzle(width, bits)
            if rows % 8 == 0 and columns > run and columns % run == 0:
                boxed = Layout((rows, (run, columns // run)), (run, (1, rows * run)))
                if judge.accepts(swizzle(judge.offsets(boxed))):
                    found.append(Fix(ComposedLayout(boxed, swizzle), swizzle, width, boxes=columns // run))
    return found


def find_padding(tile: LayoutLike, element: Element | None, accesses: Access | Iterable[Access]) -> list[Fix]:
    """Every padding of the rows, below the 128 bytes after which banks repeat, that frees the accesses of conflicts.

    >>> print(find_padding((32, 32), "f32", Access.columns("ld.b32", (32, 32), "f32"))[0].layout)
    (32,32):(33,1)
    """
    base, judge = _problem(tile, element, accesses)
    if base.rank != 2 or base.depth != 1:
        raise LayoutError(f"padding applies to a flat layout of rows and columns, not to {base}")
    strides = leaves(base.stride)
    outer = int(strides[1] > strides[0])
    found = []
    for padding in range(max(1024 // judge.bits, 1)):
        padded = Layout(base.shape, [step + padding * (mode == outer) for mode, step in enumerate(strides)])
        if judge.accepts(judge.offsets(padded)):
            found.append(
                Fix(padded, None, None if padding else 0, padding, padding * base.extents[outer] * judge.bits // 8)
            )
    return found


class _Judge:
    """Tries offsets of the tile against the accesses."""

    def __init__(self, accesses: list[Access], bits: int) -> None:
        self.bits = bits
        self.walks = [(access.op, access.elements(bits)) for access in accesses]

    @staticmethod
    def offsets(layout: Layout) -> np.ndarray:
        return layout.offsets().ravel(order="F")

    def accepts(self, offsets: np.ndarray) -> bool:
        # Most candidates fail at once, so the first few requests of every walk go first.
        for part in (slice(4), slice(4, None)):
            for op, indices in self.walks:
                vectors, active = offsets[indices[part]], indices[part, :, 0] >= 0
                if not whole_vectors(vectors)[active].all():
                    return False
                if len(vectors) and not np.array_equal(*bank_costs(op, vectors[..., 0] * self.bits // 8, active)):
                    return False
        return True


def _problem(tile: LayoutLike, element: Element | None, accesses: Access | Iterable[Access]) -> tuple[Layout, _Judge]:
    read = parse(tile) if isinstance(tile, str) else tile
    layout = row_major(read) if isinstance(read, tuple | list) else as_layout(tile)
    bits = bits_of(layout, element)
    base = plain(layout.layout if isinstance(layout, ComposedLayout) else layout, "the tile")
    listed = [accesses] if isinstance(accesses, Access) else list(accesses)
    if not listed or not all(isinstance(access, Access) for access in listed):
        raise LayoutError("give at least one Access, such as Access.rows('st.b128', tile, element)")
    for access in listed:  # refuses a walk that leaves the tile, or whose vectors no swizzle or padding would mend
        access.addresses(_compact(base), bits)
    return base, _Judge(listed, bits)


def _compact(layout: Layout) -> Layout:
    """The layout with its modes in the same order in memory, and no gaps."""
    if any(step < 0 for _, step in layout.flat_modes):
        raise LayoutError(f"a tile in shared memory has no negative strides, but {layout} does")
    return make_ordered_layout(
        layout.shape, nest((step or layout.cosize for _, step in layout.flat_modes), layout.shape)
    )


def _candidates(cosize: int, bits: int) -> Iterator[Swizzle]:
    """The swizzles that change only bank bits, from bits that some offset of the tile has."""
    bank_bits, offset_bits = (1024 // bits).bit_length() - 1, (cosize - 1).bit_length()
    lowest = max(32 // bits, 1).bit_length() - 1  # below this, an offset stays inside one word
    for count in range(1, bank_bits - lowest + 1):
        for base in range(bank_bits - count, lowest - 1, -1):
            yield from (Swizzle(count, base, shift) for shift in range(count, offset_bits - base - count + 1))
