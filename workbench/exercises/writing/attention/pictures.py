"""What goes where in softmax and attention."""

import numpy as np

from workbench.exercises.writing.drawing import held_by, kinds, strip
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel


def online_softmax() -> Grid:
    logit = np.array([1, 0, 3, 2, 3, 6, 5, 4])
    row_max = np.maximum.accumulate(logit)
    row_sum = (np.cumsum(np.exp(logit)) / np.exp(row_max)).round(2)
    moves = {"the max": Field(np.diff(row_max, prepend=0) > 0, names=("stays", "rises"))}
    columns = range(0, 256, 32)
    return Grid(
        *strip("The logits of lane 0", moves | {"logit": logit}, "{logit}", "column", 64, columns),
        *strip("Its row_max after each", moves | {"row_max": row_max}, "{row_max}", "column", 64, columns),
        *strip("Its row_sum after each", moves | {"row_sum": row_sum}, "{row_sum}", "column", 64, columns),
        caption="When the max rises from 3 to 6, the old sum is multiplied by exp(-3). Then 1 is added.",
    )


def attention_tile() -> Grid:
    held, key = held_by(16, 32), np.arange(32)[None]
    fields: Fields = {"wgmma": kinds(key // 16), **held, "register": held["value"].values // 2 % 4}
    rows = np.arange(4)[:, None]
    v: Fields = {"wgmma": kinds(rows), "bytes": 2048 * rows}
    return Grid(
        Panel("S: the accumulator", fields, label="{value}", rows="query", cols="key", blocks=(8, 16), cell=(19, 15)),
        None,
        Panel("P: the register", fields, label="{register}", rows="query", cols="key", blocks=(8, 16), cell=(19, 15)),
        Panel(
            "V's tile",
            v,
            label="+ {bytes}",
            rows="from key",
            row_names=range(0, 64, 16),
            cols="",
            col_names=[""],
            cell=(80, 60),
        ),
        related="lane",
        caption="One warp's 16 queries, and the first 32 of a step's 64 keys. No weight changes its lane.",
    )
