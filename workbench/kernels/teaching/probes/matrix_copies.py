"""What `ldmatrix` and `stmatrix` really move."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import workbench as wb
from workbench import layout
from workbench.kernels.build import build
from workbench.kernels.teaching.launching import PORTABLE, launch

ELEMENTS = 4096


@dataclass(frozen=True)
class Loaded:
    """`held[lane, value]` is the offset in shared memory, in 16-bit elements, from which that value came.

    `generic` and `shared` are each lane's row address as a C++ pointer, and as the instruction takes it.
    """

    held: np.ndarray
    generic: np.ndarray
    shared: np.ndarray
    where: str


def ldmatrix(matrices: int = 4, trans: bool = False, row_starts: ArrayLike | None = None) -> Loaded:
    """Runs one `ldmatrix`. Lane i points at element `row_starts[i]`; by default the rows follow each other."""
    starts = 8 * np.arange(32) if row_starts is None else np.asarray(row_starts)
    if starts.shape != (32,) or starts.dtype.kind not in "iu":
        raise ValueError(f"Each of the 32 lanes gives one whole number, not {starts.dtype} of shape {starts.shape}.")
    for lane, start in enumerate(starts.tolist()):
        if not 0 <= start <= ELEMENTS - 8:
            raise ValueError(f"Lane {lane}'s row, at element {start}, is outside the probe's {ELEMENTS} elements.")
        if start % 8:
            raise ValueError(f"Lane {lane}'s row starts at byte {2 * start}, but ldmatrix needs a multiple of 16.")
    kernel = _kernel("ldmatrix", matrices, trans, PORTABLE)
    registers, addresses = np.zeros((32, matrices), np.uint32), np.zeros((32, 2), np.uint64)
    where = launch(kernel, 1, 32, [starts.astype(np.int32)], [registers, addresses])
    return Loaded(registers.view(np.uint16).astype(np.int64), addresses[:, 0], addresses[:, 1], where)


@dataclass(frozen=True)
class Stored:
    """Element j at the address that lane i gave came from value `value[i, j]` of lane `lane[i, j]`."""

    lane: np.ndarray
    value: np.ndarray
    where: str


def stmatrix(matrices: int = 4, trans: bool = False) -> Stored:
    """Runs one `stmatrix`, which needs sm_90."""
    kernel = _kernel("stmatrix", matrices, trans, "sm_90")
    labels = np.zeros((8 * matrices, 8), np.uint16)
    where = launch(kernel, 1, 32, [], [labels])
    lane, value = np.divmod(labels.astype(np.int64), 8)
    return Stored(lane, value, where)


def _kernel(family: str, matrices: int, trans: bool, arch: str) -> wb.Kernel:
    atom = layout.atom(f"{family}.x{matrices}{'.trans' if trans else ''}")
    assert isinstance(atom, layout.CopyAtom)
    constants = {"MATRICES": atom.matrices, "TRANSPOSE": atom.trans, "ELEMENTS": ELEMENTS}
    return build(Path(__file__).with_name("matrix_copy.cu"), f"{family}_probe", constants, arch, atom.ptx)
