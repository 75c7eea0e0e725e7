"""The exercises of lesson 03."""

from collections.abc import Callable
from typing import cast

import numpy as np

from workbench import layout
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import banks
from workbench.layout import Access, ComposedLayout, Swizzle


def tma_offset(row: int, column: int) -> int:
    chunk, within = divmod(column, 8)
    return 64 * row + 8 * (chunk ^ (row % 8)) + within


@exercise(
    "tma-by-hand",
    hint="A row is eight chunks of eight elements. Elements keep their row and their place inside their chunk. "
    "Only the number of the chunk changes: it is XORed with the low three bits of the row.",
    stub=lambda row, column: 64 * row + column,
    solution=tma_offset,
)
def _tma_by_hand(answer: Callable[[int, int], int]) -> str:
    dump = banks.tma_tile(16, 128)
    for number, offset in enumerate(np.argsort(dump.shared).tolist()):
        row, column = divmod(number, 64)
        said = answer(row, column)
        expect(said == offset, f"You put element ({row}, {column}) at {said}, but TMA put it at {offset}.")
    return f"TMA put all 1,024 elements where you said. Ran on: {dump.run.where}."


def _swizzle(answer: Swizzle | str) -> Swizzle:
    found = layout.parse(answer) if isinstance(answer, str) else answer
    expect(isinstance(found, Swizzle), f"The answer is a `layout.Swizzle(B, M, S)`, not {answer!r}.")
    return cast(Swizzle, found)


@exercise(
    "narrow-rows",
    hint="Two rows now share a line of 128 bytes, so rows 0, 2, 4 and 6 collide. A row has four chunks, which takes "
    "two bits. Which two bits of the offset tell those four rows apart, and how far above the chunk's are they?",
    stub=Swizzle(2, 3, 2),
    solution="Sw<2,3,3>",
)
def _narrow_rows(answer: Swizzle | str) -> str:
    swizzle = _swizzle(answer)
    dump = banks.round_trip(16, 32, swizzle, simulate=True)
    taken = dump.wavefronts("ldmatrix_x4")
    expect(taken == 8, f"With {swizzle} the kernel's two `ldmatrix.x4` took {taken} wavefronts, and 8 would do.")
    return "The kernel's two `ldmatrix.x4` took 8 wavefronts. " + (
        "That is TMA's 64-byte swizzle."
        if swizzle.tma_mode(16) == 64
        else "It also moves chunks from row to row, though. B = 2 is enough, and is TMA's 64-byte swizzle."
    )


@exercise(
    "transpose",
    hint="Each lane takes a single element, so no run has to stay whole. A column has 32 rows, and they need 32 "
    "different banks: that takes five bits.",
    stub=Swizzle(3, 2, 3),
    solution="Sw<5,0,5>",
)
def _transpose(answer: Swizzle | str) -> str:
    tile = ComposedLayout(layout.row_major((32, 32)), _swizzle(answer))
    for access in (Access.rows("st.b32", (32, 32), "f32"), Access.columns("ld.b32", (32, 32), "f32")):
        taken, ideal = access.cost(tile, "f32")
        expect(taken == ideal, f"With {tile.swizzle}, `{access.name}` takes {taken} wavefronts, and {ideal} would do.")
    return "Rows and columns both take one wavefront each. No TMA mode does this: they all keep 16 bytes together."
