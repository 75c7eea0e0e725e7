"""A widget that a script of ours draws, and whose state travels in a plain widget beside it.

If the page is too busy to load an anywidget's script within two seconds, as it can be during Run All, that anywidget is
drawn but ignores the kernel from then on. A plain widget has no such deadline.
"""

from collections.abc import Callable
from typing import TypeVar

import anywidget
import ipywidgets
import traitlets

from workbench.viz.bundles import Bundle, asset

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
Message = TypeVar("Message")


def script(view: str, *names: str) -> str:
    """The `_esm` of a widget that the class `view` of these scripts draws."""
    return f"{asset('packed.js', *names)}\nconst View = {view};\n{asset('scripted.js')}"


def view_of(widget: ipywidgets.Widget) -> Bundle:
    """The entry of an output that makes a notebook show a widget in place of the static picture beside it."""
    return {WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


class _State(ipywidgets.Widget):
    """Together these are the widget's still, which the JupyterLab extension saves with the notebook."""

    mime = traitlets.Unicode().tag(sync=True)
    picture = traitlets.Dict().tag(sync=True)
    fallback = traitlets.Dict().tag(sync=True)


class Scripted(anywidget.AnyWidget):
    """Draws `state.picture`, which is of the type `mime`. `hear` gets what the script sends."""

    state = traitlets.Instance(_State).tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(
        self, mime: str, picture: dict[str, object], fallback: Bundle, hear: Callable[[Message], None]
    ) -> None:
        super().__init__(state=_State(mime=mime, picture=picture, fallback=fallback))
        self.state.on_msg(lambda _, message, buffers: hear(message))

    def still(self) -> Bundle:
        return {**self.state.fallback, self.state.mime: self.state.picture}

    def bundle(self) -> Bundle:
        """The output that shows this widget."""
        return self.still() | view_of(self)

    def close(self) -> None:
        self.state.close()
        super().close()
