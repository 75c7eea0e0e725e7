"""From offsets back to indices."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from ..core.layout import Layout, from_modes
from .complements import collision, offsets_and_indices, stepped_modes, tangled, weighted_modes
from .operands import plain
from .reshape import merged

#: Bounds on the search for a left inverse when the strides do not divide each other.
MAX_SEARCHED_OFFSETS = 4096
MAX_SEARCHED_SHAPES = 2000


def right_inverse(layout: Any) -> Layout:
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


def left_inverse(layout: Any) -> Layout:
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


def _by_stride(layout: Any) -> list[tuple[int, int, int]]:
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
