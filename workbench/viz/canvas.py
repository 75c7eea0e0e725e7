"""Sends a grid to the browser's canvas (canvas.js), as a small description and one compressed buffer of arrays."""

import zlib
from typing import Any

import ipywidgets
import numpy as np
import traitlets
from numpy.typing import NDArray

from workbench.viz import sizes, theme
from workbench.viz.grid import Grid
from workbench.viz.panel import Field
from workbench.viz.scripted import Scripted, asset
from workbench.viz.sizes import Frame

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
}


class _State(ipywidgets.Widget):
    scene = traitlets.Dict().tag(sync=True)


class Canvas(Scripted):
    """The widget behind a `Grid`. Hover and zoom happen in the browser; only clicks and exports come back."""

    _esm = asset("canvas.js", "scripted.js")
    _css = asset("canvas.css")
    state: Any

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        super().__init__(state=_State(scene=encode(grid)))
        self.state.on_msg(self._answer)

    def show(self, grid: Grid) -> None:
        """Repaint with another grid, keeping the reader's zoom where the shapes are the same."""
        self.grid = grid
        self.state.scene = encode(grid)

    def _answer(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if message["type"] == "export":
            page = message["theme"]
            data = self.grid.svg(page).encode() if message["format"] == "svg" else self.grid.png(page)
            self.state.send(message, [data])
        elif self.grid.on_click and message["panel"] < len(self.grid.panels):
            self.grid.on_click(self.grid.panels[message["panel"]], message["row"], message["col"])


def encode(grid: Grid) -> dict[str, Any]:
    buffer = _Buffer()
    return {
        "title": grid.title,
        "caption": grid.caption,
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

    def add(self, array: NDArray[Any]) -> tuple[str, int, int]:
        """Append an array, and return its type, its first byte and its length."""
        self.data += bytes(-len(self.data) % 8)
        place = array.dtype.name, len(self.data), array.size
        self.data += array.tobytes()
        return place


def _panel(frame: Frame, buffer: _Buffer) -> dict[str, Any]:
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


def _field(field: Field, buffer: _Buffer) -> dict[str, Any]:
    low, high = (field.present.min(), field.present.max()) if field.present.size else (0, 0)
    fitting = (t for t in ("uint8", "uint16", "int32") if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
    dtype = "float32" if field.is_float else next(fitting, "float64")
    with np.errstate(over="ignore"):
        values = np.where(field.absent, 0, field.values).astype(dtype).ravel()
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
