"""The picture of what a probe of `kernels.banks` found in shared memory."""

import numpy as np

from workbench.kernels.teaching.banks import UNWRITTEN, Dump
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field
from workbench.viz.layouts.comparison import compare


def memory_dump(dump: Dump) -> Grid:
    """Shared memory as a probe of `kernels.banks` found it, beside the prediction, with a cell for each 16 bytes."""
    columns = dump.layout.extents[1]

    def chunks(memory: np.ndarray) -> np.ndarray:
        return np.pad(memory, (0, -len(memory) % 64), constant_values=UNWRITTEN).reshape(-1, 8, 8)

    predicted, found = chunks(dump.predicted), chunks(dump.shared)
    grid = compare(
        *(np.ma.masked_equal(each[..., 0], UNWRITTEN) for each in (predicted, found)),
        marked=(predicted != found).any(axis=2),
        where=dump.run.where,
        name="first element",
        derived={"row": lambda x: x // columns, "chunk": lambda x: Field(x % columns // 8, "categories")},
        color="chunk",
        label="{row}:{chunk}",
        rows="line",
        cols="chunk of the line",
    )
    grid.caption += " A line has 128 bytes. A cell has 16, and shows row:chunk of the tile for its first element."
    return grid
