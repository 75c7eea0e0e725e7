"""The metadata of a 2:4 sparse matrix, each pair of bits linked to the column that it picks."""

import numpy as np

import workbench as wb
from workbench.formats import sparsity
from workbench.kernels import Sparse
from workbench.kernels.ops.sparse import metadata
from workbench.runtime.arrays.types import Array
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.theme import Fill

_CELL = 16, 16  # small, so that all three panels are on the screen together
_COLORS = [Fill.BLUE, Fill.YELLOW, Fill.GREEN, Fill.PINK]  # without the orange, on which a red outline is lost


def sparse_metadata(
    w: Array | Sparse,
    selector: int = 0,
    at: tuple[int, int] = (0, 0),
    mark: tuple[int, int] | None = None,
    caption: str = "",
) -> Grid:
    """What one `mma.sp` reads of a bf16 or f16 matrix: 16 x 32 elements, their stored half, and 16 lanes' metadata.

    `w` is 2:4 sparse, compressed or not. `at` counts pieces of 16 x 64 down and across, and `selector` chooses the
    piece's left or right half. `mark` outlines one code, given as (row, group of four) in the piece, and
    fades the other rows.
    """
    sparse = wb.compress(w)
    if sparse.format:
        raise ValueError(f"The picture is of the instruction for bf16 and f16, not for {sparse.format}.")
    down, across, _ = sparse.metadata.shape
    if selector not in (0, 1) or not (0 <= at[0] < down and 0 <= at[1] < across):
        raise ValueError(f"The selector is 0 or 1, and `at` is one of {down} x {across} pieces.")
    words, stored = _piece(sparse, at)
    half, top, left = slice(8 * selector, 8 * selector + 8), 16 * at[0], 64 * at[1] + 32 * selector
    codes, stored = metadata.unpack(words, 2)[:, half], stored[:, 16 * selector : 16 * selector + 16]
    lanes, bits = (table[:, half].repeat(2, axis=1) for table in metadata.positions())

    # Each of the 16 x 16 stored elements has two bits of one lane, and they pick one column.
    row, kept = np.indices((16, 16))
    column, low_bit = sparsity.columns(codes), bits + 2 * (kept % 2)
    own = {
        "picks": column % 4,
        "value": stored,
        "row": top + row,
        "column": left + column,
        "lane": lanes,
        "bits": np.vectorize(lambda low: f"{low + 1}-{low}")(low_bit),
        "_element": 16 * row + kept,
    }
    group = 8 * row + kept // 2
    marked = -1 if mark is None or mark[1] // 8 != selector else 8 * mark[0] + mark[1] % 8

    def in_other_rows(groups: np.ndarray) -> np.ndarray:
        return (groups // 8 != marked // 8) & (marked >= 0)

    def fields(owner: np.ndarray, *hidden: str) -> dict[str, Field]:
        """Each cell shows the stored element that `owner` numbers, or nothing for -1."""
        cells = {name: np.ma.array(x.ravel()[owner], mask=owner < 0) for name, x in own.items() if name not in hidden}
        return {name: Field(x, colors=_COLORS if name == "picks" else None) for name, x in cells.items()}

    in_matrix, in_words = np.full((16, 32), -1), np.zeros((16, 32), np.int64)
    in_matrix[row, column] = own["_element"]
    supplying = np.unique(lanes)
    for side in 0, 1:
        in_words[np.searchsorted(supplying, lanes), 31 - low_bit - side] = own["_element"]
    matrix_group, word_group = group[:, ::2].repeat(4, axis=1), group.ravel()[in_words]

    rows = range(top, top + 16)
    matrix = Panel(
        "A, as the instruction sees it",
        {**fields(in_matrix, "row", "column"), "_group": matrix_group},
        label="{value}",
        row_names=rows,
        col_names=range(left, left + 32),
        blocks=(8, 4),
        marked=matrix_group == marked,
        faded=in_other_rows(matrix_group),
        cell=_CELL,
    )
    values = Panel(
        "What is stored of it",
        {**fields(own["_element"], "row"), "_group": group},
        label="{value}",
        cols="stored column",
        col_names=range(left // 2, left // 2 + 16),
        row_names=rows,
        blocks=(8, 2),
        marked=group == marked,
        faded=in_other_rows(group),
        cell=_CELL,
    )
    registers = Panel(
        f"The metadata of the lanes that selector {selector} reads",
        {"holds": words.ravel()[supplying, None] >> np.arange(31, -1, -1) & 1}
        | fields(in_words, "lane", "bits")
        | {"_group": word_group},
        color="picks",
        label="{holds}",
        rows="lane",
        cols="bit",
        row_names=supplying.tolist(),
        col_names=range(31, -1, -1),
        blocks=(2, 4),
        marked=word_group == marked,
        faded=in_other_rows(word_group),
        cell=(24, 16),
    )
    return Grid(matrix, values, None, registers, link="_element", related="_group", caption=caption)


def _piece(sparse: Sparse, at: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A piece's words, and its 16 x 32 stored values. Rows past the matrix's end are zeros."""
    (down, across), host = at, wb.to_host(sparse)
    stored, present = np.zeros((16, 32)), host.values[16 * down : 16 * down + 16, 32 * across : 32 * across + 32]
    stored[: len(present)] = present
    return host.metadata[down : down + 1, across : across + 1], stored
