"""The grid view: panels of cells that light up together under the pointer."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from workbench import files
from workbench.viz.bundles import GRID, SVG, Bundle, pack
from workbench.viz.grid.coloring import Coloring, Legend
from workbench.viz.grid.panel import Panel, numbered_alike
from workbench.viz.grid.picture import draw
from workbench.viz.grid.scene import encode
from workbench.viz.grid.sizes import Frame, natural_cell, own_cell, table_cell


class Grid:
    """Panels side by side, on a canvas in a notebook and as a static picture everywhere else.

    Hovering over a cell frames every cell, in any panel, that has the same value in a `link` field. Cells with the
    same value in a `related` field stay lit while the rest recede. Panels flow like words, and None ends a line; with
    `columns` they stand in a table, with cells of one size and None for a gap.
    `on_click(panel, row, col)` hears clicks.
    """

    def __init__(
        self,
        *panels: Panel | None,
        link: str | Sequence[str] = (),
        related: str | Sequence[str] = (),
        columns: int | None = None,
        title: str = "",
        caption: str = "",
        on_click: Callable[[Panel, int, int], object] | None = None,
    ) -> None:
        self.panels = [panel for panel in panels if panel is not None]
        if not self.panels:
            raise ValueError("A grid needs at least one panel.")
        self.link, self.related = ([names] if isinstance(names, str) else list(names) for names in (link, related))
        for name in self.link + self.related:
            if not any(name in panel.fields for panel in self.panels):
                raise ValueError(f"No panel has a field {name!r} to link by.")
        self._drawn = numbered_alike(panels, {*self.link, *self.related, *(panel.color for panel in self.panels)})
        self.columns, self.title, self.caption, self.on_click = columns, title, caption, on_click

    @cached_property
    def _colorings(self) -> dict[str, Coloring]:
        panels = [panel for panel in self._drawn if panel]
        names = dict.fromkeys(panel.color for panel in panels)
        return {name: Coloring(name, [p.fields[name] for p in panels if p.color == name]) for name in names}

    @cached_property
    def legends(self) -> list[Legend]:
        return [legend for coloring in self._colorings.values() if (legend := coloring.legend()).entries]

    @cached_property
    def frames(self) -> list[Frame | None]:
        """The panels at the size of a notebook's page."""
        shared = table_cell(self._drawn, self.columns) if self.columns else None
        return self._frames(lambda panel: shared or own_cell(panel))

    def full_frames(self) -> list[Frame | None]:
        """The panels at the size that shows every label, however large that is."""
        return self._frames(lambda panel: natural_cell(self.panels if self.columns else [panel]))

    def _frames(self, cell: Callable[[Panel], tuple[float, float]]) -> list[Frame | None]:
        return [Frame(p, self._colorings[p.color].pixels(p), cell(p)) if p else None for p in self._drawn]

    def svg(self, theme: str = "light", *, full: bool = False) -> str:
        """The picture as an SVG document, on a "light" or a "dark" page. `full` makes room for every label."""
        return draw(self, theme, full).svg()

    def png(self, theme: str = "light", *, full: bool = False, scale: float = 2) -> bytes:
        """The picture as a PNG file, with `scale` pixels for each of the screen's."""
        return draw(self, theme, full).png(scale)

    def save(self, path: str | os.PathLike[str], theme: str = "light", *, full: bool = False) -> None:
        """Write the picture to a file whose name ends in .svg or .png."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".png"):
            raise ValueError(f"A picture is saved as .svg or .png, and {os.fspath(path)!r} is neither.")
        files.replace(path, self.svg(theme, full=full).encode() if suffix == ".svg" else self.png(theme, full=full))

    def __repr__(self) -> str:
        panels = ", ".join(f"{panel.title} [{panel.shape[0]} x {panel.shape[1]}]".strip() for panel in self.panels)
        return f"{self.title}: {panels}" if self.title else panels

    def packed(self) -> dict[str, object]:
        """What the browser's canvas draws from."""
        return pack(encode(self))

    def fallback(self) -> Bundle:
        """What a front end without the workbench's extension shows."""
        return {"text/plain": repr(self), SVG: self.svg()}

    def static(self) -> Bundle:
        """What a page without a kernel shows."""
        return self.fallback() | {GRID: self.packed()}

    def _repr_mimebundle_(self, **_: object) -> Bundle:
        if self.on_click is None:
            return self.static()
        from workbench.viz.grid.canvas import Canvas  # Only a click needs a kernel, and so a widget.

        return Canvas(self).bundle()
