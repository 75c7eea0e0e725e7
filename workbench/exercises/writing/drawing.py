"""Pictures that several of the exercises use, and small tools for the others."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.theme import Fill

PLAIN = {"_plain": Field(0, colors=[Fill.GREY])}
"""As a panel's first field, it makes every cell grey."""


def kinds(values: ArrayLike) -> Field:
    """Numbers that name something, each in its own colour."""
    return Field(values, "categories")


def strip(
    title: str,
    fields: Mapping[str, Field | ArrayLike],
    label: str,
    cols: str,
    width: int,
    names: Sequence[object] | None = None,
) -> tuple[Panel, None]:
    """One row of cells, on a line of its own."""
    cell = width, 26 + 14 * label.count("\n")
    return Panel(title, fields, label=label, rows="", row_names=[""], cols=cols, col_names=names, cell=cell), None


def held_by(rows: int, columns: int) -> dict[str, Field]:
    """The lane and the accumulator that hold each element of a warp's 16 rows. A's fragment lies the same way."""
    row, column = np.indices((rows, columns))
    lane, value = row % 8 * 4 + column % 8 // 2, column // 8 * 4 + row % 16 // 8 * 2 + column % 2
    return {"lane": Field(lane, "lanes"), "value": Field(value)}


def swizzled_chunks(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For each 16 bytes of a tile with the 128-byte swizzle, the row and the chunk of that row which lie there."""
    row, place = np.indices((rows, 8))
    return row, place ^ row % 8


def block_product(tile_m: int, tile_n: int, rows: int, team: str) -> Grid:
    """One block's share of a GEMM, in which each `team` of threads has so many rows."""
    teams, steps = {team: kinds(np.arange(tile_m // rows)[:, None])}, {"step": np.arange(4)}
    shared = {"_shared": Field(0, colors=[Fill.PURPLE])}  # No team has that colour.
    tops, height = [f"top + {first}" for first in range(0, tile_m, rows)], 200 * rows // tile_m
    operand = partial(Panel, label="step {step}", rows="from row", cols="from k", col_names=range(0, 256, 64))
    result = partial(Panel, label=f"{team} {{{team}}}", rows="from row", cols="from column", col_names=["left"])
    return Grid(
        operand("A", teams | steps, row_names=tops, cell=(52, height)),
        operand(f"B, for every {team}", shared | steps, row_names=["left"], cell=(52, 100)),
        result(f"C: {tile_m} x {tile_n}", teams, row_names=tops, cell=(110, height)),
        related="step",
        caption=f"One block's work, for K = 256. A stage holds one step of A and one of B. A {team} has {rows} rows of "
        f"A, all {tile_n} rows of B, and the {rows} x {tile_n} results that follow from them.",
    )


def ring(stages: int, caption: str, steps: int = 7) -> Grid:
    """What each stage holds while each step is multiplied."""
    stage, now = np.indices((stages, steps))
    held = now + (stage - now) % stages
    state = np.where(held == now, 0, np.where(held < steps, 1, 2))
    fields: Fields = {
        "the stage is": Field(
            state, names=("multiplied", "loading", "idle"), colors=(Fill.ORANGE, Fill.SKY, Fill.GREY)
        ),
        "step": np.ma.masked_array(held, held >= steps),
    }
    panel = Panel("The ring", fields, label="step {step}", rows="stage", cols="while multiplying step", cell=(64, 36))
    return Grid(panel, link="step", caption=caption)
