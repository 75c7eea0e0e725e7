"""Asks `mma.sp` which matrix it sees in some stored values and metadata, by multiplying them by the identity."""

import numpy as np

from workbench import layout
from workbench.kernels.ops.sparse.metadata import INSTRUCTIONS, pack, positions
from workbench.kernels.teaching import probes

__all__ = ["pack", "positions", "seen"]


def seen(values: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, str]:
    """The 16 x 64 matrix that 16 x 32 stored bf16 `values` and the 32 lanes' `words` stand for, and where that ran.

    Selector 0 gives the left half, and selector 1 the right. B has 8 columns, so each half takes four instructions.
    """
    if np.shape(values) != (16, 32) or np.size(words) != 32:
        raise ValueError(f"The probe takes 16 x 32 values and 32 words, not {np.shape(values)} and {np.size(words)}.")
    atom = layout.atom(INSTRUCTIONS[2])
    assert isinstance(atom, layout.MmaAtom)
    b = np.eye(32).reshape(4, 8, 32)[:, *atom.coords("B")]
    rows, columns = atom.coords("C")
    matrix = np.zeros((16, 2, 4, 8))
    for selector, half in enumerate(np.hsplit(values, 2)):
        a = np.tile(half.ravel(order="F")[atom.a_stored.offsets()], (4, 1, 1))
        d, where = probes.run_mma(atom.instruction, a, b, np.tile(np.ravel(words), (4, 1)), selector)
        matrix[rows, selector, :, columns] = d.transpose(1, 2, 0)
    return matrix.reshape(16, 64), where
