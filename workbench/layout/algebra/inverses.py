"""The complement, which fills a layout's gaps, and the inverses, which lead from offsets back to indices."""

import math
from collections import deque
from itertools import pairwise
from operator import itemgetter

import numpy as np

from ..core.layout import Layout, Mode, coord_text, from_modes
from ..core.tuples import LayoutError
from .operands import as_layout, plain
from .reshape import merged
from .signatures import LayoutLike

#: Bounds on the search for a left inverse when the strides do not divide each other.
MAX_SEARCHED_OFFSETS = 4096
MAX_SEARCHED_SHAPES = 2000
_BY_STRIDE = itemgetter(1)
_MAX_SEARCHED = 1 << 20


def complement(layout: LayoutLike, target: LayoutLike | None = None) -> Layout:
    """The increasing layout of starts at which copies of `layout` cover the offsets below `target` without overlap.

    `target` is a size or a shape, and the layout's own cosize by default. The last copy may reach past it. If a gap
    is no whole number of copies, part of it stays empty; that is an error when it leaves fewer than `target` offsets.

    >>> complement("4:2", 24)
    (2,3):(1,8)
    """
    if type(layout) is not Layout:
        layout = plain(layout, "the layout to complement")
    filler, period, missed = gaps(layout)
    if type(target) is int and target > 0:
        repeats = -(-target // period)
    elif target is None:
        repeats, target = 1, layout.cosize
    else:
        # CuTe rounds each mode of a shape up by itself.
        shape, repeats, rest = as_layout(target), 1, period
        for extent, _ in plain(shape, "the target").flat_modes:
            repeats, rest = repeats * -(-extent // rest), -(-rest // extent)
        target = shape.size
        repeats = max(repeats, -(-target // period))
    if repeats > 1:
        filler.append((repeats, period))
    result = from_modes(filler)
    if missed is not None and result.size * from_modes([m for m in layout.flat_modes if m[1]]).size < target:
        raise LayoutError(
            f"{layout} has no complement in {target}: no copy can reach offset {missed} "
            f"without overlapping another, because one stride is not a multiple of the span below it"
        )
    return result


def gaps(layout: Layout) -> tuple[list[Mode], int, int | None]:
    """The modes that fill the layout's gaps, the period after which it can repeat, and the first offset left empty."""
    modes = [mode for mode in layout.flat_modes if mode[1] != 0 and mode[0] != 1]
    filler, period, missed = [], 1, None
    try:
        modes.sort(key=_BY_STRIDE)
        for extent, step in modes:
            if step != period:
                if step < period:
                    raise tangled(layout, "has no complement")
                if missed is None and step % period:
                    missed = step - step % period
                if step >= 2 * period:
                    filler.append((step // period, period))
            period = extent * step
    except TypeError:
        raise LayoutError(f"{layout} has no complement: it gives coordinates, not offsets") from None
    return filler, period, missed


def tangled(layout: Layout, refusal: str) -> LayoutError:
    """The error for a layout that has a mode which starts inside the span of one with a smaller stride."""
    if any(step < 0 and extent > 1 for extent, step in layout.flat_modes):
        return LayoutError(f"{layout} {refusal}: it has a negative stride")
    if clash := collision(layout):
        first, second = (coord_text(layout, index) for index in clash)
        return LayoutError(f"{layout} {refusal}: coordinates {first} and {second} both have offset {layout(clash[0])}")
    weighted = sorted(weighted_modes(layout.flat_modes))
    below, above = next((low, high) for low, high in pairwise(weighted) if low[0] and high[0] % (low[0] * low[2]))
    return LayoutError(
        f"{layout} {refusal}: coordinate {coord_text(layout, above[1])} has offset {above[0]}, "
        f"which does not line up with the mode {below[2]}:{below[0]}"
    )


def weighted_modes(modes: list[Mode]) -> list[tuple[int, int, int]]:
    """(stride, the index of one step, extent) of each coalesced mode."""
    result, weight = [], 1
    for extent, step in merged(modes):
        result.append((step, weight, extent))
        weight *= extent
    return result


def stepped_modes(layout: Layout) -> list[tuple[int, int, int]]:
    """The `weighted_modes` whose stride is not 0, in the order of their strides."""
    return sorted(mode for mode in weighted_modes(layout.flat_modes) if mode[0])


def offsets_and_indices(modes: list[tuple[int, int, int]]) -> tuple[Layout, Layout]:
    """Two layouts over `weighted_modes`: to the offset of a coordinate, and to its index in the whole layout."""
    offsets, indices = (from_modes([(mode[2], mode[part]) for mode in modes]) for part in (0, 1))
    return offsets, indices


def collision(layout: Layout) -> tuple[int, int] | None:
    """Two indices with one offset, not counting modes of stride 0. In a large layout, only pairs of modes are tried."""
    modes = stepped_modes(layout)
    for (low, low_weight, extent), (high, high_weight, _) in pairwise(modes):
        if high % low == 0 and high // low < extent:
            return high // low * low_weight, high_weight
    offsets, indices = offsets_and_indices(modes)
    if offsets.size > _MAX_SEARCHED:
        return None
    listed = offsets.offsets().ravel()
    order = np.argsort(listed, kind="stable")
    same = np.flatnonzero(np.diff(listed[order]) == 0)
    if not same.size:
        return None
    first, second = indices.offsets().ravel()[order[same[0] : same[0] + 2]].tolist()
    return first, second


def right_inverse(layout: LayoutLike) -> Layout:
    """The layout R with `layout(R(i)) == i` for i from 0 as far as the layout's offsets run without a gap.

    >>> right_inverse("(4,8):(8,1)")
    (8,4):(4,1)
    """
    modes, reached = [], 1
    for step, weight, extent in _by_stride(layout):
        if step == reached:
            modes.append((extent, weight))
            reached *= extent
    return from_modes(merged(modes))


def left_inverse(layout: LayoutLike) -> Layout:
    """The layout R with `R(layout(i)) == i` for every index i. Along a mode of stride 0, it gives coordinate 0.

    What R gives for an offset that the layout does not have is arbitrary.

    >>> left_inverse("4:2")
    (2,4):(0,1)
    """
    ordered = _by_stride(layout)
    modes, covered, span = [], 1, 1
    pending = 0  # the index weight of the mode whose room ends at the next stride
    for step, weight, extent in ordered:
        if step == 0:
            continue
        if step < span or step % covered:
            return _searched(plain(layout, "the layout to invert"))
        modes.append((step // covered, pending))
        covered, span, pending = step, step * extent, weight
    if ordered:
        modes.append((ordered[-1][2], pending))
    return from_modes(merged(modes))


def _by_stride(layout: LayoutLike) -> list[tuple[int, int, int]]:
    if type(layout) is Layout:
        modes = weighted_modes(layout.flat_modes)
        for mode in modes:
            if type(mode[0]) is not int:
                break
        else:
            modes.sort()
            return modes
    return sorted(weighted_modes(plain(layout, "the layout to invert").flat_modes))


def _searched(layout: Layout) -> Layout:
    """Looks for a left inverse of any shape, one prime extent at a time. Its strides then solve a linear system."""
    modes = stepped_modes(layout)
    if modes[0][0] < 0 or collision(layout):
        raise tangled(layout, "has no left inverse")
    forward, back = offsets_and_indices(modes)
    if forward.size > MAX_SEARCHED_OFFSETS or forward.cosize > 256 * MAX_SEARCHED_OFFSETS:
        raise tangled(layout, "is too large to search for a left inverse")
    order = np.argsort(forward.offsets().ravel())
    offsets, indices = forward.offsets().ravel()[order], back.offsets().ravel()[order]

    shapes: deque[tuple[int, ...]] = deque([()])
    for _ in range(MAX_SEARCHED_SHAPES):
        if not shapes:
            raise tangled(layout, "has no left inverse")
        shape = shapes.popleft()
        rest = offsets // math.prod(shape)
        digits = np.stack([offsets // math.prod(shape[:i]) % p for i, p in enumerate(shape)] + [rest], axis=1)
        # Offsets that agree in all further digits can be told apart only by the digits so far.
        alike = np.flatnonzero(np.diff(rest) == 0)
        if alike.size and not _solvable(np.diff(digits, axis=0)[alike], np.diff(indices)[alike]):
            continue
        if (strides := _integer_solution(digits, indices)) is not None:
            return from_modes(merged(list(zip((*shape, int(rest[-1]) + 1), strides, strict=True))))
        shapes.extend((*shape, prime) for prime in _primes(min(int(rest[-1]), MAX_SEARCHED_SHAPES)))
    raise tangled(layout, f"has no left inverse among the {MAX_SEARCHED_SHAPES:,} simplest shapes")


def _solvable(matrix: np.ndarray, values: np.ndarray) -> bool:
    return bool(np.allclose(matrix @ np.linalg.lstsq(matrix, values)[0], values, rtol=0, atol=1e-3))


def _integer_solution(matrix: np.ndarray, values: np.ndarray) -> list[int] | None:
    """Integers x with `matrix @ x == values`, with 0 for each column that the ones before it make redundant."""
    if not _solvable(matrix, values):
        return None
    kept: list[int] = []
    for column in range(matrix.shape[1]):
        if np.linalg.matrix_rank(matrix[:, [*kept, column]]) > len(kept):
            kept.append(column)
    solution = np.zeros(matrix.shape[1], np.int64)
    solution[kept] = np.rint(np.linalg.lstsq(matrix[:, kept], values)[0])
    return solution.tolist() if np.array_equal(matrix @ solution, values) else None


def _primes(limit: int) -> list[int]:
    sieve = np.arange(limit + 1) >= 2
    for factor in range(2, math.isqrt(limit) + 1):
        sieve[factor * factor :: factor] = False
    return np.flatnonzero(sieve).tolist()
