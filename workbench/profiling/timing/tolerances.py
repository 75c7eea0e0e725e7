"""How large the terms were that each element of a result was summed from, judged from the result alone.

Another order of summation moves an element by a share of its terms' size, even where they cancel to nearly nothing.
That size is taken to be a scale of the element's row times a scale of its column, as it is in a matrix product. The
scales are quantiles, so that a few huge elements change nothing.

The arrays here are float64, of NumPy, CuPy or torch. Only what the three spell alike is used.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from workbench.runtime.arrays import kind_of

PIECE = 1 << 22  # elements that are held in 64 bits at a time
_SAMPLE, _LINE_SAMPLE = 1 << 18, 512  # about how many elements a quantile is taken of: of all, and at least of a line
_QUANTILE = 0.75  # of normal magnitudes, it is 1.15 standard deviations
_RARELY = 1e6  # what happens by chance once in this many times is taken for no chance
_GAP = 1000  # between the magnitudes of two kinds of element
_TAIL = 0.04  # a share of elements that lie a `_GAP` under their scale. Of normal values, 0.001 do


def spans(count: int, width: int) -> Iterator[slice]:
    """Cuts `count` lines of `width` elements into pieces."""
    step = max(PIECE // width, 1)
    return (slice(first, first + step) for first in range(0, count, step))


def library(array: np.ndarray) -> ModuleType:
    return sys.modules[str(kind_of(array))]


def magnitudes(values: np.ndarray, below: float = math.inf) -> np.ndarray:
    """Absolute values, with 0 for those that are not under `below`."""
    size = abs(values)
    return library(size).where(size < below, size, 0.0)


@dataclass(frozen=True)
class Scales:
    rows: np.ndarray
    columns: np.ndarray
    least: float
    of_zeros: float  # the most that it is for an element that should be exactly 0

    def at(self, rows: slice, columns: slice, expected: np.ndarray) -> np.ndarray:
        scale = (self.rows[rows, None] * self.columns[None, columns]).clip(self.least)
        return library(scale).where((expected == 0) & (scale > self.of_zeros), self.of_zeros, scale)


def of(matrix: np.ndarray, widen: Callable[[np.ndarray], np.ndarray]) -> Scales:
    """The scales of a matrix of any type. `widen` turns a piece of it into float64."""
    height, width = matrix.shape
    sample = magnitudes(widen(matrix.reshape(-1)[:: height * width // _SAMPLE | 1]))
    xp, fill = library(sample), _fill(sample)
    overall = float(_typical(magnitudes(sample, fill)[None], 0.0)[0]) or min(float(sample.max()), 1.0)
    sparse = int((magnitudes(sample, fill) > 0).sum()) <= int((sample == 0).sum()) / 10

    def along(lines: np.ndarray, across: np.ndarray | None, usual: float, gaps: bool = False) -> np.ndarray:
        step, found = lines.shape[1] // max(_SAMPLE // len(lines), _LINE_SAMPLE) | 1, []
        for span in spans(len(lines), lines.shape[1] // step):
            size = magnitudes(widen(lines[span, ::step]), fill)
            found.append(_typical(size if across is None else size / across[None, ::step], usual, gaps))
        return xp.concatenate(found)

    usual = overall or 1.0
    if height < 4:  # too few to tell a column's scale
        columns = xp.broadcast_to(xp.ones_like(sample[:1]), (width,))
    else:
        columns = along(matrix.T, along(matrix, None, usual), 1.0)
    rows = along(matrix, columns, overall, gaps=True)

    # After a function with a thin tail, such as GELU, a whole line can be tiny by chance although its terms were not.
    down, across = (slice(None, None, side // _LINE_SAMPLE | 1) for side in (height, width))
    size = magnitudes(widen(matrix[down, across]), fill)
    tiny = (size > 0) & (size * _GAP < rows[down, None] * columns[None, across])
    tailed = int(tiny.sum()) > _TAIL * int((size > 0).sum())
    return Scales(rows, columns, overall * tailed, 1.0 if sparse else math.inf)


def _fill(size: np.ndarray) -> float:
    """The magnitude from which on elements are a mask's fill: up to three values, far above all others."""
    rest, top = size, float(size.max())
    for peeled in 1, 2, 3:
        edge = 0.98 * top  # a fill may have been added to the scores
        rest = magnitudes(rest, edge)
        top, few = float(rest.max()), int((size >= edge).sum()) <= peeled and int((rest > 0).sum()) < 4
        if edge and top * (_RARELY if few else 16) < edge:
            return edge
    return math.inf


def _typical(size: np.ndarray, usual: float, gaps: bool = False) -> np.ndarray:
    """A quantile of each row's magnitudes, zeros aside. With `gaps`, of those under a wide gap, if there is one.

    A short row can be small by chance. It keeps the `usual` scale as far as chance explains it.
    """
    xp = library(size)
    if gaps and size.shape[1] > 1:
        size = _under_gap(size)
    ordered, present = _sorted(size), size > 0
    count = (present * xp.ones_like(size)).sum(-1)
    rank = (ordered > 0).cumsum(-1)
    found = xp.amax(xp.where(rank < _QUANTILE * count[:, None] + 1, ordered, 0.0), -1)
    bound = xp.where(count > 0, found * _RARELY ** (1 / count.clip(1)), usual)
    return xp.maximum(found, xp.where(bound < usual, bound, usual))


def _under_gap(size: np.ndarray) -> np.ndarray:
    """Leaves out what lies over a row's highest gap, if the rest is a cluster and not a thin tail, as GELU's is."""
    xp, ordered = library(size), _sorted(size)
    edge = xp.amax(xp.where(ordered[:, 1:] / _GAP > ordered[:, :-1], ordered[:, :-1], 0.0), -1)[:, None]
    under = (size > 0) & (size <= edge)
    near, count = (under & (size >= edge / 16)).sum(-1), under.sum(-1)
    cluster = (near >= 4) & (2 * near >= count) & (7 * count >= (size > 0).sum(-1))
    return xp.where(cluster[:, None] & ~under, 0.0, size)


def _sorted(rows: np.ndarray) -> np.ndarray:
    ordered = library(rows).sort(rows, -1)
    return getattr(ordered, "values", ordered)  # torch returns the indices too
