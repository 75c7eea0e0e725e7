"""Panes of code whose rows are linked by source line: the page and the widget under two views."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TypedDict

from workbench.viz import theme
from workbench.viz.bundles import PANES, Bundle, asset, pack
from workbench.viz.notes import LITERAL, aside
from workbench.viz.widgets.scripted import Scripted, script

MONO = f"font-family:{theme.MONO};font-size:12px;line-height:1.45"
"""For static tables. A page that is not trusted keeps inline styles, and drops style sheets."""


class _Choice(TypedDict, total=False):
    file: str
    line: int


class Panes(Scripted):
    """The `page` of one file at a time. Pointing at a row lights those that share its line, and a click pins them.

    `draw(file)` gives a file's page, and what front ends without a script show in its place. `start(file)` is the line
    to pin when the menu turns to it. `follow(line, file)` hears each move of the pin. Without it, a click needs
    no kernel.
    """

    _esm = script("PanesView", "linked.js")
    _css = asset("linked.css")

    def __init__(
        self,
        file: str,
        line: int,
        draw: Callable[[str], tuple[str, Bundle]],
        start: Callable[[str], int],
        follow: Callable[[int, str], object] | None = None,
    ) -> None:
        self._file, self._draw, self._start, self._follow = file, draw, start, follow
        self._html, fallback = draw(file)
        super().__init__(PANES, self._packed(line), fallback, self._choose)

    def _packed(self, line: int) -> dict[str, object]:
        return pack({"html": self._html, "line": line, "clickable": self._follow is not None})

    def _choose(self, choice: _Choice) -> None:
        if "file" in choice:
            self._file = choice["file"]
            self._html, self.state.fallback = self._draw(self._file)
        line = choice.get("line") or self._start(self._file)
        self.state.picture = self._packed(line)
        if self._follow:
            self._follow(line, self._file)


def row(html: str, lines: Sequence[int] = (), band: int | None = None, main: bool = False) -> str:
    """`lines` are the source lines that the row belongs to, its own first. `band` picks one of six tints.

    Of a pinned line's rows, the pane scrolls to the `main` one.
    """
    tint = ("" if band is None else f" wb-band{band % 6}") + " wb-main" * main
    at = "-".join([" wb-at", *map(str, lines)]) if lines else ""
    return f'<div class="wb-row{tint}{at}">{html}</div>'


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


def page(panes: Iterable[str], caption: str, invitation: str = "") -> str:
    """`invitation` says what a click does, and shows only while a kernel hears clicks."""
    inviting = f'<div class="wb-needs-kernel">{aside(invitation)}</div>' if invitation else ""
    return f'<div class="wb-panes">{"".join(panes)}</div>{inviting}{aside(caption)}'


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
