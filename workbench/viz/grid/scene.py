"""A grid as web/canvas.js draws it: a small description, and one compressed buffer of arrays."""

import re
import zlib
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from workbench.viz import theme
from workbench.viz.grid import sizes
from workbench.viz.grid.panel import Field, Numbers
from workbench.viz.grid.sizes import Frame

if TYPE_CHECKING:
    from workbench.viz.grid.grid import Grid

_INVITATION = re.compile(r"(?:^|(?<=\.) )Click [^.]*\.")  # a sentence that is false where no kernel hears the click
_STYLE = {
    "font": sizes.FONT,
    "smallestFont": sizes.SMALLEST_FONT,
    "tickFont": sizes.TICK_FONT,
    "charWidth": sizes.CHAR_WIDTH,
    "lineHeight": sizes.LINE_HEIGHT,
    "top": sizes.TOP_MARGIN,
    "gap": sizes.PANEL_GAP,
    "mark": theme.MARK,
    "mono": theme.MONO,
    "sans": theme.SANS,
    "pages": {name: dict(zip(theme.ROLES, colors, strict=True)) for name, colors in theme.PAGES.items()},
}


def encode(grid: "Grid") -> dict[str, object]:
    buffer = _Buffer()
    return {
        "title": grid.title,
        "caption": grid.caption,
        "stillCaption": _INVITATION.sub("", grid.caption).strip() if grid.on_click else None,
        "link": grid.link,
        "related": grid.related,
        "columns": grid.columns,
        "clickable": grid.on_click is not None,
        "legends": [vars(legend) for legend in grid.legends],
        "style": _STYLE,
        "panels": [frame and _panel(frame, buffer) for frame in grid.frames],
        "buffer": zlib.compress(buffer.data, 1),
    }


class _Buffer:
    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, array: NDArray[np.generic]) -> tuple[str, int, int]:
        """Append an array, and return its type, its first byte and its length."""
        self.data += bytes(-len(self.data) % 8)
        place = array.dtype.name, len(self.data), array.size
        self.data += array.tobytes()
        return place


def _panel(frame: Frame, buffer: _Buffer) -> dict[str, object]:
    panel = frame.panel
    return {
        "title": panel.title,
        "shape": panel.shape,
        "cell": frame.cell,
        "left": frame.left,
        "axes": (panel.rows, panel.cols),
        "names": (panel.row_names, panel.col_names),
        "tickChars": sizes.tick_chars(panel.col_names, panel.shape[1]),
        "blocks": panel.blocks,
        "label": panel.label,
        "labelSize": panel.label_size,
        "stripes": frame.pixels.shape[2],
        "pixels": buffer.add(frame.pixels),
        "marked": None if panel.marked is None else buffer.add(panel.marked),
        "fields": [{"name": name, **_field(field, buffer)} for name, field in panel.fields.items()],
    }


def _field(field: Field, buffer: _Buffer) -> dict[str, object]:
    values = _narrowest(np.where(field.absent, 0, field.values).ravel())
    if values.dtype.kind != "f":  # integers go as differences, which wrap around and compress far better
        values[1:] = np.diff(values)
    return {
        "shape": field.values.shape,
        "values": buffer.add(values),
        "absent": buffer.add(field.absent) if field.absent.any() else None,
        "names": field.names,
        "passive": field.passive,
        "format": "float" if field.is_float else "hex" if field.hex else "int",
    }


def _narrowest(values: Numbers) -> Numbers:
    """The same values, exactly, in the smallest type that holds them all."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        return single if np.array_equal(single, values, equal_nan=True) else values
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    types = (np.uint8, np.uint16, np.int32, np.int64, np.uint64)
    return values.astype(next(each for each in types if np.iinfo(each).min <= low and high <= np.iinfo(each).max))
