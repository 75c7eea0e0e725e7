"""Panels of a layout: its offsets by coordinate, and the buffer that they point into."""

from math import prod
from typing import Unpack, cast

import numpy as np
from numpy.typing import NDArray

from workbench.layout import AnyLayout, ComposedLayout, IntTuple, Layout, Shape, Swizzle, idx2crd, make_layout
from workbench.viz.grid.panel import Field, Fields, Panel, PanelOptions, check_size

SHOWN_CELLS = 1 << 17  # a larger layout shows its first rows and columns
LINE = 32  # cells in a line of a buffer, or of a layout with one mode
MAX_OWNERS = 32


def corner(layout: AnyLayout) -> AnyLayout:
    """The layout itself if it is small enough to draw, and otherwise its first rows and columns."""
    if layout.size <= SHOWN_CELLS:
        return layout
    if isinstance(layout, ComposedLayout):
        return layout.with_layout(_corner(layout.layout))
    return _corner(layout)


def _corner(layout: Layout) -> Layout:
    if layout.rank == 1:
        return make_layout(_head(layout, 128 * LINE))
    return make_layout(_head(layout[0], 128), _head(layout[1:], 256))


def _head(mode: Layout, count: int) -> Layout:
    """At most the first `count` indices of a mode."""
    kept = []
    for extent, step in mode.flat_modes:
        kept.append((min(extent, count), step))
        if (count := count // extent) < 2:
            break
    return Layout(*zip(*kept, strict=True)) if len(kept) > 1 else Layout(*kept[0])


def as_matrix(values: np.ndarray) -> np.ma.MaskedArray:
    """Values with an axis for each mode, in rows and columns. Later modes join the columns; a single one wraps."""
    if values.ndim > 1:
        return np.ma.asarray(values.reshape(len(values), -1, order="F"))
    width = min(len(values), LINE)
    return np.ma.concatenate([values, np.ma.masked_all(-len(values) % width, values.dtype)]).reshape(-1, width)


def layout_panel(
    layout: AnyLayout, title: str = "", fields: Fields | None = None, **options: Unpack[PanelOptions]
) -> Panel:
    """A cell for each coordinate, showing its offset. `fields` adds matrices of the panel's shape."""
    whole, layout = layout, corner(layout)
    index = as_matrix(np.arange(layout.size).reshape(layout.extents, order="F"))
    if layout.gives_coordinates:
        entries = np.moveaxis(layout.coordinates(), -1, 0)
        own: Fields = {f"entry {i}": as_matrix(entry) for i, entry in enumerate(entries)}
        defaults: PanelOptions = {"label": ",".join(f"{{{name}}}" for name in own)}
    else:
        own, defaults = {"offset": as_matrix(layout.offsets())}, {}
    title = title or str(whole)
    if layout is whole or layout.rank == 1:
        own["index"] = index
    if layout is not whole:
        title += f", the first {index.shape[0]} x {index.shape[1]} cells"
    if whole.rank > 1 and isinstance(modes := whole.shape, tuple):
        shapes = modes[0], modes[1] if whole.rank == 2 else modes[1:]
        for axis, (name, shape) in enumerate(zip(("row is", "column is"), shapes, strict=True)):
            if type(shape) is tuple and index.shape[axis] <= 1024:
                names = [str(Shape(cast(tuple, idx2crd(i, shape)))) for i in range(index.shape[axis])]
                own[name] = Field(np.expand_dims(np.arange(len(names)), 1 - axis), names=names)
        defaults["blocks"] = _first_block(shapes[0]), _first_block(shapes[1])
    return Panel(title, own | (fields or {}), **defaults | axes_of(whole, len(index)) | options)


def axes_of(layout: AnyLayout, rows: int) -> PanelOptions:
    """The keywords of `Panel` that name the axes of `as_matrix` over a layout's coordinates."""
    if layout.rank == 1:
        return _wrapped("index", rows)
    return {"rows": "row", "cols": "column"}


def _wrapped(name: str, lines: int, first: int = 0) -> PanelOptions:
    """Axes for numbers that wrap into lines. A tooltip reads an axis as "name number", so a column is only a `name`
    where there is one line, from 0.
    """
    if lines == 1 and not first:
        return {"rows": "", "cols": name, "row_names": [""]}
    return {"rows": "line from", "cols": "plus", "row_names": range(first, first + LINE * lines, LINE)}


def _first_block(shape: IntTuple) -> int:
    """The size of a nested mode's first part, which repeats along it; 0 for a mode that has no parts."""
    return Layout(shape[0]).size if type(shape) is tuple and len(shape) > 1 and shape[0] != 1 else 0


def owners(targets: NDArray[np.int64], count: int) -> np.ma.MaskedArray:
    """For each number below `count`, where the flattened `targets` hold it: (count, up to MAX_OWNERS) indices."""
    order = np.argsort(targets, axis=None, kind="stable")
    ordered = targets.ravel()[order]
    turn = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    kept = (turn < MAX_OWNERS) & (ordered >= 0) & (ordered < count)
    table = np.full((count, turn[kept].max(initial=0) + 1), -1)
    table[ordered[kept], turn[kept]] = order[kept]
    return np.ma.masked_less(table, 0)


def gather(values: np.ndarray, indices: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """The flattened `values` at `indices`, absent where those are."""
    return np.ma.array(np.reshape(values, -1)[indices.filled(0)], mask=np.ma.getmaskarray(indices))


def buffer_panel(layouts: list[AnyLayout]) -> Panel:
    """The memory under some layouts, in order of offset. Offsets that none of them reaches recede."""
    offsets = [corner(layout).offsets().ravel(order="F") for layout in layouts]
    first = min(0, *(int(each.min()) for each in offsets))
    count = max(int(each.max()) for each in offsets) + 1 - first
    check_size(-(-count // LINE), LINE)
    cells = as_matrix(np.arange(first, first + count))
    users = [np.bincount(each - first, minlength=cells.size).reshape(cells.shape) for each in offsets]
    whole = all(corner(layout) is layout for layout in layouts)
    fields = {"offset": cells}
    if len(users) == 1:
        fields["coordinates here" if whole else "cells shown here"] = np.ma.array(users[0], mask=cells.mask)
    title = "The buffer" if whole else "The buffer, under the cells that are shown"
    return Panel(title, fields, **_wrapped("offset", len(cells), first) | {"faded": sum(users) == 0})


def swizzle_panel(swizzle: Swizzle) -> Panel:
    """One period of a swizzle, in the chunks of elements that move together: where each chunk lands in its line."""
    high = abs(swizzle.shift)
    shape = (1 << swizzle.bits, 1 << high)
    check_size(*shape)
    before = np.arange(prod(shape)).reshape(shape) << swizzle.base
    after = swizzle(before)
    if swizzle.shift < 0:
        moved = {"new row": Field(after >> (swizzle.base + high), "categories")}
    else:
        moved = {"new place": Field((after >> swizzle.base) % shape[1], "categories")}
    fields = moved | {"offset before": before, "offset after": after}
    title = f"{swizzle}: the new place of each chunk of {1 << swizzle.base}, in rows of {shape[1] << swizzle.base}"
    return Panel(title, fields, cols="chunk")


def summary(layout: AnyLayout) -> dict[str, object]:
    """A layout's headline figures."""
    figures: dict[str, object] = {"size": layout.size, "rank": layout.rank, "depth": layout.depth}
    if not layout.gives_coordinates:
        figures["cosize"] = layout.cosize
        if corner(layout) is layout:
            figures["distinct offsets"] = len(np.unique(layout.offsets()))
    return figures
