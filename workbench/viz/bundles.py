"""The workbench's own MIME types, which its JupyterLab extension and its HTML export draw with no kernel.

Saved notebooks hold them, so each later release must go on reading this `VERSION`. Beside each stands a plain form
for other front ends.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from importlib.resources import files

import numpy as np

Bundle = dict[str, object]
"""An output's data, by MIME type."""

VERSION = 1
GRID = "application/vnd.matrix-unit-workbench.grid+json"
"""A packed scene: see scene.py. The extension adds the reader's zoom and pin as `look`."""
PANES = "application/vnd.matrix-unit-workbench.panes+json"
"""Packed `html`, `line` and `clickable`: see linked.py. `look` is the line that the reader pinned."""
VIEW = "application/vnd.matrix-unit-workbench.view+json"
"""What a widget showed. Each of its `parts` is a bundle, perhaps `faded`, or {"settings": [[name, value], ...]}.

Without `parts`, the rest of the output is the only part. `model_id` finds the widget again while its kernel lives.
"""
PLOTLY = "application/vnd.plotly.v1+json"
SVG = "image/svg+xml"


def pack(description: Mapping[str, object]) -> dict[str, object]:
    """A description as two lines of a notebook's file. Its "buffer", if it has one, is compressed already."""
    rest = dict(description)
    buffer = rest.pop("buffer", b"")
    assert isinstance(buffer, bytes)
    text = json.dumps(rest, separators=(",", ":"), default=lambda number: np.asarray(number).tolist())
    return {"version": VERSION, "json": _base64(zlib.compress(text.encode())), "buffer": _base64(buffer)}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def controls(settings: Iterable[tuple[str, str]], *parts: Bundle) -> Bundle:
    """The still of a row of controls, by name and setting, and of what stands under them."""
    return {VIEW: {"version": VERSION, "parts": [{"settings": [list(pair) for pair in settings]}, *parts]}}


def asset(*names: str) -> str:
    """Scripts or style sheets of the folder web/ as one text. The names must include all that the scripts import."""
    text = "\n".join((files(__package__) / "web" / name).read_text("utf-8") for name in names)
    return re.sub(r"^import .*\n", "", text, flags=re.MULTILINE)
