"""Lays a grid out as a still picture, for exports and for pages without a running kernel."""

import textwrap
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from workbench.viz import theme
from workbench.viz.grid.coloring import Legend
from workbench.viz.grid.drawing import Drawing, Style
from workbench.viz.grid.sizes import (
    CHAR_WIDTH,
    LINE_HEIGHT,
    PAGE_WIDTH,
    PANEL_GAP,
    TICK_FONT,
    TOP_MARGIN,
    Frame,
    label_font,
    tick_chars,
)
from workbench.viz.theme import INK, PAPER, SOFT_INK

if TYPE_CHECKING:
    from workbench.viz.grid.grid import Grid

PADDING, TITLE_HEIGHT, ROW_WIDTH = 12, 22, 1040
SANS_WIDTH, BOLD_WIDTH = 0.54, 0.64  # generous mean widths of a character, in ems


def draw(grid: "Grid", page: str, full: bool) -> Drawing:
    if page not in theme.PAGES:
        raise ValueError(f"The themes are {' and '.join(map(repr, theme.PAGES))}, not {page!r}.")
    return _Picture(grid, grid.full_frames() if full else grid.frames, page).drawing


class _Picture:
    def __init__(self, grid: "Grid", frames: list[Frame | None], page: str) -> None:
        self.drawing = Drawing(dict(zip(theme.ROLES, theme.PAGES[page], strict=True)))
        y: float = PADDING
        if grid.title:
            y = self._paragraph(grid.title, Style(14, INK, "start", mono=False, bold=True), y, PAGE_WIDTH) + 6
        for row in _rows(frames, grid.columns):
            for x, frame in row:
                self._panel(frame, PADDING + x, y)
            y += max((_extent(frame)[1] for _, frame in row), default=0) + 12
        for legend in grid.legends:
            y = self._legend(legend, y)
        blends = any(frame and min(frame.cell) < 1 for frame in frames)
        if caption := (grid.caption + "\nA pixel blends several cells." * blends).strip():
            y = self._paragraph(caption, Style(12, SOFT_INK, "start", mono=False), y + 2, max(self.drawing.width, 620))
        self.drawing.width += PADDING
        self.drawing.height = y + PADDING - 4

    def _reach(self, x: float) -> None:
        self.drawing.width = max(self.drawing.width, x)

    def _words(self, style: Style, x: float, y: float, text: str) -> float:
        self.drawing.text(style, x, y, text)
        self._reach(x := x + len(text) * style.size * _width(style))
        return x

    def _paragraph(self, text: str, style: Style, y: float, width: float) -> float:
        characters = int(width / (style.size * _width(style)))
        for line in (line for part in text.splitlines() for line in textwrap.wrap(part, characters)):
            self._words(style, PADDING, y + 0.7 * style.size, line)
            y += 1.4 * style.size
        return y

    def _legend(self, legend: Legend, y: float) -> float:
        start = x = self._words(Style(11, INK, "start", mono=False), PADDING, y + 8, legend.title) + 8
        for colors, text in legend.entries:
            swatch = 11 if len(colors) == 1 else 7
            if x + swatch * len(colors) + 7 * len(text) > PAGE_WIDTH:
                x, y = start, y + 18
            for color in colors:
                self.drawing.rect(color, x, y + 2.5, swatch, 11)
                x += swatch
            x = self._words(Style(TICK_FONT, SOFT_INK, "start"), x + 4, y + 8, text) + (10 if colors else 4)
        return y + 20

    def _panel(self, frame: Frame, x: float, y: float) -> None:
        panel, (width, height) = frame.panel, frame.size
        left, top = round(x + frame.left), round(y + TITLE_HEIGHT + TOP_MARGIN)
        self._words(Style(12.5, INK, "start", mono=False, bold=True), left, y + 9, panel.title)
        self._reach(left + width)
        self.drawing.blocks.append((frame.pixels.reshape(panel.shape[0], -1, 4), left, top, width, height))
        self._axes(frame, left, top)
        self._rules(frame, left, top)
        if font := label_font(panel, frame.cell):
            self._labels(frame, left, top, font)

    def _axes(self, frame: Frame, left: float, top: float) -> None:
        panel, (cell_width, cell_height) = frame.panel, frame.cell
        rows, cols = panel.shape
        name = Style(11, SOFT_INK, mono=False)
        self.drawing.text(name, left + frame.size[0] / 2, top - 23, panel.cols)
        self.drawing.text(name._replace(upright=False), left - frame.left + 6, top + frame.depth / 2, panel.rows)
        tick_width = tick_chars(panel.col_names, cols) * TICK_FONT * CHAR_WIDTH + 9
        for col in range(0, cols, _step(cell_width, tick_width)):
            text = panel.col_names[col] if panel.col_names else str(col)
            self.drawing.text(Style(TICK_FONT, SOFT_INK), left + (col + 0.5) * cell_width, top - 8, text)
        for row in range(0, rows, _step(cell_height, TICK_FONT + 4)):
            text = panel.row_names[row] if panel.row_names else str(row)
            self.drawing.text(Style(TICK_FONT, SOFT_INK, "end"), left - 5, top + (row + 0.5) * cell_height, text)

    def _rules(self, frame: Frame, left: float, top: float) -> None:
        panel, (cell_width, cell_height), (width, height) = frame.panel, frame.cell, frame.size
        rows, cols = panel.shape
        for layer, (color, every) in enumerate([(PAPER, (1, 1)), (INK, panel.blocks or (0, 0))]):
            if every[0] * cell_height >= 8:
                for row in range(every[0], rows, every[0]):
                    self.drawing.rect(color, left, top + row * cell_height - 0.5, width, 1, layer)
            if every[1] * cell_width >= 8:
                for col in range(every[1], cols, every[1]):
                    self.drawing.rect(color, left + col * cell_width - 0.5, top, 1, height, layer)
        if panel.marked is not None:  # outline each marked area
            padded, outline = np.pad(panel.marked, 1), partial(self.drawing.rect, theme.MARK, layer=2)
            for row, col in np.argwhere(np.diff(padded[:, 1:-1], axis=0)).tolist():
                outline(left + col * cell_width - 1, top + row * cell_height - 1, cell_width + 2, 2)
            for row, col in np.argwhere(np.diff(padded[1:-1], axis=1)).tolist():
                outline(left + col * cell_width - 1, top + row * cell_height, 2, cell_height)

    def _labels(self, frame: Frame, left: float, top: float, font: float) -> None:
        fills = frame.pixels[:, :, 0]
        inks = np.where(fills[..., 3] < 255, 2, theme.is_dark(fills))
        styles = [Style(font, color) for color in ("#16191d", "#ffffff", SOFT_INK)]
        for (row, col), ink in np.ndenumerate(inks):
            lines = frame.panel.label_at(row, col)
            x, y = left + (col + 0.5) * frame.cell[0], top + (row + 0.5) * frame.cell[1]
            for i, line in enumerate(lines):
                self.drawing.text(styles[ink], x, y + (i - (len(lines) - 1) / 2) * font * LINE_HEIGHT, line)


def _width(style: Style) -> float:
    return CHAR_WIDTH if style.mono else BOLD_WIDTH if style.bold else SANS_WIDTH


def _step(cell: float, needed: float) -> int:
    """The power of two of cells between ticks that leaves each its room."""
    return 1 << max(0, int(np.ceil(np.log2(needed / cell))))


def _extent(frame: Frame) -> tuple[float, float]:
    title = len(frame.panel.title) * 12.5 * BOLD_WIDTH
    return frame.left + max(frame.size[0], title), TITLE_HEIGHT + TOP_MARGIN + frame.depth


def _rows(frames: list[Frame | None], columns: int | None) -> list[list[tuple[float, Frame]]]:
    """The panels of each row of the page, each with the position of its left edge."""
    if columns:
        by_column = [[frame for frame in frames[i::columns] if frame] for i in range(columns)]
        margins = [max((frame.left for frame in column), default=0) for column in by_column]
        widths = [max((_extent(frame)[0] - frame.left for frame in column), default=0) for column in by_column]
        starts = [0, *accumulate(margin + width + PANEL_GAP for margin, width in zip(margins, widths, strict=True))]
        return [
            [(starts[i] + margins[i] - f.left, f) for i, f in enumerate(frames[first : first + columns]) if f]
            for first in range(0, len(frames), columns)
        ]
    rows: list[list[tuple[float, Frame]]] = [[]]
    x = 0.0
    for frame in frames:
        if rows[-1] and (frame is None or x + _extent(frame)[0] > ROW_WIDTH):
            rows.append([])
            x = 0
        if frame:
            rows[-1].append((x, frame))
            x += _extent(frame)[0] + PANEL_GAP
    return rows
