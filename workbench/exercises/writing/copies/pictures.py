"""What goes where in the copies."""

import numpy as np

from workbench.exercises.writing.drawing import kinds, strip, swizzled_chunks
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel


def layout_copy() -> Grid:
    def memory(title: str, index: np.ndarray) -> tuple[Panel, None]:
        return strip(title, {"coordinate in the first mode": kinds(index % 4), "index": index}, "{index}", "offset", 30)

    offset = np.arange(24)
    return Grid(
        *memory("x, with from = (4,6):(6,1)", offset // 6 + offset % 6 * 4),
        *memory("out, with to = (4,6):(1,4)", offset),
        link="index",
        caption="The first case. Each cell of memory shows the index that reads or writes it.",
    )


def tiled_copy() -> Grid:
    row, column = np.indices((45, 75))
    block = np.ma.masked_array(row // 32 + column // 32 * 2, column >= 70)
    names = [f"({x}, {y})" for y in range(3) for x in range(2)]
    thread = np.arange(32 * 32).reshape(32, 32) % 256
    return Grid(
        Panel("x: 45 x 70, with a pitch of 75", {"block": Field(block, names=names)}, label="", cell=(6, 6)),
        Panel("One tile", {"warp": kinds(thread // 32), "thread": thread}, color="warp", label="", cell=(8, 8)),
        related="thread",
        caption="The last tiles hang over the edges. In a tile, the 32 lanes of a warp take one row at a time.",
    )


def tiled_transpose() -> Grid:
    def tile(title: str, row: np.ndarray, column: np.ndarray, cols: str = "column") -> Panel:
        fields = {"column of x": kinds(column), "row of x": row, "_element": 8 * row + column}
        return Panel(title, fields, label="{row of x},{column of x}", cols=cols, cell=(30, 26))

    row, column = np.indices((8, 8))
    return Grid(
        tile("x", row, column),
        tile("Shared memory, swizzled", row, column ^ row, "bank"),
        tile("out", column, row),
        link="_element",
        related="column of x",
        caption="A tile of 8 x 8 with 8 banks, in place of 32. A warp writes one row of out, which is one colour. "
        "In shared memory, each colour must be spread over all the banks.",
    )


def tma_transpose() -> Grid:
    def box(title: str, chunk: np.ndarray, cols: str) -> Panel:
        fields = {"chunk": kinds(chunk), "first": 4 * chunk, "last": 4 * chunk + 3, "_chunk": 8 * row + chunk}
        return Panel(title, fields, label="{first}-{last}", cols=cols, cell=(44, 20))

    row, chunk = swizzled_chunks(12)
    return Grid(
        box("A box in global memory", chunk ^ row % 8, "chunk"),
        box("The same box in shared memory", chunk, "place"),
        link="_chunk",
        caption="The first 12 of a box's 32 rows. A cell is a chunk of 16 bytes, and shows the four columns in it. "
        "Both loaded and turned lie as on the right.",
    )
