"""Softmax a piece at a time, and then between two products: lesson 17."""

import math

import numpy as np

import workbench as wb
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import Result, like
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import BF16, Inputs, Results, product
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.attention import pictures


def _softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _logits(rng: np.random.Generator, rows: int, columns: int) -> Inputs:
    """Some rows would overflow an exponential, and some would vanish in one. Later logits tend to be larger."""
    levels = np.resize(np.array([0, 150, -150], np.float32), rows)[:, None]
    return {
        "x": rng.standard_normal((rows, columns), np.float32) + np.linspace(0, 3, columns, dtype=np.float32) + levels
    }


def _not_one(result: Result) -> str | None:
    total = result.got[result.first[0]].sum()
    return f"That row adds up to {total:.4g} and not to 1, so `row_sum` is wrong." if abs(total - 1) > 1e-3 else None


def _launch_softmax(kernel: wb.Kernel, out: np.ndarray, x: np.ndarray) -> None:
    (rows, columns), (threads,) = x.shape, kernel.constants("THREADS")
    kernel(math.ceil(rows / (threads // 32)), threads, (out, x, rows, columns))


assign(
    CudaJudge(
        name="online_softmax",
        cases=[{"rows": 6, "columns": 128}, {"rows": 3, "columns": 20}, {"rows": 9, "columns": 1100}],
        inputs=_logits,
        reference=lambda x: {"out": _softmax(x).astype(np.float32)},
        tolerance=1e-4,
        launch=_launch_softmax,
        requires=[
            techniques.moves_at_most(
                "global_read_bytes",
                lambda rows, columns: 2 * 4 * rows * columns,
                "it reads {count} bytes, and two passes over `x` are {limit}.",
            ),
            techniques.streams,
        ],
        patterns=[_not_one],
        moral="A max and a sum stand for all the logits so far, and any two such pairs can be merged.",
    ),
    task="""
        The softmax of a row is `exp(x[j] - row_max) / row_sum`. `row_max` is the row's largest logit, and `row_sum` is
        the sum of `exp(x[j] - row_max)` over the row. Find both in a single pass, so that every lane ends with the
        row's.

        The last line is the second pass, and there must be no third. A row may be too long for shared memory, or
        shorter than a warp. Its logits may be near 150 or -150, where `exp` alone gives infinity or zero.
    """,
    picture=pictures.online_softmax,
    hints=[
        "A sum is relative to its max. When the max rises from `old` to `new`, multiply the sum by `exp(old - new)`.",
        "So two pairs of a max and a sum merge into one: take the larger max, rescale both sums to it, and add them.",
        "One logit `x` is the pair `(x, 1)`. Merge in the columns `lane`, `lane + 32`, and so on. Then merge with the "
        "pair from `__shfl_xor_sync(~0u, ..., apart)`, for `apart` 1, 2, 4, 8 and 16.",
    ],
    race=Race(
        {"rows": 4096, "columns": 4096},
        {"out": (4096, 4096)},
        "load a `float4`, and rescale the sum once for all four.",
    ),
)


def _head(rng: np.random.Generator, queries: int, keys: int) -> Inputs:
    """Later keys are longer, so the row max goes on moving. One query's logits would overflow an exponential."""
    q, k, v = (rng.standard_normal((rows, 64), np.float32) for rows in (queries, keys, keys))
    q[-1] *= 64
    return {"q": q.astype(BF16), "k": (k * np.linspace(1, 2, keys)[:, None]).astype(BF16), "v": v.astype(BF16)}


def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Results:
    return {"o": product(_softmax(product(q, k) / 8), v.T)}


def _never_rescaled(result: Result) -> np.ndarray:
    q, k, v = result.operands.values()
    logits = product(q, k).reshape(len(q), -1, 64).astype(np.float64) / 8
    row_max = np.maximum.accumulate(logits.max(axis=2, keepdims=True), axis=1)
    row_sum = np.exp(logits - row_max[:, -1:]).sum(axis=(1, 2))
    return product(np.exp(logits - row_max).reshape(len(q), -1), v.T) / row_sum[:, None]


def _v_stepped_along_rows(result: Result) -> np.ndarray:
    """Each wgmma of a step reads the step's first 16 rows of V, from 16 elements further on."""
    v = result.operands["v"]
    key, column = np.indices(v.shape)
    return result.given(v=v.ravel()[(key // 64 * 64 + key % 16) * 64 + key % 64 // 16 * 16 + column])


def _wrong_sums(result: Result) -> str | None:
    got, right = (x.reshape(len(x), 8, 4, 2) for x in (result.got, result.right))  # The third axis is a quad's lane.
    factors = (got * right).sum(axis=(1, 3), keepdims=True) / (right**2).sum(axis=(1, 3), keepdims=True)
    if factors.all() and result.equals((factors * right).reshape(result.got.shape)):
        return "A lane's values of a row are all off by one factor, so it divides by the wrong sum."
    return None


def _launch_attention(kernel: wb.Kernel, o: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> None:
    maps = [wb.TensorMap(x, (64, 64), swizzle=128) for x in (q, k, v)]
    kernel(math.ceil(len(q) / 64), 128, (o, *maps, len(q), len(k)))


assign(
    CudaJudge(
        name="attention_tile",
        arch="sm_90a",
        cases=[{"queries": 64, "keys": 64}, {"queries": 100, "keys": 256}],
        inputs=_head,
        reference=_attention,
        tolerance=2e-2,
        launch=_launch_attention,
        requires=[
            techniques.multiplies("wgmma bf16", lambda queries, keys: 4 * queries * keys * 64),
            techniques.moves_at_most(
                "global_write_bytes",
                lambda queries, keys: 4 * queries * 64,
                "it writes {count} bytes, and `o` has {limit}. The scores must not reach global memory.",
            ),
        ],
        patterns=[
            like(_never_rescaled, "O keeps the weights of an old row max. Rescale it whenever the max moves."),
            like(
                lambda result: result.given(q=result.operands["q"].astype(np.float32) * 8),
                "The scores were not divided by 8, the square root of the dimension.",
            ),
            like(_v_stepped_along_rows, "V's descriptor moves on by 32 bytes, as K's does. It must move by 16 rows."),
            _wrong_sums,
        ],
        moral="That is FlashAttention: the scores never left their registers.",
    ),
    task="""
        Compute O = softmax(Q K^T / 8) V for one head of dimension 64, with no mask. `keys` is a multiple of 64. The
        loads and the first product are given. Write the online softmax on its accumulators, the second product, and the
        final division.

        `pack<bf16>(first, second)` rounds two weights into a register. The second product is
        `wgmma<bf16, Major::MN>(acc_o, registers, descriptor, true)`. It takes its A from four registers. Its B is 16
        rows of V, which is MN-major since a row runs along N. `describe` serves for that too.
    """,
    picture=pictures.attention_tile,
    hints=[
        "For each of the two rows, take the max of the thread's 16 scores and the old max, and then `quad_max`. "
        "Multiply the row's sum and its 16 values of O by `exp((old - new) / 8)`.",
        "Accumulators `2 * i` and `2 * i + 1` make register `i` of P. Registers 0 to 3 go with rows 0 to 15 of V, and "
        "each further wgmma starts `16 * 128` bytes on.",
        "Pack all of P and call `fence_operands(acc_o)` before `wgmma_fence()`. Each lane may keep its own part of "
        "a row's sum until the end, when one `quad_sum` joins them.",
    ],
    race=Race(
        {"queries": 32768, "keys": 4096},
        {"o": (32768, 64)},
        "add a ring for K and V, and a second warpgroup that shares them.",
    ),
)
