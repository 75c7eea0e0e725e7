"""How large a grid's cells, labels and margins are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.viz.grid.panel import Panel

# Sizes in pixels. A grid fits the output area of a laptop's JupyterLab; the canvas shrinks it further where it must.
PAGE_WIDTH, PANEL_HEIGHT, PANEL_GAP = 900, 540, 22
FONT, SMALLEST_FONT, TICK_FONT = 11.0, 7.5, 10.0
CHAR_WIDTH, LINE_HEIGHT = 0.6, 1.1  # of the monospaced font, in ems
TOP_MARGIN = 30
UNLABELLED_CELL, UNLABELLED_HEIGHT = 16, 390


@dataclass(frozen=True)
class Frame:
    """A panel with its colours and its size: all that the canvas, the exports and the terminal draw from."""

    panel: Panel
    pixels: NDArray[np.uint8]
    cell: tuple[float, float]

    @property
    def left(self) -> float:
        return _left_margin(self.panel)

    @property
    def size(self) -> tuple[float, float]:
        return self.cell[0] * self.panel.shape[1], self.cell[1] * self.panel.shape[0]

    @property
    def depth(self) -> float:
        """How far the panel reaches down: to its last row, or to the end of the name that stands beside its rows."""
        return max(self.size[1], len(self.panel.rows) * FONT * CHAR_WIDTH)


def label_font(panel: Panel, cell: tuple[float, float]) -> float:
    """The size of labels that fit a cell, or 0 if they would be too small to read."""
    chars, lines = panel.label_size
    if not chars:
        return 0
    size = min(FONT, (cell[0] - 3) / (chars * CHAR_WIDTH), (cell[1] - 2) / (lines * LINE_HEIGHT))
    return size if size >= SMALLEST_FONT else 0


def tick_chars(names: list[str] | None, count: int) -> int:
    return max(map(len, names)) if names else len(str(count - 1))


def _left_margin(panel: Panel) -> float:
    return (16 if panel.rows else 0) + tick_chars(panel.row_names, panel.shape[0]) * TICK_FONT * CHAR_WIDTH + 6


def own_cell(panel: Panel) -> tuple[float, float]:
    return _cell([panel], *panel.shape, PAGE_WIDTH - PANEL_GAP - _left_margin(panel))


def table_cell(slots: Sequence[Panel | None], columns: int) -> tuple[float, float]:
    """One size of cell for all the panels of a table."""
    panels = [panel for panel in slots if panel]
    by_column = [[panel for panel in slots[i::columns] if panel] for i in range(columns)]
    cols = sum(max((panel.shape[1] for panel in column), default=0) for column in by_column)
    margins = sum(max(map(_left_margin, column), default=0) + PANEL_GAP for column in by_column)
    return _cell(panels, max(panel.shape[0] for panel in panels), cols, PAGE_WIDTH - margins)


def natural_cell(panels: Sequence[Panel]) -> tuple[float, float]:
    chars, lines = np.max([panel.label_size for panel in panels], axis=0).tolist()
    height = max(24, int(lines * FONT * LINE_HEIGHT + 5))
    return max(height, int(chars * FONT * CHAR_WIDTH + 8)), height


def _cell(panels: Sequence[Panel], rows: int, cols: int, room: float) -> tuple[float, float]:
    """Cells that fit their labels if the page has room for that, and small square ones if not."""
    if asked := next((panel.cell for panel in panels if panel.cell), None):
        return min(asked[0], room / cols), asked[1]
    width, height = natural_cell(panels)
    width = min(width, room / cols)
    least = max(panel.label_size[1] for panel in panels) * FONT * LINE_HEIGHT + 2
    labelled = _whole(width), _whole(min(height, PANEL_HEIGHT / rows, max(1.2 * width, least)))
    fonts = [label_font(panel, labelled) for panel in panels if panel.label]
    if fonts and all(fonts):
        return labelled
    side = _whole(min(UNLABELLED_CELL, room / cols, UNLABELLED_HEIGHT / rows))
    # A long thin panel keeps enough of its short side to be seen.
    return max(side, min(UNLABELLED_CELL, 64 / cols)), max(side, min(UNLABELLED_CELL, 64 / rows))


def _whole(size: float) -> float:
    """Whole pixels keep cells the same size, where there are enough of them to round."""
    return int(size) if size >= 3 else size
