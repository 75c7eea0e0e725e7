"""Outer products in ZA: lesson 15."""

from collections.abc import Callable

import numpy as np

from workbench.exercises.checker import expect
from workbench.exercises.judge.judges import ArmJudge
from workbench.exercises.judge.patterns import Result, steps_of_k
from workbench.exercises.judge.trials import Trial, integers, product
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.drawing import kinds
from workbench.runtime.arm.counts import Counts
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Fields, Panel


def _in_za(counts: Counts, trial: Trial) -> None:
    done = counts.totals["outer_products"]
    needed = trial.right["c"].size * int(trial.case.get("k", 1)) / (counts.svl // 32) ** 2
    expect(done >= needed, f"it runs {done} outer products, too few to have made them.")


def _four_tiles(counts: Counts, _: Trial) -> None:
    expect(len(counts.tiles) == 4, f"its outer products go into {len(counts.tiles)} of the four tiles.")
    loads = counts.loads_per_multiply
    expect(loads <= 1, f"its main loop has {loads:.3g} loads for each outer product. Four loads can feed four.")


def _never_cleared(result: Result) -> str | None:
    side = int(result.trial.case["svl"]) // 32
    if (
        not (result.unwritten.any() or result.wrong[:side, :side].any())
        and result.wrong[side:, side:].any(axis=1).all()
    ):
        row, column = result.first
        for block in (side, 2 * side):
            if column >= block and (result.got - result.right)[row, column] == result.got[row, column - block]:
                return "The first block is right, and the next has been added to it. Clear ZA for each block."
    return None


def _blocks(vectors: int, caption: str) -> Callable[[], Grid]:
    """A ragged product at SVL 128, in blocks of so many vectors a side."""

    def picture() -> Grid:
        row, column = np.indices((12, 16))
        outside = (row >= 11) | (column >= 13)
        down, across = row // 4 % vectors, column // 4 % vectors
        fields: Fields = {"tile": kinds(vectors * down + across), "_row": row, "_column": column}
        side, cell = 4 * vectors, (24, 22)
        of_a: Fields = {"vector": kinds(down[:, :1]), "_row": row[:, :1]}
        of_b: Fields = {"vector": kinds(across[:1]), "_column": column[:1]}
        return Grid(
            None,
            Panel("b", of_b, label="", rows="", row_names=[""], faded=outside[:1], blocks=(1, 4), cell=cell),
            Panel("a", of_a, label="", cols="", col_names=[""], faded=outside[:, :1], blocks=(4, 1), cell=cell),
            Panel("c: the tile", fields, label="{tile}", faded=outside, blocks=(side, side), cell=cell),
            columns=2,
            related=("_row", "_column"),
            caption=f"m = 11 and n = 13 at SVL 128, where a vector has four floats. {caption} The predicates turn off "
            "the faded lanes.",
        )

    return picture


def _call_outer(function: Callable[..., None], c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    function(c, a, b, len(a), len(b))


assign(
    ArmJudge(
        name="outer_product",
        cases=[{"m": 8, "n": 8, "svl": 256}, {"m": 11, "n": 13, "svl": 128}, {"m": 35, "n": 18, "svl": 512}],
        inputs=lambda rng, m, n, svl: {"a": integers(rng, m) + 5, "b": integers(rng, n) + 6},
        reference=lambda a, b: {"c": np.outer(a, b)},
        launch=_call_outer,
        requires=[_in_za],
        patterns=[_never_cleared],
        moral="The same code ran at every vector length, and no line of it treats an edge separately.",
    ),
    task="""
        Make `c[i][j] = a[i] * b[j]`, for any m and n and at any vector length. Each block of `c` must come from an
        outer product in ZA. Read and write nothing outside the arrays.

        `svwhilelt_b32(first, end)` is a predicate with lane i on if `first + i < end`. `svld1(predicate, pointer)`
        loads a vector. `svmopa_za32_m(tile, rows, columns, x, y)` adds an outer product to a tile.
        `svst1_hor_za32(tile, row, predicate, pointer)` stores a row of it, and `svzero_za()` clears all tiles.
    """,
    picture=_blocks(1, "Each block of 4 x 4 is made in tile 0, one after another."),
    hints=[
        "Make two predicates: one for the rows from `top` on, and one for the columns from `left` on.",
        "The instruction adds, so clear ZA before each block. Load each vector under its own predicate.",
        "A predicate cuts a stored row short, but the loop must stop by itself: at `side` rows, or at row `m`.",
    ],
)


def _call_gemm(function: Callable[..., None], c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    (m, n), k = c.shape, len(a)
    function(c, a, b, m, n, k)


assign(
    ArmJudge(
        name="gemm_2x2",
        cases=[
            {"m": 16, "n": 16, "k": 4, "svl": 256},
            {"m": 11, "n": 13, "k": 3, "svl": 128},
            {"m": 3, "n": 5, "k": 1, "svl": 1024},
            {"m": 60, "n": 50, "k": 21, "svl": 512},
        ],
        inputs=lambda rng, m, n, k, svl: {"a": integers(rng, k, m), "b": integers(rng, k, n)},
        reference=lambda a, b: {"c": product(a.T, b.T)},
        launch=_call_gemm,
        requires=[_in_za, _four_tiles],
        patterns=[steps_of_k(1, axis=0), _never_cleared],
        moral="One load for each outer product, and no outer product waits for the one before.",
    ),
    task="""
        Compute C = A B in float32, for any sizes and at any vector length. Row p of `a` is column p of A. So C is the
        sum, over p, of the outer products of row p of `a` and row p of `b`.

        Make a block of two vectors a side, in all four tiles. The loop over p may have at most one load for each outer
        product. A block may hang over an edge by more than a whole vector.
    """,
    picture=_blocks(2, "A block has two vectors of a and two of b, and each pair of them has a tile."),
    hints=[
        "You need four predicates: the rows from `top` and from `top + side`, and the columns likewise. One with no "
        "lane on is fine, since nothing is then read or written.",
        "For each p, load two vectors of `a` and two of `b`. Tile 0 takes the first of each, tile 1 the first of `a` "
        "and the second of `b`, and so on.",
        "A tile's number must be a constant. So one turn of the store's loop writes row `i` of all four. Skip tiles "
        "2 and 3 where `top + side + i` is `m` or more.",
    ],
)
