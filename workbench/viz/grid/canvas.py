"""The widget behind a grid that a control repaints, or whose clicks Python hears."""

from typing import TYPE_CHECKING

from workbench.viz.bundles import GRID, asset
from workbench.viz.widgets.scripted import Scripted, script

if TYPE_CHECKING:
    from workbench.viz.grid.grid import Grid


class Canvas(Scripted):
    _esm = script("GridView", "fields.js", "canvas.js")
    _css = asset("canvas.css")

    def __init__(self, grid: "Grid") -> None:
        self.grid = grid
        super().__init__(GRID, grid.packed(), grid.fallback(), self._click)

    def show(self, grid: "Grid") -> None:
        """Repaint with another grid, keeping the reader's zoom where the shapes are the same."""
        self.grid = grid
        self.state.picture = grid.packed()

    def send_fallback(self) -> None:
        """Follows `show`. It takes longer, and only a save or an export needs it."""
        self.state.fallback = self.grid.fallback()

    def _click(self, cell: dict[str, int]) -> None:
        if self.grid.on_click and cell["panel"] < len(self.grid.panels):
            self.grid.on_click(self.grid.panels[cell["panel"]], cell["row"], cell["col"])
