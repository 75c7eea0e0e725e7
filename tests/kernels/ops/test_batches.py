import random

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16
from workbench import kernels
from workbench.kernels import GemmConfig

CONFIGS = [
    GemmConfig("mma", (32, 32, 32)),
    GemmConfig("mma", (32, 32, 32), split_k=2, transposed=True),
    GemmConfig("wgmma_simple", (64, 32, 32), swizzle=64),
    GemmConfig(tile=(64, 32, 32), swizzle=64, store="tma", persistent=True, max_blocks=3, pingpong=True),
    GemmConfig(tile=(64, 64, 32), swizzle=64, store="deferred", persistent=True, max_blocks=2, cluster=(2, 1)),
    GemmConfig(tile=(64, 32, 32), swizzle=64, store="tma", split_k=2),
    None,
]


def whole_numbers(shape, seed=0, dtype=BF16):
    """Small enough for every sum to be exact."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def product(a, b):
    return a.astype(float) @ b.astype(float)


@pytest.mark.parametrize("config", CONFIGS, ids=str)
def test_each_operand_is_broadcast_along_an_axis_and_read_in_place(place, config):
    a, b, c = whole_numbers((2, 1, 72, 40), 1), whole_numbers((3, 40, 48), 2), whole_numbers((3, 1, 48), 3)
    with wb.watch() as runs:
        result = kernels.gemm(*place(a, b), c=place(c, c)[0], config=config)
    assert np.array_equal(place.host(result), product(a, b) + c)
    assert not any("repack" in str(run) for run in runs)


@pytest.mark.parametrize(
    ("a", "b"),
    [((8,), (3, 8, 8)), ((3, 8, 8), (8,)), ((0, 8, 8), (8, 8)), ((2, 8, 0), (2, 0, 8)), ((1, 1, 8, 8), (8, 8))],
)
def test_vectors_and_empty_axes_follow_matmul(place, a, b):
    a, b = whole_numbers(a, 1), whole_numbers(b, 2)
    result = place.host(kernels.gemm(*place(a, b), config=CONFIGS[0]))
    assert result.shape == product(a, b).shape
    assert np.array_equal(result, product(a, b))


@pytest.mark.parametrize(
    ("a", "b", "batch", "rows"),
    [((2, 3, 8, 16), (16, 8), 1, 48), ((2, 3, 8, 16), (2, 1, 16, 8), 2, 24), ((2, 3, 8, 16), (2, 3, 16, 8), 6, 8)],
)
def test_products_that_share_their_b_become_one(a, b, batch, rows):
    plan = kernels.plan_gemm(whole_numbers(a), whole_numbers(b), config=CONFIGS[0])
    assert (plan.batch, plan.shape) == (batch, (rows, 8, 16))


def test_an_epilogues_row_counts_within_its_own_product():
    a, b = whole_numbers((3, 8, 16)), whole_numbers((16, 8))
    below = "__device__ float epilogue(float x, float, int row, int column) { return column <= row ? x : 0; }"
    assert np.array_equal(kernels.gemm(a, b, epilogue=below, config=CONFIGS[0]), np.tril(product(a, b)))


def test_out_may_be_an_operand():
    a, b = whole_numbers((3, 40, 40), 1), whole_numbers((3, 40, 40), 2)
    expected = product(a, b)
    assert np.array_equal(kernels.gemm(a, b, out=b, config=CONFIGS[0]), expected)


def test_b_is_kept_only_where_the_products_share_it():
    config = GemmConfig(tile=(64, 32, 64), stages=2, persistent=True, max_blocks=2, keep_b=True)
    a, b = whole_numbers((3, 80, 64), 1)[:, :72], whole_numbers((3, 64, 64), 2)
    assert np.array_equal(kernels.gemm(a, b[0], config=config), product(a, b[0]))
    with pytest.raises(kernels.ConfigError, match="a B of its own"):
        kernels.gemm(a, b, config=config)


def test_bad_batches_are_named():
    a = whole_numbers((2, 8, 8))
    with pytest.raises(ValueError, match="batch axes differ"):
        kernels.gemm(a, whole_numbers((3, 8, 8)))
    out = np.lib.stride_tricks.as_strided(np.zeros(128, np.float32), (2, 8, 8), (128, 32, 4))
    with pytest.raises(ValueError, match="share memory"):
        kernels.gemm(a, a, out=out)


def scattered(rng, shape, dtype=BF16):
    """An array of this shape whose axes lie in any order, some of them sliced or reversed; and all of its memory."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.6 else range(len(shape))
    whole = whole_numbers([shape[axis] + rng.choice([0, 0, 0, 1, 8]) for axis in order], rng.randrange(99), dtype)
    view = whole.transpose(np.argsort(order))[tuple(slice(side) for side in shape)]
    return view[tuple(slice(None, None, rng.choice([1] * 7 + [-1])) for _ in shape)], whole


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 100))])
def test_any_axes_in_any_order(seed):
    rng = random.Random(seed)
    batch = [rng.choice([1, 2, 2, 3]) for _ in range(rng.randint(1, 4))]
    m, n, k = (rng.choice([1, 8, 24, 35, 72]) for _ in range(3))

    def broadcast(*sides):
        return scattered(rng, [side if rng.random() < 0.7 else 1 for side in batch] + list(sides))[0]

    a, b, bias = broadcast(m, k), broadcast(k, n), whole_numbers(n)
    expected = product(a, b)
    c = scattered(rng, expected.shape[rng.randrange(expected.ndim) :])[0]
    out, around = scattered(rng, expected.shape, rng.choice([BF16, np.float32]))
    out[...] = expected + c + bias
    wanted = around.copy()
    out[...] = 77
    kernels.gemm(a, b, bias, c=c, out=out, config=rng.choice(CONFIGS))
    assert np.array_equal(around, wanted)
