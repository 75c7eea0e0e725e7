"""What a grid shows: panels of cells, and the named quantities that each cell carries."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from string import Formatter
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.viz import theme

Numbers = NDArray[np.integer | np.floating]

MAX_CELLS = 1 << 20
SCALES = ("categories", "lanes", *theme.RAMPS)


def check_size(rows: int, cols: int) -> None:
    """Refuse a panel that is empty or too large, before anyone computes its cells."""
    if not 0 < rows * cols <= MAX_CELLS:
        raise ValueError(f"A picture holds 1 to {MAX_CELLS:,} cells, and {rows:,} x {cols:,} is {rows * cols:,}.")


class Field:
    """One quantity of every cell, and how to print and colour it.

    `values` has the shape (rows, cols), or (rows, cols, n) where a cell has up to n values, such as several owners.
    It may hold numbers or text. Masked entries (`np.ma`) are absent.

    `scale` is "sequential" (the default for numbers), "heat", "diverging", "categories" (eight colours in turn, or
    `colors`) or "lanes" (thirty-two, for lanes and banks). `limits` fixes the ends of a ramp. With `names`, value i
    prints as `names[i]`; with `hex`, in hexadecimal. A `passive` field lights its cells when another panel's cell is
    pointed at, but lights nothing when its own are.
    """

    def __init__(
        self,
        values: ArrayLike,
        scale: str | None = None,
        *,
        names: Sequence[str] | None = None,
        colors: Sequence[str] | None = None,
        limits: tuple[float, float] | None = None,
        hex: bool = False,
        passive: bool = False,
    ) -> None:
        array, absent = np.asarray(np.ma.getdata(values)), np.ma.getmaskarray(values)  # type: ignore[arg-type]
        self.is_text = array.dtype.kind in "USO"
        if self.is_text:
            distinct, codes = np.unique(array[~absent].astype(str), return_inverse=True)
            names, array = distinct.tolist(), np.zeros(array.shape, np.int64)
            array[~absent] = codes
        elif array.dtype.kind == "b":
            names, array = names or ("no", "yes"), array.astype(np.int64)
        elif array.dtype.kind == "c":
            raise ValueError("A field holds real numbers or text. Give the two parts of complex numbers a field each.")
        elif array.dtype.kind not in "iu":
            array = array.astype(np.float64)
        if array.ndim > 3:
            raise ValueError(f"A field has at most three axes (rows, columns, values of a cell), not {array.ndim}.")
        shape = (*np.atleast_2d(array).shape, 1)[:3]
        self.values: Numbers = array.reshape(shape)
        self.absent: NDArray[np.bool_] = absent.reshape(shape)
        self.scale = scale or ("categories" if names is not None or colors else "sequential")
        if self.scale not in SCALES:
            raise ValueError(f"There is no colour scale {scale!r}; choose from {', '.join(SCALES)}.")
        self.names = None if names is None else list(names)
        if names is not None and not ((self.present >= 0) & (self.present < len(names))).all():
            raise ValueError(f"With {len(names)} names, a field's values are 0 to {len(names) - 1}.")
        self.colors, self.limits, self.hex, self.passive = colors, limits, hex, passive

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @cached_property
    def present(self) -> Numbers:
        """The values that are not absent, flattened."""
        return self.values[~self.absent]

    def renumbered(self, names: list[str]) -> "Field":
        """The same texts, as places in a sorted list that has them all."""
        places = np.searchsorted(names, self.names or [""])
        values = np.ma.array(places[self.values.astype(np.intp)], mask=self.absent)
        return Field(values, self.scale, names=names, colors=self.colors, passive=self.passive)

    def text(self, value: float) -> str:
        """How one value prints."""
        if self.names is not None:
            return self.names[int(value)]
        if self.is_float:
            return f"{value:.4g}"
        return f"{int(value):#x}" if self.hex else str(int(value))

    def cell_text(self, row: int, col: int) -> str | None:
        """A cell's distinct values for its label, the third and later as an ellipsis. None if it has no value."""
        at = row % self.values.shape[0], col % self.values.shape[1]  # an axis of length 1 broadcasts
        pairs = zip(self.values[at].tolist(), self.absent[at].tolist(), strict=True)
        texts = list(dict.fromkeys(self.text(value) for value, absent in pairs if not absent))
        return ",".join(texts if len(texts) < 3 else [texts[0], "…"]) if texts else None

    @cached_property
    def width(self) -> int:
        """The most characters that `cell_text` can give."""
        if not self.present.size:
            return 0
        if self.names is not None:
            one = max(map(len, self.names))
        elif self.is_float:
            one = max(len(self.text(value)) for value in self.present[:: self.present.size // 512 + 1])
        else:
            one = max(len(self.text(self.present.min())), len(self.text(self.present.max())))
        if self.values.shape[2] == 1:
            return one
        ordered = np.sort(np.where(self.absent, self.values[..., :1], self.values), axis=2)
        distinct = 1 + (ordered[..., 1:] != ordered[..., :-1]).sum(axis=2)
        return 2 * one + 1 if (distinct == 2).any() else one + 2 * bool((distinct > 2).any())


Fields = dict[str, Field | np.ndarray]


def scattered(
    shape: int | tuple[int, ...], at: np.ndarray | tuple[np.ndarray, ...], values: ArrayLike
) -> np.ma.MaskedArray:
    """Integer `values` in the cells `at` of an array whose other cells are absent."""
    cells = np.ma.masked_all(shape, np.int64)
    cells[at] = values
    return cells


class PanelOptions(TypedDict, total=False):
    """The keywords of `Panel`, for a function that passes them on."""

    color: str
    label: str
    rows: str
    cols: str
    row_names: Sequence[object]
    col_names: Sequence[object]
    blocks: tuple[int, int] | None
    faded: ArrayLike
    marked: ArrayLike
    cell: tuple[float, float] | None


class Panel:
    """A rectangle of cells.

    `fields` names the quantities of a cell, as arrays or `Field`s that broadcast to one shape; hovering lists them,
    except those whose names start with an underscore. `color` names the field that fills the cells (the first by
    default). `label` is a template such as "T{thread}\\nV{value}" (the colour's field by default), which appears once
    cells are large enough to read.

    `rows` and `cols` name the axes; `row_names` and `col_names` replace their numbers. `blocks=(r, c)` rules a line
    every r rows and c columns. Cells where `faded` is true recede, and those where `marked` is true get a red outline.
    `cell=(width, height)` asks for a size in pixels.
    """

    def __init__(
        self,
        title: str,
        fields: Mapping[str, Field | ArrayLike],
        *,
        color: str | None = None,
        label: str | None = None,
        rows: str = "row",
        cols: str = "column",
        row_names: Sequence[object] | None = None,
        col_names: Sequence[object] | None = None,
        blocks: tuple[int, int] | None = None,
        faded: ArrayLike | None = None,
        marked: ArrayLike | None = None,
        cell: tuple[float, float] | None = None,
    ) -> None:
        if not fields:
            raise ValueError(f"Panel {title!r} has no fields.")
        self.title, self.rows, self.cols, self.blocks, self.cell = title, rows, cols, blocks, cell
        self.fields = {name: f if isinstance(f, Field) else Field(f) for name, f in fields.items()}
        height, width = np.broadcast_shapes(*(f.values.shape[:2] for f in self.fields.values()))
        check_size(height, width)
        self.shape = height, width
        self.color = color or next(iter(fields))
        template = f"{{{self.color}}}" if label is None else label
        if any(spec or conversion for _, _, spec, conversion in Formatter().parse(template)):
            raise ValueError(f"A label takes plain field names, not formats as in {template!r}. Give a field of text.")
        self.label = [
            [(text, name) for text, name, _, _ in Formatter().parse(line)] for line in template.splitlines() if line
        ]
        for name in [self.color, *(name for line in self.label for _, name in line if name is not None)]:
            if name not in self.fields:
                raise ValueError(f"Panel {title!r} has no field {name!r}, only {', '.join(self.fields)}.")
        self.row_names = self._names(row_names, height, "row")
        self.col_names = self._names(col_names, width, "column")
        self.faded, self.marked = (
            None if mask is None else np.broadcast_to(np.asarray(mask, bool), self.shape) for mask in (faded, marked)
        )

    def _names(self, names: Sequence[object] | None, count: int, axis: str) -> list[str] | None:
        if names is not None and len(names) != count:
            raise ValueError(f"Panel {self.title!r} has {count} {axis}s but {len(names)} {axis} names.")
        return None if names is None else [str(name) for name in names]

    def __getitem__(self, name: str) -> np.ma.MaskedArray:
        """A field's values: (rows, cols), or (rows, cols, n) if cells have several."""
        field = self.fields[name]
        shape = (*self.shape, field.values.shape[2])
        values = np.ma.array(np.broadcast_to(field.values, shape), mask=np.broadcast_to(field.absent, shape))
        return values[..., 0] if shape[2] == 1 else values

    @property
    def label_size(self) -> tuple[int, int]:
        """The characters in the longest line of any label, and the number of lines."""
        widths = [sum(len(text) + (self.fields[n].width if n else 0) for text, n in line) for line in self.label]
        return max(widths, default=0), len(widths)

    def label_at(self, row: int, col: int) -> list[str]:
        """The lines of a cell's label, less those that need an absent value."""
        lines = []
        for line in self.label:
            values = [self.fields[name].cell_text(row, col) if name else "" for _, name in line]
            if None not in values:
                lines.append("".join(f"{text}{value}" for (text, _), value in zip(line, values, strict=True)))
        return lines


def numbered_alike(panels: Sequence[Panel | None], names: Iterable[str]) -> list[Panel | None]:
    """Copies in which a text has one number throughout each field named, for colours and links go by number."""
    copies = [copy.copy(panel) for panel in panels]
    for name in names:
        holders = [panel for panel in copies if panel and name in panel.fields and panel.fields[name].is_text]
        if len(holders) > 1:
            texts = sorted({text for panel in holders for text in panel.fields[name].names or ()})
            for panel in holders:
                panel.fields = panel.fields | {name: panel.fields[name].renumbered(texts)}
    return copies
