"""What goes where in the GEMMs on tensor memory."""

import numpy as np

from workbench.exercises.writing.drawing import kinds, strip
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Panel


def tiles() -> Grid:
    tile = np.arange(6)[None]
    lap = tile // 2

    def row(title: str, label: str, **fields: np.ndarray) -> tuple[Panel, None]:
        return strip(title, {"accumulator": kinds(tile % 2), **fields, "_tile": tile}, label, "tile", 110)

    empty, full, parity = "accum_empty {accumulator}", "accum_full {accumulator}", "\nparity {parity}"
    return Grid(
        *row("The issuer waits, then starts the tile's products", empty + parity, parity=1 - lap % 2),
        *row("After the last, it commits", full),
        *row("An epilogue warp waits, then stores its rows", full + parity, parity=lap % 2),
        *row("Each epilogue warp then arrives", empty),
        link="_tile",
        caption="Six tiles of one block. The arrivals of one tile let the issuer pass two tiles later.",
    )


def pair() -> Grid:
    block = np.arange(2)[:, None]

    def panel(title: str, label: str, first_rows: list[str], height: int) -> Panel:
        fields = {"block": kinds(block)}
        return Panel(
            title,
            fields,
            label=label,
            rows="from row",
            cols="",
            row_names=first_rows,
            col_names=[""],
            cell=(130, height),
        )

    tops = ["block 0's top", "block 1's top"]
    return Grid(
        panel("A, one step", "block {block}\nloads 128 rows", tops, 100),
        panel("B, one step", "block {block}\nloads 64 rows", ["left", "left + 64"], 50),
        panel("C: 256 x 128", "block {block}\nholds and stores\n128 x 128", tops, 100),
        related="block",
        caption="One pair's tile. A block's results need all 128 rows of B, of which the other block has loaded half.",
    )
