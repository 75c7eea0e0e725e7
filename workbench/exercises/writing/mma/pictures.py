"""What goes where in one warp's fragments."""

import numpy as np

from workbench.exercises.writing.drawing import held_by, kinds
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Fields, Panel


def _piece(title: str, label: str, side: int, rows: str = "row") -> Panel:
    held = held_by(16, 16)
    fields: Fields = {"register": kinds(held["value"].values // 2), **held}
    return Panel(title, fields, label=label, rows=rows, cols="k", blocks=(8, 8), cell=(side, side))


def load_fragments() -> Grid:
    row, half = np.indices((16, 2))
    fields: Fields = {"register": kinds(row // 8 + 2 * half), "lane": row + 16 * half}
    given = Panel(
        "The lane that gives each row's address",
        fields,
        label="{lane}",
        cols="k",
        col_names=["0-7", "8-15"],
        cell=(110, 17),
    )
    return Grid(
        given,
        _piece("The lane that gets each element", "{lane}", 17),
        related="register",
        caption="One 16 x 16 piece. Each colour is one 8 x 8 matrix, and fills one register of every lane.",
    )


def mma_tile() -> Grid:
    held = held_by(16, 16)
    fields: Fields = {
        "instruction": kinds(held["value"].values // 4),
        "accumulator": held["value"],
        "lane": held["lane"],
    }
    return Grid(
        _piece("a: the register", "{register}", 14),
        _piece("b: the register", "{register}", 14, rows="column of c"),
        Panel("c: the accumulator", fields, label="{accumulator}", blocks=(8, 8), cell=(14, 14)),
        related="lane",
        caption="For 16 of K. Instruction 0 takes the upper half of b, and makes the left half of c. "
        "Instruction 1 takes the lower half. Both take all of a.",
    )
