"""2:4 sparsity, as mathematics on NumPy: of each four neighbours in a row, two are stored, and a code says which.

`sparse/compress.cu` among the kernels makes the same choices, and gives the same bytes.
"""

from collections.abc import Iterator

import numpy as np

from workbench.formats.elements import magnitudes
from workbench.formats.inputs import unmasked
from workbench.formats.packing import groups

CODES = (0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110)
"""The six ways to pick two of four. The first column is in bits 1-0, and the second, always the later, in bits 3-2."""

FILLER = CODES[0]
"""The code of a group of zeros."""

_PIECE = 1 << 18  # elements worked on at a time, so that every step runs in the cache


def _pieces(matrix: np.ndarray) -> Iterator[slice]:
    """A few rows at a time."""
    rows, k = unmasked(matrix).shape
    step = max(_PIECE // max(k, 1), 1)
    return (slice(first, first + step) for first in range(0, rows if k else 0, step))


def two_largest(sizes: np.ndarray) -> np.ndarray:
    """A mask of the two largest along a last axis of four. Of equals, the earlier wins."""
    beaten = np.zeros((4, *sizes.shape[:-1]), np.uint8)
    for first in range(4):
        for second in range(first + 1, 4):
            later_wins = sizes[..., second] > sizes[..., first]
            beaten[first] += later_wins
            beaten[second] += ~later_wins
    return np.moveaxis(beaten < 2, 0, -1)


def prune(matrix: np.ndarray, pairs: bool = False) -> np.ndarray:
    """A copy that keeps the two largest magnitudes of each four. With `pairs` it keeps two pairs of each four pairs,
    by the sum of their squares."""
    result = np.zeros(matrix.shape, matrix.dtype)
    for rows in _pieces(matrix):
        piece = matrix[rows]
        if pairs:
            with np.errstate(over="ignore", invalid="ignore"):
                sizes = magnitudes(np.square(groups(piece, 2).astype(np.float64)).sum(axis=-1))
        else:
            sizes = magnitudes(piece)
        kept = two_largest(groups(sizes)).reshape(len(piece), -1).repeat(1 + pairs, axis=1)
        np.copyto(result[rows], piece, where=kept[:, : matrix.shape[1]])
    return result


def pattern(nonzero: np.ndarray) -> np.ndarray:
    """For each group of four, a number whose bit i says that column i is not zero."""
    flags = groups(nonzero.view(np.uint8))
    return flags[..., 0] | flags[..., 1] << 1 | flags[..., 2] << 2 | flags[..., 3] << 3


def _code_of(flags: int) -> int:
    first, second = np.flatnonzero(two_largest(flags >> np.arange(4) & 1))
    return int(first | second << 2) if flags.bit_count() <= 2 else 0


CODE_OF_PATTERN = np.array([_code_of(flags) for flags in range(16)], np.uint8)
"""The code that stores each pattern, or 0 if none can. A group with room to spare stores its first zeros too."""


def columns(codes: np.ndarray) -> np.ndarray:
    """The column of each stored element: two for each code."""
    starts = 4 * np.arange(codes.shape[-1])
    both = np.stack([starts + (codes & 3), starts + (codes >> 2)], axis=-1)
    return both.reshape(*codes.shape[:-1], 2 * codes.shape[-1])


def gather(matrix: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The elements that `codes` pick, for rows of four elements a code."""
    stored = np.empty((len(matrix), matrix.shape[1] // 2), matrix.dtype)
    for rows in _pieces(matrix):
        stored[rows] = np.take_along_axis(matrix[rows], columns(codes[rows]), axis=1)
    return stored


def scatter(stored: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The reverse of `gather`, with zeros in the other places."""
    matrix = np.zeros((len(stored), 2 * stored.shape[1]), stored.dtype)
    for rows in _pieces(matrix):
        np.put_along_axis(matrix[rows], columns(codes[rows]), stored[rows], axis=1)
    return matrix
