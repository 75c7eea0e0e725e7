"""Panes of code whose rows are linked by source line: the page and the widget under two views."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import ipywidgets
import traitlets

from workbench.viz import theme
from workbench.viz.notes import LITERAL, aside
from workbench.viz.scripted import Scripted, asset, view_of

MONO = f"font-family:{theme.MONO};font-size:12px;line-height:1.45"
"""For static tables. A page that is not trusted keeps inline styles, and drops style sheets."""


class Panes(ipywidgets.Widget):
    """A `page`. Pointing at a row lights those that share its line; a click sets `line`, and the menu `file`."""

    html = traitlets.Unicode().tag(sync=True)
    file = traitlets.Unicode().tag(sync=True)
    line = traitlets.Int().tag(sync=True)

    def view(self) -> dict[str, Any]:
        """The entry of an output that shows the panes."""
        return view_of(_Linked(state=self))


class _Linked(Scripted):
    _esm = asset("linked.js", "scripted.js")
    _css = asset("linked.css")


def row(html: str, lines: Sequence[int] = (), band: int | None = None) -> str:
    """`lines` are the source lines that the row belongs to, its own first. `band` picks one of six tints."""
    tint = "" if band is None else f" wb-band{band % 6}"
    return f'<div class="wb-row{tint}" data-lines="{" ".join(map(str, lines))}">{html}</div>'


def numbered(number: int, html: str) -> str:
    return f'<span class="wb-number">{number}</span>{html}'


def pane(heading: str, rows: Iterable[str], is_source: bool = False, sticky: str = "") -> str:
    """`sticky` is a row that stays at the top."""
    return (
        f'<div class="wb-pane{" wb-source-pane" * is_source}"><div class="wb-heading">{heading}</div>'
        f'<div class="wb-scroll highlight"><div>{sticky}{"".join(rows)}</div></div></div>'
    )


def file_menu(names: Sequence[str], chosen: str) -> str:
    if len(names) < 2:
        return escape(chosen)
    options = (f'<option value="{escape(name)}"{" selected" * (name == chosen)}>{escape(name)}' for name in names)
    return f'<select aria-label="Source file">{"".join(options)}</select>'


def page(panes: Iterable[str], caption: str) -> str:
    return f'<div class="wb-panes">{"".join(panes)}</div>{aside(caption)}'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: int = 0) -> str:
    """The static form of a view. Cells are HTML, and the first `right` columns are set to the right."""

    def cells(contents: Sequence[str], style: str) -> str:
        style = f"vertical-align:top;padding:0 8px;white-space:pre-wrap;{style}"
        return "".join(
            f'<td style="text-align:{"right" if i < right else "left"};{style}">{html}</td>'
            for i, html in enumerate(contents)
        )

    head = cells([escape(heading) for heading in headings], f"font-family:{theme.SANS};font-weight:600")
    body = "".join(f'<tr style="background:none">{cells(contents, "")}</tr>' for contents in rows)
    return (
        f'<div class="highlight {LITERAL}" style="background-color:{theme.WASH};border-radius:6px;padding:6px 4px;'
        f'overflow:auto"><table style="{MONO};margin:0"><tr style="background:none">{head}</tr>{body}</table></div>'
    )


def chosen_file(names: Sequence[str], wanted: str | None) -> str:
    if wanted is not None and wanted not in names:
        raise ValueError(f"No instruction comes from {wanted!r}. They come from: {', '.join(names)}.")
    return wanted or names[0]
