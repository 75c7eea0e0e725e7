"""A product with a 2:4 sparse operand: lesson 18."""

import math

import numpy as np

import workbench as wb
from workbench import formats
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import Pattern, Result, like, steps_of_k
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import BF16, Inputs, Results, integers, product
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.drawing import kinds
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel

_CODES = np.array([second << 2 | first for second in range(4) for first in range(second)], np.uint8)


def _operands(rng: np.random.Generator, m: int, n: int, k: int) -> Inputs:
    codes = formats.pack(rng.choice(_CODES, (m, k // 4)), 4).view(np.uint16)
    return {"a": integers(rng, m, k // 2, dtype=BF16), "codes": codes, "b": integers(rng, n, k, dtype=BF16)}


def _product(a: np.ndarray, codes: np.ndarray, b: np.ndarray) -> Results:
    row, stored = np.indices(a.shape)
    dense = np.zeros((len(a), b.shape[1]), a.dtype)
    dense[row, stored // 2 * 4 + (codes[row, stored // 8] >> stored % 8 * 2 & 3)] = a
    return {"c": product(dense, b)}


def _codes_from(message: str, row_mask: int = -1, row_flip: int = 0, half_mask: int = -1) -> Pattern:
    """The mistake of taking each half of `codes` from another place, whose indices have bits cleared or flipped."""

    def mistake(result: Result) -> np.ndarray:
        codes = result.operands["codes"]
        row, half = np.indices(codes.shape)
        return result.given(codes=codes[row & row_mask ^ row_flip, half & half_mask])

    return like(mistake, message)


def _picture() -> Grid:
    row, half = np.indices((16, 8))
    fields: Fields = {
        "step": kinds(half // 4),
        "lane": row % 8 * 4 + half % 4,
        "bits": Field(row // 8, names=("15-0", "31-16")),
        "selector": half % 4 // 2,
    }
    label = "lane {lane}, bits {bits}"
    panel = Panel("codes, for k = 128", fields, label=label, cols="u16", blocks=(8, 2), cell=(124, 18))
    caption = (
        "Each cell is four codes, and shows the lane and the bits that take them. Two columns serve one instruction."
    )
    return Grid(panel, related="lane", caption=caption)


def _launch(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, codes: np.ndarray, b: np.ndarray) -> None:
    (m, n), k = c.shape, b.shape[1]
    tile_m, tile_n, threads = kernel.constants("TILE_M", "TILE_N", "THREADS")
    kernel((m // tile_m, math.ceil(n / tile_n)), threads, (c, a, codes, b, m, n, k))


assign(
    CudaJudge(
        name="sparse_gemm",
        arch="sm_90a",
        cases=[{"m": 16, "n": 8, "k": 64}, {"m": 48, "n": 16, "k": 192}],
        inputs=_operands,
        reference=_product,
        launch=_launch,
        requires=[
            techniques.runs("mma.sp", otherwise="no product is made by `mma.sp`."),
            techniques.multiplies("mma bf16", lambda m, n, k: m * n * k),
        ],
        patterns=[
            _codes_from("Rows g and g + 8 have each other's codes. Row g's belong in the low half.", row_flip=8),
            _codes_from("Row g + 8 has the codes of row g. Its own belong in the high half.", row_mask=~8),
            _codes_from(
                "Both instructions of a step have the first one's codes. Give the second selector 1.", half_mask=~2
            ),
            _codes_from("Every step has the codes of the first.", half_mask=3),
            steps_of_k(32, per_element=2),
        ],
        moral="`wb.compress` builds those words beforehand, so that the library's kernels need only one load for each.",
    ),
    task="""
        Make `c[i][j]` the dot product of row i of a sparse matrix and row j of `b`. m is a multiple of 16, n of 8, and
        k of 64. A warp makes 16 x 8 of `c`, with `mma_sparse<bf16, SELECTOR>(accum, from_a, from_b, word)`.

        `a` has the sparse matrix's stored values, m x k / 2. `codes` has its codes row by row, and not in the order of
        the lanes. Each `u16` has those of four groups, with the lowest group in the lowest bits.
    """,
    picture=_picture,
    hints=[
        "A step of 64 takes 16 words of a row of `a`, 32 of a row of `b`, and four `u16` of a row of `codes`.",
        "Lane `t` of quad `g` takes `u16` number `t` of the step, from rows `g` and `g + 8`. The first is the low half "
        "of its word, and the second the high half.",
        "The fragments are those of `multiply` in this lesson, with longer rows. Both instructions get the same word.",
    ],
    race=Race(
        {"m": 1024, "n": 1024, "k": 1024},
        {"c": (1024, 1024)},
        "give a warp 32 or 64 columns, so that each fragment of A and each word of metadata serves more products. "
        "n may then be less than a tile, so take zeros for the rows of `b` beyond it.",
    ),
)
