"""The exercises of lesson 18. The judge is the instruction, or the kernel."""

import itertools
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import kernels
from workbench.exercises.checker import exercise, expect
from workbench.formats.sparsity import CODES
from workbench.kernels.teaching import sparse_probe

CROWDED = np.array(
    [[1, 2, 3, 4, 0, 0, 0, 0], [5, 0, 6, 0, 7, 0, 8, 0], [9, 8, 0, 0, 7, 6, 0, 0], [0, 5, 4, 0, 3, 0, 0, 2]],
    ml_dtypes.bfloat16,
)
"""Half of each row is zero, but the first row is not 2:4."""


def code(four: Sequence[float]) -> int:
    kept = [i for i in range(4) if four[i] != 0]
    spare = [i for i in range(4) if four[i] == 0]
    first, second = sorted((kept + spare)[:2])
    return first | second << 2


@exercise(
    "sparsity-code",
    hint="The earlier column goes into bits 1-0, and the later into bits 3-2. With fewer than two non-zeros, pick "
    "zeros to make up the number, and sort again.",
    stub=lambda four: sum(1 << i for i in range(4) if four[i] != 0),
    solution=code,
)
def _code(answer: Callable[[list[int]], int]) -> str:
    patterns = [flags for flags in itertools.product((0, 1), repeat=4) if sum(flags) <= 2]
    for flags in sorted(patterns, key=sum, reverse=True):
        four = [flag * (5 + i) for i, flag in enumerate(flags)]
        said = answer(list(four))
        codes = ", ".join(f"{code:#06b}" for code in CODES)
        expect(said in CODES, f"For {four} you gave {said:#06b}, but a code is one of {codes}.")
        stored = np.tile([four[said & 3], four[said >> 2]], (16, 16))
        matrix, where = sparse_probe.seen(stored, np.full(32, 0x11111111 * int(said)))
        got = matrix[0, :4].astype(int).tolist()
        expect(got == four, f"With the code {said:#06b}, the instruction sees {four} as {got}.")
    return f"The instruction saw all {len(patterns)} patterns as they were. Ran on: {where}."


def place(row: int, group: int) -> tuple[int, int]:
    lane = 4 * (row % 8) + group // 4
    return lane, 16 * (row // 8) + 4 * (group % 4)


@exercise(
    "metadata-place",
    hint="Quad g has rows g and g + 8, one in each half of its words. Each of its lanes has four groups in turn.",
    stub=lambda row, group: (2 * row + group // 8, 4 * (group % 8)),
    solution=place,
)
def _place(answer: Callable[[int, int], tuple[int, int]]) -> str:
    rng = np.random.default_rng(0)
    w = wb.prune(rng.integers(1, 100, (16, 64)).astype(ml_dtypes.bfloat16))
    sparse, words = wb.compress(w), np.zeros(32, np.int64)
    taken: dict[tuple[int, int], tuple[int, int]] = {}
    for (row, group), value in np.ndenumerate(sparse.codes()):
        lane, bit = answer(row, group)
        this = f"Row {row}, group {group} is at lane {lane}, bit {bit}"
        expect(lane in range(32) and bit in range(0, 32, 4), f"{this}. Lanes are 0 to 31, and bits 0, 4, ... 28.")
        expect((lane, bit) not in taken, f"{this}, and so is (row, group) {taken.get((lane, bit))}.")
        taken[lane, bit] = row, group
        words[lane] |= int(value) << int(bit)
    matrix, where = sparse_probe.seen(sparse.values, words)
    for row, column in np.argwhere(matrix != w).tolist():
        expect(False, f"Row {row}, group {column // 4} got another group's code, so its values are in other columns.")
    return f"With your words, the instruction saw all 1,024 elements in their places. Ran on: {where}."


@exercise(
    "permute-columns",
    hint="Row 0 needs two of the columns 0 to 3 in each half. Take 0 and 3 into the first, and see which two of the "
    "columns 4 to 7 the other rows then allow.",
    stub=[0, 1, 2, 3, 4, 5, 6, 7],
    solution=[0, 3, 4, 7, 1, 2, 5, 6],
)
def _permutation(answer: Sequence[int]) -> str:
    order = list(answer)
    expect(sorted(order) == list(range(8)), "Name each of the columns 0 to 7 once.")
    try:
        sparse = wb.compress(CROWDED[:, order])
    except kernels.SparsityError as error:
        columns = order[error.column : error.column + 4]
        expect(False, f"Row {error.row} has more than two non-zeros in the columns {columns}.")
    x = np.arange(24).reshape(3, 8).astype(CROWDED.dtype)
    with wb.watch() as runs:
        result = wb.to_host(kernels.linear(wb.to_device(x[:, order]), wb.to_device(sparse), np.float32))
    expect(np.array_equal(result, x.astype(float) @ CROWDED.astype(float).T), "The product has changed.")
    return f"No weight was lost, and with x in the same order the product is exact. Ran on: {runs[-1].where}."
