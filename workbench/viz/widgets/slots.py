"""The places in a live view where results appear. A place keeps its widget from one result to the next."""

import json
import zlib
from collections.abc import Sequence
from functools import cache

import ipywidgets
from IPython.core.formatters import DisplayFormatter
from plotly.basedatatypes import BaseFigure

from workbench.viz.bundles import PLOTLY, Bundle
from workbench.viz.grid.canvas import Canvas
from workbench.viz.grid.grid import Grid
from workbench.viz.notes import Html
from workbench.viz.widgets.scripted import view_of


def static(part: object) -> Bundle:
    """How a result shows without widgets, by MIME type."""
    if isinstance(part, Grid):
        return part.static()
    if isinstance(part, BaseFigure):
        chart = part.to_json()
        # By `key`, the JupyterLab extension finds the image that plotly made of this chart, and saves it too.
        data = json.loads(chart) | {"key": f"{zlib.crc32(chart.encode()):08x}"}
        return {PLOTLY: data, "text/plain": part.layout.title.text or "A chart"}
    return _formatter().format(part)[0]


@cache
def _formatter() -> DisplayFormatter:
    formatter = DisplayFormatter()
    formatter.ipython_display_formatter.enabled = False
    return formatter


class Slot(ipywidgets.VBox):
    children: tuple[ipywidgets.Widget, ...]

    def show(self, parts: list[object]) -> None:
        self._parts, spare = parts, list(self.children)
        self.children = tuple(self._widget(part, spare) for part in parts)
        for widget in spare:
            widget.close()

    def bundle(self) -> Bundle:
        """The output that shows this slot. Where widgets do not show, it has the first part as it is now."""
        first = self.children[0] if self.children else None
        still = first.still() if isinstance(first, Canvas) else static(self._parts[0]) if first else {"text/plain": ""}
        return still | view_of(self)

    @staticmethod
    def _widget(part: object, spare: list[ipywidgets.Widget]) -> ipywidgets.Widget:
        kind = Canvas if isinstance(part, Grid) else ipywidgets.HTML if isinstance(part, Html) else ipywidgets.Output
        widget = next((widget for widget in spare if isinstance(widget, kind)), None)
        if widget:
            spare.remove(widget)
        if isinstance(part, Grid):
            if not widget:
                return Canvas(part)
            widget.show(part)
        elif isinstance(part, Html):
            widget = widget or ipywidgets.HTML()
            widget.value = part.html
        else:
            widget = widget or ipywidgets.Output()
            # A chart is drawn anew each time. Holding its height keeps the page still meanwhile.
            widget.layout.min_height = f"{(isinstance(part, BaseFigure) and part.layout.height) or 0}px"
            widget.outputs = [{"output_type": "display_data", "data": static(part), "metadata": {}}]
        return widget


def fill(slots: list[Slot], parts: list[object], shown: Sequence[object] = ()) -> None:
    """A part to each slot; the last slot takes any that are left. One that has its part of `shown` stays as it is."""
    repainted: list[ipywidgets.Widget] = []
    for i, slot in enumerate(slots):
        own = slice(i, None if slot is slots[-1] else i + 1)
        if not shown or list(map(id, parts[own])) != list(map(id, shown[own])):
            repainted += slot.children
            slot.show(parts[own])
    for widget in repainted:  # Last, while the browser paints.
        if isinstance(widget, Canvas) and widget.comm:
            widget.send_fallback()
