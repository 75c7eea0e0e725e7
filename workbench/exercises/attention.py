"""The exercises of lesson 17."""

from collections.abc import Callable
from functools import cache

import numpy as np

import workbench as wb
from workbench import kernels
from workbench.exercises.checker import exercise, expect
from workbench.kernels.ops.attention import mla
from workbench.kernels.ops.attention.operands import exponent_scale


def causal_steps(queries: int, keys: int, tile: int, step: int) -> int:
    total = 0
    for first in range(0, queries, tile):
        seen = min(first + tile, queries, keys)  # by the tile's last query
        total += -(-seen // step)
    return total


@cache
def _steps_taken(queries: int, keys: int, tile: int) -> int:
    q, k = np.ones((1, 1, queries, 64), np.float16), np.ones((1, 1, keys, 64), np.float16)
    with wb.watch() as runs:
        kernels.attention(q, k, k, causal=True, config=kernels.AttentionConfig(64, tile, 128))
    return runs[-1].report.counts["flops"] // (4 * tile * 128 * 64)


@exercise(
    "causal-steps",
    hint="Go tile by tile. A tile needs every key that its last query sees, but there may be fewer keys than that. "
    "Round up to whole steps.",
    stub=lambda queries, keys, tile, step: (queries // tile) * (keys // step) // 2,
    solution=causal_steps,
)
def _(answer: Callable[..., int]) -> str:
    for queries, keys, tile in (384, 384, 128), (384, 384, 192), (200, 400, 192), (400, 130, 128):
        said, taken = answer(queries, keys, tile, 128), _steps_taken(queries, keys, tile)
        expect(
            said == taken,
            f"For {queries} queries and {keys} keys, in tiles of {tile} and steps of 128, you predict {said} steps, "
            f"but the kernel took {taken} in the simulator.",
        )
    return "The kernel took exactly those steps. With equal lengths the diagonal makes it more than half of them all."


def most_keys(dim: int, registers: int) -> int:
    spare = registers - 32 - dim // 2  # after the rest, and O
    return spare * 4 // 3 // 16 * 16  # a key takes half a register in S and a quarter in P


@exercise(
    "most-keys",
    hint="A warpgroup has 128 threads for 64 rows. So each column of a float32 matrix takes half a register a thread, "
    "and each of a 16-bit one a quarter. O has `dim` columns; S and P have one for each key.",
    stub=lambda dim, registers: 256,
    solution=most_keys,
)
def _(answer: Callable[..., int]) -> str:
    for dim, queries in (128, 128), (64, 192), (128, 192), (64, 128):
        config = kernels.AttentionConfig(dim, queries, 16, stages=2)
        said = answer(dim, config.register_limit)
        case = f"For dimension {dim} and {config.register_limit} registers you say {said} keys"
        refusal = _refusal(config, said)
        expect(not refusal, f"{case}. {refusal}")
        expect(_refusal(config, said + 16), f"{case}, but {said + 16} fit too.")
    return "With three consumers at dimension 128, a step has at most 80 keys. That is the library's default there."


def _refusal(config: kernels.AttentionConfig, keys: int) -> str:
    try:
        config.but(keys=keys)
    except kernels.ConfigError as error:
        return str(error)
    return ""


def merge(row_max: np.ndarray, row_sum: np.ndarray, acc_o: np.ndarray) -> np.ndarray:
    row_scale = np.exp2(row_max - row_max.max())  # to the largest row max, so that nothing overflows
    return row_scale @ acc_o / (row_scale @ row_sum)


@cache
def _decoded(size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One head's parts, as three shares left them, and what the kernel merged them into."""
    rng = np.random.default_rng(17)
    q, keys = (size * rng.standard_normal((1, 1, mla.DIM))), rng.standard_normal((1, 5 * mla.KEYS, mla.DIM))
    arrays = [q.astype(np.float16), keys.astype(np.float16), np.array([5 * mla.KEYS])]
    result = kernels.plan_mla_decode(*arrays, shares=3).run(arrays)
    divided, states = (array[:, 0].astype(np.float64) for array in arrays[-2:])
    return states[:, 0] * exponent_scale(None, mla.DIM), states[:, 1], divided * states[:, 1:], result[0, 0]


@exercise(
    "merge-parts",
    hint="A part's weights are 2^(score - its row max). Rescale every part to one row max, its O and its row sum "
    "alike; add; divide once. Which row max keeps 2^x from overflowing?",
    stub=lambda row_max, row_sum, acc_o: (acc_o / row_sum[:, None]).mean(axis=0),
    solution=merge,
)
def _(answer: Callable[..., np.ndarray]) -> str:
    for size in 2, 2000:
        row_max, row_sum, acc_o, merged = _decoded(size)
        with np.errstate(all="ignore"):
            said = np.asarray(answer(row_max.copy(), row_sum.copy(), acc_o.copy()), np.float64)
        expect(said.shape == merged.shape, f"The result has the shape {merged.shape}, not {said.shape}.")
        column = np.argmin(close := np.isclose(said, merged, rtol=2e-3, atol=1e-4))
        expect(
            close.all(),
            f"With the row maxima {', '.join(f'{top:.1f}' for top in row_max)}, you give {said[column]:.4g} in "
            f"column {column}, but the kernel gave {merged[column]:.4g} in the simulator.",
        )
    return "That is what the second kernel made of the first one's parts, with ordinary logits and with huge ones."
