"""A prediction beside what a kernel really did."""

from collections.abc import Callable, Mapping
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel, PanelOptions


def compare(
    predicted: ArrayLike,
    measured: ArrayLike,
    *,
    where: str = "",
    name: str = "value",
    scale: str | None = None,
    derived: Mapping[str, Callable[[np.ma.MaskedArray], Field | ArrayLike]] | None = None,
    **options: Unpack[PanelOptions],
) -> Grid:
    """Two matrices side by side, with the cells that differ outlined, and a caption that counts them.

    `name` says what the cells hold, `where` what the kernel ran on. `derived` adds fields, each a function of the
    matrix. `marked` adds cells that differ in what the matrices leave out. Other keywords go to both `Panel`s.
    """
    first, second = np.ma.atleast_2d(predicted, measured)
    if first.shape != second.shape or first.ndim != 2:
        raise ValueError(f"Two matrices of one shape are needed, not {first.shape} and {second.shape}.")
    absent = np.ma.getmaskarray(first), np.ma.getmaskarray(second)
    a, b = first.data, second.data
    marked = np.asarray(options.get("marked", False), bool)
    differs = (absent[0] != absent[1]) | (~absent[0] & (a != b) & ((a == a) | (b == b))) | marked
    options["marked"] = differs
    cell = np.arange(first.size).reshape(first.shape)
    panels = []
    for title, values in (("Predicted", first), ("From the kernel", second)):
        more = {key: function(values) for key, function in (derived or {}).items()}
        panels.append(Panel(title, {name: Field(values, scale), **more, "_cell": cell}, **options))
    count = int(differs.sum())
    caption = f"{count:,} of {first.size:,} cells differ." if count else f"All {first.size:,} cells agree."
    table = 2 if first.shape[1] <= 16 else None
    return Grid(*panels, link="_cell", columns=table, caption=caption + (f" Ran on: {where}." if where else ""))
