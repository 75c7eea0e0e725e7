"""Panels of a layout: its offsets by coordinate, and the buffer that they point into."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.layout import AnyLayout, ComposedLayout, Layout, Shape, Swizzle, idx2crd
from workbench.viz.panel import Field, Panel, check_size

SHOWN_CELLS = 1 << 17  # a larger layout shows its first rows and columns
LINE = 32  # cells in a line of a buffer, or of a layout with one mode
MAX_OWNERS = 32


def corner(layout: AnyLayout) -> AnyLayout:
    """The layout itself if it is small enough to draw, and otherwise its first rows and columns."""
    if layout.size <= SHOWN_CELLS:
        return layout
    if isinstance(layout, ComposedLayout):
        return replace(layout, layout=corner(layout.layout))  # type: ignore[arg-type]
    if layout.rank == 1:
        return _head(layout, 128 * LINE)
    rows, cols = _head(layout[0], 128), _head(layout[1:], 256)
    return Layout((rows.shape, cols.shape), (rows.stride, cols.stride))


def _head(mode: Layout, count: int) -> Layout:
    """At most the first `count` indices of a mode."""
    kept = []
    for extent, step in mode.flat_modes:
        kept.append((min(extent, count), step))
        if (count := count // extent) < 2:
            break
    return Layout(*zip(*kept, strict=True)) if len(kept) > 1 else Layout(*kept[0])


def as_matrix(values: NDArray[Any]) -> np.ma.MaskedArray:
    """Values with an axis for each mode, in rows and columns. Later modes join the columns; a single one wraps."""
    if values.ndim > 1:
        return np.ma.asarray(values.reshape(len(values), -1, order="F"))
    width = min(len(values), LINE)
    return np.ma.concatenate([values, np.ma.masked_all(-len(values) % width, values.dtype)]).reshape(-1, width)


def layout_panel(layout: AnyLayout, title: str = "", fields: dict[str, Any] | None = None, **options: Any) -> Panel:
    """A cell for each coordinate, showing its offset. `fields` adds matrices of the panel's shape."""
    whole, layout = layout, corner(layout)
    index = as_matrix(np.arange(layout.size).reshape(layout.extents, order="F"))
    if layout.gives_coordinates:
        entries = np.moveaxis(layout.coordinates(), -1, 0)
        own: dict[str, Any] = {f"entry {i}": as_matrix(entry) for i, entry in enumerate(entries)}
        defaults: dict[str, Any] = {"label": ",".join(f"{{{name}}}" for name in own)}
    else:
        own, defaults = {"offset": as_matrix(layout.offsets())}, {}
    title = title or str(whole)
    if layout is whole:
        own["index"] = index
    else:
        title += f", the first {index.shape[0]} x {index.shape[1]} cells"
    if layout.rank == 1:
        defaults |= {"rows": "", "cols": "index", "row_names": _line_starts(len(index))}
    else:
        shapes = whole.shape[0], whole.shape[1] if whole.rank == 2 else whole.shape[1:]
        for axis, (name, shape) in enumerate(zip(("row is", "column is"), shapes, strict=True)):
            if type(shape) is tuple and index.shape[axis] <= 1024:
                names = [str(Shape(idx2crd(i, shape))) for i in range(index.shape[axis])]
                own[name] = Field(np.expand_dims(np.arange(len(names)), 1 - axis), names=names)
        later = "mode 1" if whole.rank == 2 else f"modes 1 to {whole.rank - 1}"
        defaults |= {"rows": "mode 0", "cols": later, "blocks": tuple(map(_first_block, shapes))}
    return Panel(title, own | (fields or {}), **defaults | options)


def _first_block(shape: Any) -> int:
    """The size of a nested mode's first part, which repeats along it; 0 for a mode that has no parts."""
    return Layout(shape[0]).size if type(shape) is tuple and len(shape) > 1 and shape[0] != 1 else 0


def _line_starts(count: int, first: int = 0) -> list[str]:
    return [f"{first + LINE * line}+" if count > 1 or first else "" for line in range(count)]


def owners(targets: NDArray[np.int64], count: int) -> np.ma.MaskedArray:
    """For each of `count` places, the indices of the flattened `targets` that name it: (count, up to MAX_OWNERS)."""
    order = np.argsort(targets, axis=None, kind="stable")
    places = targets.ravel()[order]
    turn = np.arange(len(places)) - np.searchsorted(places, places)
    kept = turn < MAX_OWNERS
    table = np.full((count, turn[kept].max(initial=0) + 1), -1)
    table[places[kept], turn[kept]] = order[kept]
    return np.ma.masked_less(table, 0)


def gather(values: NDArray[Any], indices: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """The flattened `values` at `indices`, absent where those are."""
    return np.ma.array(np.reshape(values, -1)[indices.filled(0)], mask=np.ma.getmaskarray(indices))


def buffer_panel(layouts: list[AnyLayout]) -> Panel:
    """The memory under some layouts, in order of offset. Places that none of them reaches recede."""
    offsets = [corner(layout).offsets().ravel(order="F") for layout in layouts]
    first = min(0, *(int(each.min()) for each in offsets))
    count = max(int(each.max()) for each in offsets) + 1 - first
    check_size(-(-count // LINE), LINE)
    places = as_matrix(np.arange(first, first + count))
    users = [np.bincount(each - first, minlength=places.size).reshape(places.shape) for each in offsets]
    fields = {"offset": places} | ({"coordinates here": users[0]} if len(users) == 1 else {})
    names = _line_starts(len(places), first)
    return Panel("The buffer", fields, rows="", cols="offset", row_names=names, faded=sum(users) == 0)


def swizzle_panel(swizzle: Swizzle) -> Panel:
    """One period of a swizzle, in the runs of elements that move together: where each run lands in its line."""
    high = abs(swizzle.shift)
    shape = (1 << swizzle.bits, 1 << high)
    check_size(*shape)
    before = np.arange(prod(shape)).reshape(shape) << swizzle.base
    after = swizzle(before)
    if swizzle.shift < 0:
        moved = {"new row": Field(after >> (swizzle.base + high), "categories")}
    else:
        moved = {"new run": Field((after >> swizzle.base) % shape[1], "categories")}
    fields = moved | {"offset before": before, "offset after": after}
    title = f"{swizzle}: where each run of {1 << swizzle.base} goes"
    return Panel(title, fields, rows=f"row of {shape[1] << swizzle.base}", cols="run")


def summary(layout: AnyLayout) -> dict[str, object]:
    """A layout's headline figures."""
    figures: dict[str, object] = {"size": layout.size, "rank": layout.rank, "depth": layout.depth}
    if not layout.gives_coordinates:
        figures["cosize"] = layout.cosize
        if corner(layout) is layout:
            figures["distinct offsets"] = len(np.unique(layout.offsets()))
    return figures
