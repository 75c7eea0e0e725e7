"""The exercises of lesson 13. The first two are judged by running the instruction."""

from collections.abc import Callable

import numpy as np

from workbench import formats
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import sm120_probes


def scale_source(m: int, k: int) -> tuple[int, int]:
    lane = 4 * (m % 8) + 2 + m // 8
    return lane, 2 + k // 32


@exercise(
    "scale-source",
    hint="Rows m and m + 8 share a quad. Thread selector 1 means its lanes 2 and 3. Each 32 of k take the next byte.",
    stub=lambda m, k: (4 * (m % 8), k // 32),
    solution=scale_source,
)
def _scale_source(answer: Callable[[int, int], tuple[int, int]]) -> str:
    lanes, places, where = sm120_probes.find_scale_sources("mxf4", "A", 2, 1)
    for m, k in np.ndindex(16, 64):
        right, said = (int(lanes[m, k // 32]), int(places[m, k // 32])), tuple(answer(m, k))
        expect(said == right, f"Element ({m}, {k}) takes its scale from (lane, byte) {right}, not {said}.")
    return f"All 32 scales come from where you said. Ran on: {where}."


def row_to_load(lane: int) -> int:
    quad, in_quad = divmod(lane, 4)
    return 8 * in_quad + quad


@exercise(
    "one-register-32-rows",
    hint="With selector 0, lanes 0 and 1 of quad g give rows g and g + 8. Lanes 2 and 3 must give g + 16 and g + 24.",
    stub=lambda lane: lane,
    solution=row_to_load,
)
def _one_register(answer: Callable[[int], int]) -> str:
    rows = np.array([answer(lane) for lane in range(32)])
    for lane, row in enumerate(rows):
        expect(row in range(32), f"Lane {lane} must load one of the rows 0 to 31, not {row}.")
    one = np.eye(1, 64, dtype=np.uint8) * formats.ELEMENTS["e2m1"].encode(1)
    for thread in (0, 1):
        # Row r's scales are 2^r, so each result tells whose scale it got.
        product = sm120_probes.multiply(
            "mxf4", one.repeat(16, 0), one.repeat(8, 0), 127 + rows[:, None], 127, (0, thread, 0, 0)
        )
        for row, got in enumerate(np.log2(product.d[0, :, 0]).astype(int).tolist(), 16 * thread):
            expect(got == row, f"With thread selector {thread}, row {row} was multiplied by the scale of row {got}.")
    return f"One load serves two instructions. Ran on: {product.where}."


def tiled_offset(row: int, column: int, columns: int) -> int:
    tiles_across = (columns + 3) // 4
    tile = row // 128 * tiles_across + column // 4
    return 512 * tile + 16 * (row % 32) + 4 * (row % 128 // 32) + column % 4


@exercise(
    "tiled-offset",
    hint="A tile has 512 bytes, and a row of tiles has ceil(columns / 4) of them. Rows start afresh in each tile.",
    stub=lambda row, column, columns: 16 * (row % 32) + 4 * (row // 32) + column,
    solution=tiled_offset,
)
def _tiled_offset(answer: Callable[[int, int, int], int]) -> str:
    for shape in (128, 4), (130, 5), (260, 8):
        for (row, column), right in np.ndenumerate(formats.tiled_offsets(*shape)):
            said = answer(row, column, shape[1])
            expect(said == right, f"With {shape[1]} columns, scale ({row}, {column}) is at {right}, not {said}.")
    return "That is the layout which cuBLAS, CUTLASS and torch read."
