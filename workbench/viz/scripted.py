"""A widget that a script of ours draws, and whose state travels in a plain widget beside it.

If the page is too busy to load an anywidget's script within two seconds, as it can be during Run All, that anywidget is
drawn but ignores the kernel from then on. A plain widget has no such deadline.
"""

from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def asset(*names: str) -> str:
    """The text of scripts or style sheets of this package."""
    return "\n".join((files(__package__) / name).read_text("utf-8") for name in names)


def view_of(widget: ipywidgets.Widget) -> dict[str, Any]:
    """The entry of an output that makes a notebook show a widget in place of the static picture beside it."""
    return {WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


class Scripted(anywidget.AnyWidget):
    """A subclass's `_esm` is a script that defines `render({model, el, on})`, then scripted.js."""

    state = traitlets.Instance(ipywidgets.Widget, allow_none=True).tag(sync=True, **ipywidgets.widget_serialization)

    def close(self) -> None:
        if self.state:
            self.state.close()
        super().close()
