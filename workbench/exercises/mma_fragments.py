"""The exercises of lesson 04. The judge is what a probe measured, not the atom table."""

from collections.abc import Callable

import numpy as np

from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import probes

ATOM = "SM80_16x8x16_F32F16F16F32_TN"


def place(lane: int, value: int) -> tuple[int, int]:
    quad, in_quad = divmod(lane, 4)
    return quad + 8 * (value // 2), 2 * in_quad + value % 2


@exercise(
    "accumulator-place",
    hint="A quad of four lanes shares a row, two neighbouring columns to a lane. Values 2 and 3 lie eight rows lower.",
    stub=lambda lane, value: (lane // 2, 4 * (lane % 2) + value),
    solution=place,
)
def _accumulator_place(answer: Callable[[int, int], tuple[int, int]]) -> str:
    run = probes.mma(ATOM)
    for lane, value in np.ndindex(32, 4):
        column, row = divmod(int(run.held["C"][lane, value]), 16)
        said = tuple(answer(lane, value))
        expect(said == (row, column), f"Value {value} of lane {lane} is element ({row}, {column}), not {said}.")
    return f"All 128 accumulators are where you said. Ran on: {run.where}."


def _fragment(answer: Callable[[int], int], operand: str, trans: bool, offsets: np.ndarray) -> str:
    """Loads at the answer's addresses, and compares with the operand whose (row, k) lies at `offsets[row, k]`."""
    wanted = offsets.ravel(order="F")[probes.mma(ATOM).held[operand]]
    matrices = wanted.shape[1] // 2
    starts = [answer(lane) if lane < 8 * matrices else 0 for lane in range(32)]
    run = probes.ldmatrix(matrices, trans, starts)
    for lane, value in np.argwhere(run.held != wanted).tolist():
        got, needed = (divmod(int(held[lane, value]), 64) for held in (run.held, wanted))
        expect(False, f"Value {value} of lane {lane} came from {got} of the tile, but `mma` needs {needed} there.")
    return f"Every lane got its fragment of {operand}. Ran on: {run.where}."


def a_row_start(lane: int) -> int:
    row, column = lane % 16, 32 + 8 * (lane // 16)
    return 64 * row + column


@exercise(
    "load-a",
    hint="Registers 0 to 3 of A are the top left, bottom left, top right and bottom right 8x8 corners. "
    "Lanes 0 to 7 give the rows of the first, lanes 8 to 15 those of the second, and so on.",
    stub=lambda lane: 64 * (lane // 2) + 32 + 8 * (lane % 2),
    solution=a_row_start,
)
def _load_a(answer: Callable[[int], int]) -> str:
    return _fragment(answer, "A", False, np.arange(16 * 64).reshape(16, 64)[:, 32:48])


def b_row_start(lane: int) -> int:
    k, n = lane, 8
    return 64 * k + n


@exercise(
    "load-b-transposed",
    hint="A row in memory is now one k, with eight n side by side. Register 0 has k from 0 to 7, and register 1 the "
    "rest, so each of the 16 lanes points into a row of its own.",
    stub=lambda lane: 64 * (8 + lane % 8) + 8 * (lane // 8),
    solution=b_row_start,
)
def _load_b_transposed(answer: Callable[[int], int]) -> str:
    return _fragment(answer, "B", True, np.arange(16 * 64).reshape(16, 64)[:, 8:16].T)
