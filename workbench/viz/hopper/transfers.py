"""TMA and mbarriers: where a box lands, and how a barrier goes through its phases."""

from functools import partial

import numpy as np

from workbench.kernels.teaching import hopper
from workbench.kernels.teaching.hopper.boxes import UNTOUCHED
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, scattered
from workbench.viz.layouts.bank_maps import SWIZZLE_CHOICES
from workbench.viz.notes import Html, probed
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live, slider

# What a cell holds: one of these, or an element of the first, second, ... 16 bytes of the box's rows.
UNCOPIED, ZERO, SPILT, FIRST_CHUNK = range(4)
HOLDS = ("not copied", "zero", "written past the row's end")
COLORS = (Fill.GREY, Fill.YELLOW, Fill.ORANGE)
CHUNK_COLORS = ("#4477aa", Fill.SKY, Fill.GREEN, "#9f8cd0", Fill.BLUE, "#c2e3d2", "#228877", "#d9d0ec")
ROOM = 400


def tma_box(box: hopper.Box, store: bool = False) -> Grid:
    """A box on its matrix, linked to its place in shared memory: as a load leaves them, or as a `store` does."""
    box.check_corner(store)
    (rows, columns), (row, column) = box.matrix, box.coordinates()
    top, left = min(0, box.at[0]), min(0, box.at[1])
    all_rows, all_columns = range(top, max(rows, row.max() + 1)), range(left, max(columns, column.max() + 1))
    if len(all_rows) * len(all_columns) > 1 << 16:
        raise ValueError(f"The box at {box.at} is too far from the matrix to draw both.")
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    outside = np.where(np.isin(box.offsets(), box.stored()), SPILT, UNCOPIED) if store else ZERO
    in_box = np.where(inside, FIRST_CHUNK + (column - box.at[1]) // 8, outside)
    names = [*HOLDS, *(f"chunk {chunk}" for chunk in range(box.shape[1] // 8))]
    holds = partial(Field, names=names, colors=COLORS + CHUNK_COLORS * 4)

    on_matrix, offset = (np.ma.masked_all((len(all_rows), len(all_columns)), np.int64) for _ in range(2))
    on_matrix[-top : rows - top, -left : columns - left] = UNCOPIED
    on_matrix[row - top, column - left], offset[row - top, column - left] = in_box, box.offsets()
    on_matrix[row[in_box == UNCOPIED] - top, column[in_box == UNCOPIED] - left] = np.ma.masked

    def in_shared(values: np.ndarray) -> np.ma.MaskedArray:
        return scattered(box.shape[0] * box.pitch, box.offsets(), values).reshape(-1, box.pitch)

    side = min(14, ROOM / max(len(all_columns), box.pitch), ROOM / len(all_rows))
    panel = partial(Panel, label="", cell=(side, max(side, min(12, ROOM / len(all_rows)))))
    shared: Fields = {
        "holds": holds(in_shared(in_box).filled(UNCOPIED)),
        "matrix row": in_shared(row),
        "matrix column": in_shared(column),
        "offset": in_shared(box.offsets()),
    }
    return Grid(
        panel(
            "The matrix, and the box",
            {"holds": holds(on_matrix), "offset": offset},
            row_names=all_rows,
            col_names=all_columns,
            marked=~np.ma.getmaskarray(offset),
        ),
        panel("Shared memory", shared, rows="row", cols="element", blocks=(8, 8)),
        link="offset",
        caption="Point at an element to find it on the other side. A chunk is 16 bytes of a row of the box.",
    )


def explore_box(matrix: tuple[int, int] = (20, 44)) -> LiveView:
    """Move and shape a box on a matrix of 16-bit elements. Each setting runs the probe kernel."""

    def draw(
        copy: str = "load",
        rows: int = 16,
        columns: int = 32,
        row: int = min(8, matrix[0] // 2),
        column: int = min(24, (matrix[1] - 1) // 8 * 8),
        swizzle: int = 64,
    ) -> list[Html | Grid]:
        box = hopper.Box(matrix, (rows, columns), (row, column), swizzle)
        copied = hopper.load_box(box) if copy == "load" else hopper.store_box(box)
        figures: dict[str, object] = {"bytes of shared memory": 2 * rows * box.pitch}
        if copy == "load":
            figures["bytes counted on the barrier"] = box.bytes
        else:
            figures["elements written"] = int((copied.found != UNTOUCHED).sum())
        agrees = np.array_equal(copied.predicted, copied.found)
        return [probed(figures, agrees, copied.run.where), tma_box(box, copy == "store")]

    return live(
        draw,
        copy=["load", "store"],
        rows=[1, 8, 16],
        columns=[8, 16, 32, 64],
        swizzle=SWIZZLE_CHOICES,
        row=range(-8, matrix[0] + 1),
        column=slider(range(-16, matrix[1] + 8, 4)),
    )


def mbarrier(steps: str, arrivals: int = 1) -> Grid:
    """An mbarrier after each of `steps`, such as "expect 512, copy, copy": what it lacks, and which waits return."""
    states = hopper.barrier_states(steps, arrivals)
    waits = [["returns" if state.returns[parity] else "blocks" for state in states] for parity in (0, 1)]
    counts = [[str(getattr(state, name)) for state in states] for name in ("phase", "arrivals", "bytes")]
    parity = np.array([state.phase % 2 for state in states])
    kinds = np.vstack([parity, parity, parity, 3 - np.equal(waits, "returns")])
    names, colors = ("even phase", "odd phase", "returns", "blocks"), (Fill.SKY, Fill.YELLOW, Fill.GREEN, Fill.GREY)
    fields: Fields = {
        "_colour": Field(np.ma.vstack([np.ma.masked_all((1, len(states)), int), kinds]), names=names, colors=colors),
        "value": np.array([[state.step for state in states], *counts, *waits]),
    }
    rows = ["after", "phase", "arrivals missing", "bytes missing", "wait(parity 0)", "wait(parity 1)"]
    title = f"A barrier for {arrivals} arrival{'s' * (arrivals > 1)}"
    return Grid(Panel(title, fields, label="{value}", rows="", cols="step", row_names=rows, cell=(92, 24)))


def explore_mbarrier(steps: str = "expect 512, copy, copy, expect 256, copy") -> LiveView:
    """Type steps for a barrier: `arrive`, `expect BYTES`, and `copy`, which delivers 256. The probe does them."""

    def draw(steps: str, arrivals: int = 1) -> list[Html | Grid]:
        waits = hopper.run_barrier(steps, arrivals)
        return [probed({}, np.array_equal(waits.predicted, waits.found), waits.run.where), mbarrier(steps, arrivals)]

    return live(draw, steps=steps, arrivals=[1, 2, 3, 4])
