"""A grid as text, coloured by ANSI escapes."""

import textwrap

from workbench.viz import theme
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.sizes import Frame


def as_text(grid: Grid, *, color: bool = False, width: int = 120, height: int = 64) -> str:
    """The panels one under another. Each shows what fits in `width` characters and `height` rows, and says so."""
    parts = [grid.title, *(_panel(frame, color, width, height) for frame in grid.frames if frame)]
    caption = "\n".join(textwrap.fill(line, width) for line in grid.caption.splitlines())
    return "\n\n".join(filter(None, [*parts, caption]))


def _panel(frame: Frame, color: bool, width: int, height: int) -> str:
    panel = frame.panel
    rows, cols = panel.shape
    row_names = (panel.row_names or [str(row) for row in range(rows)])[:height]
    col_names = (panel.col_names or [str(col) for col in range(cols)])[:width]
    cells = [[_cell(frame, row, col) for col in range(len(col_names))] for row in range(len(row_names))]
    margin = max(map(len, row_names))
    size = 1 + max(len(text) for line in [col_names, *cells] for text in line)
    shown = min(len(col_names), max(1, (width - margin - 1) // size))
    axes = ", ".join(f"{name} {way}" for name, way in ((panel.rows, "down"), (panel.cols, "across")) if name)
    lines = [f"{panel.title}  ({axes})" if axes else panel.title]
    lines.append(" " * (margin + 1) + "".join(name.rjust(size) for name in col_names[:shown]))
    for row, (name, texts) in enumerate(zip(row_names, cells, strict=True)):
        padded = [text.rjust(size) for text in texts[:shown]]
        painted = [_paint(frame, row, col, text) for col, text in enumerate(padded)] if color else padded
        lines.append(f"{name:>{margin}} {''.join(painted)}")
    if (len(cells), shown) != panel.shape:
        lines.append(f"(the first {len(cells)} x {shown} of {rows} x {cols} cells)")
    return "\n".join(lines)


def _cell(frame: Frame, row: int, col: int) -> str:
    marked = frame.panel.marked is not None and frame.panel.marked[row, col]
    return ("!" if marked else "") + ("".join(frame.panel.label_at(row, col)) or ".")


def _paint(frame: Frame, row: int, col: int, text: str) -> str:
    red, green, blue, alpha = fill = frame.pixels[row, col, 0]
    if alpha < 255:
        return f"\x1b[2m{text}\x1b[0m"
    ink = "255;255;255" if theme.is_dark(fill) else "0;0;0"
    return f"\x1b[48;2;{red};{green};{blue};38;2;{ink}m{text}\x1b[0m"
