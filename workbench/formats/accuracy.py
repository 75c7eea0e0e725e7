"""How much of a tensor a format loses, and data on which to try that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from workbench.formats import scaling
from workbench.formats.catalog import Block, Format, as_format
from workbench.formats.elements import Element
from workbench.formats.inputs import unmasked


@dataclass(frozen=True)
class Loss:
    """What quantising loses of a tensor."""

    error: float
    """The root mean square of the error, over that of the values. The largest values weigh most in it."""
    zeroed: float
    """The share of the values other than zero that became zero."""


def loss(x: ArrayLike, format: str | Format, block: Block | None = None, rule: str = "floor") -> Loss:
    """What quantising loses of `x`, which is read as float32. Every value counts."""
    return losses(x, [(as_format(format, block), rule)])[0]


def losses(x: ArrayLike, settings: Sequence[tuple[Format, str]]) -> list[Loss]:
    """`loss` for each format and rule. No code is made, and formats with equal blocks share the work on them."""
    x = unmasked(x)
    if not x.ndim or not x.size or x.dtype.kind not in "fiubV" or x.dtype.names:
        raise ValueError(
            f"A tensor to compare has an axis or more, and real numbers: not {x.dtype} of shape {x.shape}."
        )
    with np.errstate(over="ignore"):
        sizes = np.abs(x.astype(np.float32, copy=False), order="C")
    top, nonzero = sizes.max(), np.count_nonzero(sizes != 0)
    if not 0 < top < np.inf:
        raise ValueError("An error is measured on values that are finite as float32, and not all zero.")
    energy = np.einsum("i,i", sizes.ravel(), sizes.ravel(), dtype=np.float64)

    sums = np.zeros((len(settings), 2))
    for block, first in {format.block: format for format, _ in settings}.items():
        matrices = scaling.as_matrices(sizes, first)
        chosen = [
            (index, format, format.carry(rule), scaling.tensor_scale_for(top, format))
            for index, (format, rule) in enumerate(settings)
            if format.block == block
        ]
        for rows, _ in scaling.pieces(matrices.shape, first):
            blocks = _block_a_column(matrices[rows], block)
            largest = blocks.max(axis=0).view(np.uint32)
            for index, format, carry, whole in chosen:
                factors = scaling.block_scales(largest, format, carry, whole)[1] if format.scale else 1 / whole
                with np.errstate(under="ignore"):
                    errors, kept = _rounding_errors(blocks * factors, format.element)
                # Only a scale keeps the squares within float32's range.
                squares = np.einsum("ij,ij->j", errors, errors, dtype=np.float32 if format.scale else np.float64)
                sums[index] += (squares / np.square(factors, dtype=np.float64)).sum(), kept
    return [Loss(float(np.sqrt(squares / energy)), float((nonzero - kept) / nonzero)) for squares, kept in sums]


def _block_a_column(matrix: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    """A copy with a column for each block, so that NumPy's inner loops stay long however short the blocks are."""
    (rows, columns), (height, width) = matrix.shape, map(min, block, matrix.shape)
    if rows % height or columns % width:
        matrix = np.pad(matrix, [(0, -rows % height), (0, -columns % width)])
    blocks = matrix.reshape(len(matrix) // height, height, -1, width).transpose(1, 3, 0, 2)
    return np.ascontiguousarray(blocks).reshape(height * width, -1)


def _rounding_errors(sizes: np.ndarray, element: Element) -> tuple[np.ndarray, int]:
    """What rounding adds to each float32 magnitude, and how many of them stay above zero.

    As in the kernel, the adder rounds: a sum with a large enough power of two has one step as its last bit.
    """
    powers = sizes.clip(element.smallest_normal, element.largest)
    bits = powers.view(np.uint32)
    bits &= 0x7F800000
    bits += (23 - element.mantissa_bits) << 23
    errors = sizes.clip(0, element.largest)
    errors += powers
    errors -= powers
    errors -= sizes
    return errors, int(np.count_nonzero(sizes > element.smallest / 2))


def with_outliers(rows: int, columns: int, size: float = 50, share: float = 0.005, seed: int = 0) -> np.ndarray:
    """Normal values, with a few columns `size` times as large: a rough model of a transformer's activations."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns), np.float32)
    x[:, rng.choice(columns, max(round(share * columns), 1), replace=False)] *= size
    return x
