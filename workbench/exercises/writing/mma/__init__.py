"""From one `ldmatrix` to a GEMM on `mma.sync`: lessons 04 and 05."""

import math
from functools import partial

import numpy as np

import workbench as wb
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import Result, like, steps_of_k
from workbench.exercises.judge.trials import BF16, Inputs, Results, product
from workbench.exercises.writing import drawing
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.mma import pictures
from workbench.exercises.writing.products import cube, flops, gemm_judge

_LDMATRIX = techniques.runs("ldmatrix", otherwise="no fragment is loaded by `ldmatrix`.")
_MMA = techniques.multiplies("mma bf16", flops)


def _tile(rng: np.random.Generator) -> Inputs:
    """1,024 different numbers."""
    return {"a": (0x3F80 + rng.permutation(1024)).astype(np.uint16).view(BF16).reshape(16, 64)}


def _fragments(a: np.ndarray) -> Results:
    held, out = drawing.held_by(16, 64), np.empty((32, 32), a.dtype)
    lane, value = (held[name].values[..., 0].astype(int) for name in ("lane", "value"))
    out[lane, value] = a
    return {"out": out}


def _launch_one_warp(kernel: wb.Kernel, out: np.ndarray, a: np.ndarray) -> None:
    kernel(1, 32, (out, a))


assign(
    CudaJudge(
        name="load_fragments",
        cases=[{}, {}],
        inputs=_tile,
        reference=_fragments,
        launch=_launch_one_warp,
        requires=[_LDMATRIX, techniques.conflict_free],
        patterns=[
            like(
                lambda result: result.right.reshape(32, 4, 2, 2, 2).swapaxes(2, 3).reshape(32, 32),
                "Registers 1 and 2 have changed places. The second matrix is the lower left one, not the upper right.",
            )
        ],
        moral="Every `mma.sync` kernel from here on loads both of its operands with this one function.",
    ),
    task="""
        A tile of 16 x 64 is already in shared memory, with the 128-byte swizzle. Write `load_fragment`, which loads a
        16 x 16 piece of it as the A operand of `mma.m16n8k16`. Call it for each of the four pieces.

        Lane `l` writes register `i` of piece `p` to `out[16 * l + 4 * p + i]`. The check reads `out` as 32 x 32 values
        of 16 bits. The loads must be `ldmatrix`, with no bank conflicts: call `ldmatrix_x4(fragment, address)`.
    """,
    picture=pictures.load_fragments,
    hints=[
        "`ldmatrix_x4` loads four 8 x 8 matrices. Lane `l` gives the address of row `l % 8` of matrix `l / 8`.",
        "Matrices 0 to 3 are the upper left, the lower left, the upper right and the lower right of the piece.",
        "So lane `l` points at row `row + l % 16` and column `k + l / 16 * 8`. `address_of` applies the swizzle.",
    ],
)


def _neighbours_paired(result: Result) -> np.ndarray:
    """The product if each 16 x 16 piece of `b` had its upper right and lower left matrices exchanged."""
    b = result.operands["b"]
    if b.shape[0] % 16 or b.shape[1] % 16:
        return np.empty(0)
    return result.given(b=b.reshape(len(b) // 16, 2, 8, -1, 2, 8).swapaxes(1, 4).reshape(b.shape))


_PAIRS = "B's registers are paired wrongly. Registers 0 and 2 go together, for 8 columns of C, and so do 1 and 3."
_judge = partial(gemm_judge, patterns=[like(_neighbours_paired, _PAIRS), steps_of_k(16)])


def _launch_mma_tile(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    kernel(1, 32, (c, a, b, a.shape[1]))


assign(
    _judge(
        name="mma_tile",
        cases=[{"m": 16, "n": 16, "k": k} for k in (16, 48, 64)],
        reference=lambda a, b: {"c": product(a, b)},
        launch=_launch_mma_tile,
        requires=[_MMA, _LDMATRIX],
        moral="That is a whole product on the tensor cores. A GEMM is this with more warps, and a longer loop.",
    ),
    task="""
        One warp computes `c[i][j]`, the sum over k of `a[i][k] * b[j][k]`. So B is stored N x K: a row of `b` is a
        column of B. K is a multiple of 16.

        Load with `load_fragment`, and multiply with `mma_m16n8k16<bf16>(accum, a, b0, b1)`. That adds to four floats
        from `accum` on. `a` is a fragment, and `b0` and `b1` are two registers of B. `accum_row(i)` and
        `accum_column(i)` say where accumulator `i` belongs.
    """,
    picture=pictures.mma_tile,
    hints=[
        "One instruction makes only 8 columns of C. So it takes two for each 16 of K, and 8 accumulators.",
        "`load_fragment` serves B too. Its 16 rows are 16 columns of C, enough for both instructions.",
        "Registers 0 and 2 of B's fragment have its rows 0 to 7, and go with `accum`. Registers 1 and 3 go with "
        "`accum + 4`.",
    ],
)


def _launch_gemm(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    kernel((math.ceil(m / tile_m), math.ceil(n / tile_n)), threads, (c, a, b, m, n, k), shared_mem=shared)


_CASES = [{"m": 128, "n": 128, "k": 128}, {"m": 20, "n": 8, "k": 8}, {"m": 140, "n": 72, "k": 392}]

assign(
    _judge(
        name="mma_gemm",
        cases=_CASES,
        launch=_launch_gemm,
        requires=[_MMA, _LDMATRIX, techniques.conflict_free],
        moral="You have written a GEMM on the tensor cores, for matrices of any size.",
    ),
    task="""
        Compute C = A B in bf16, with float32 sums. `a` is m x k, `b` is n x k, and `c` is m x n. `n` and `k` are
        multiples of 8. A block makes one tile of C, and walks along K in steps of 64.

        Write a warp's products for one step, the loop over the steps, and the store. Tiles may hang over every edge.
        `store_pair(pointer, first, second)` rounds and writes two neighbours. You may change the constants, since the
        launch reads them. Shared memory must have no bank conflicts.
    """,
    picture=lambda: drawing.block_product(128, 64, 16, "warp"),
    hints=[
        "`multiply_stage` is the loop of `mma_tile`, with a second loop inside it over each 16 rows of B. This warp's "
        "rows of A start at `threadIdx.x / 32 * 16`, and B's tile starts at `stage + A_BYTES`.",
        "A step needs two barriers. The first says that the stage is full. The second says that all have read it.",
        "`copy_rows` fills what lies outside with zeros, so only the store needs a test. Accumulators `i` and `i + 1` "
        "are neighbours, for even `i`.",
    ],
    race=cube("load the next step while you multiply this one. That is `staged_gemm`."),
)

assign(
    _judge(
        name="staged_gemm",
        cases=_CASES,
        launch=_launch_gemm,
        requires=[_MMA, techniques.loads_by("cp.async"), techniques.loads_ahead(0.4)],
        moral="This is how a GEMM is written for an A100, and for every card without TMA.",
    ),
    task="""
        The product of `mma_gemm`, with several stages. Copy with `cp_async_16(to, from, bytes)`, which does not wait.
        It reads `bytes` bytes, here 16 or 0, and fills the rest of the 16 with zeros.

        `cp_async_commit()` closes a thread's copies into a group. `cp_async_wait<N>()` returns when at most N of that
        thread's groups are unfinished. Later steps' copies must be in flight while a step is multiplied. K may have
        fewer steps than there are stages.
    """,
    picture=lambda: drawing.ring(3, "Three stages and seven steps. Step s always uses stage s % 3."),
    hints=[
        "`start_rows` is `copy_rows` with one `cp_async_16` in place of the load and the store.",
        "Before the loop, start the first `STAGES - 1` steps, with a commit after each. In the loop: wait, "
        "`__syncthreads()`, start one more step, and multiply.",
        "`cp_async_wait<STAGES - 2>()` is right only if every step commits a group. So commit an empty one when no "
        "step is left to start.",
    ],
    race=cube("give each warp 32 or 64 rows, so that each fragment of B serves more products."),
)
