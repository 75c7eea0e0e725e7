"""Gives a matrix of any strides the alignment that TMA needs, by copying it."""

import math
from pathlib import Path

import numpy as np

from workbench.kernels.build import Constants, bits_type, build, ceil_div, round_up
from workbench.kernels.plans import MAX_SIDE, Plan, is_tma_ready
from workbench.runtime import ArrayInfo

THREADS = 256


def runs_along_rows(matrix: ArrayInfo) -> bool:
    """Whether neighbours in a row lie closer in memory than neighbours in a column."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    return rows == 1 or (columns > 1 and abs(across) <= abs(down))


def repack(plan: Plan, matrix: ArrayInfo, keep_order: bool = True) -> ArrayInfo:
    """Add a copy of `matrix` to the plan, and return it.

    The copy keeps the memory order, so that both sides run along cache lines. Without `keep_order` it is row-major.
    `matrix` may be a stack, with more axes in front.
    """
    if keep_order and not runs_along_rows(matrix):
        return repack(plan, matrix.mT).mT
    rows, columns = math.prod(matrix.shape[:-1]), matrix.shape[-1]
    if rows > MAX_SIDE:
        raise ValueError(f"An array that needs a copy may have at most {MAX_SIDE:,} rows in all, not {rows:,}.")
    row_bytes = columns * matrix.itemsize
    pitch_bytes = round_up(row_bytes, 128 if row_bytes > 512 else 16)  # whole cache lines, where they cost little
    copy = plan.allocate((*matrix.shape[:-1], pitch_bytes // matrix.itemsize), matrix.dtype)
    constants: Constants = {
        "Element": bits_type(matrix.dtype),
        "THREADS": THREADS,
        "CONTIGUOUS": matrix.strides[-1] == 1,
        "ROW_AXES": matrix.ndim - 1,
        "DOWN": not runs_along_rows(matrix),
    }
    kernel = build(Path(__file__).with_name("repack.cu"), "repack", constants, plan.chip.target, "repack")
    pieces = pitch_bytes // 16
    axes = np.array([((matrix.shape[:-1], matrix.strides[:-1]),)], [("axes", np.int64, (2, matrix.ndim - 1))])[0]
    args = matrix, copy, axes, matrix.strides[-1], rows, columns, pieces
    plan.add(kernel, ceil_div(rows * pieces, THREADS), THREADS, args)
    return copy.view(matrix.shape, copy.strides)


def readable(plan: Plan, matrix: ArrayInfo) -> ArrayInfo:
    """The matrix, or a row-major copy of it if TMA cannot read its rows."""
    return matrix if is_tma_ready(matrix) else repack(plan, matrix, keep_order=False)
