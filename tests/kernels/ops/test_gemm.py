import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16, assert_close, assert_product, bits, normal, pair, sum_error, wide
from workbench import kernels
from workbench.kernels import GemmConfig
from workbench.runtime import describe

SMALL = {
    "mma": GemmConfig("mma", (32, 64, 32)),
    "wgmma": GemmConfig(tile=(64, 64, 64), store="tma", persistent=True, max_blocks=2),
}
forms = pytest.mark.parametrize("config", SMALL.values(), ids=SMALL)


def check(place, a, b, **options):
    assert_product(place.host(kernels.gemm(*place(a, b), **options)), a, b)


@forms
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_every_memory_order_is_read_in_place(place, config, orders):
    a, b = pair(72, 88, 104, np.float16 if orders[0] == "F" else BF16, orders)
    with wb.watch() as runs:
        check(place, a, b, config=config)
    assert len(runs) == 1


@forms
@pytest.mark.parametrize("k", [8, 64, 128, 192, 456])
def test_fewer_steps_than_stages_and_more(place, config, k):
    check(place, *pair(136, 72, k), config=config)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 200, 72), (200, 1, 72), (3, 5, 7), (65, 67, 69), (16, 24, 4096)])
def test_default_configuration(place, shape):
    check(place, *pair(*shape))


@forms
def test_slices(place, config):
    whole_a, whole_b = normal((90, 144), seed=1), normal((144, 96), seed=2)
    there_a, there_b = place(whole_a, whole_b)
    for in_a, in_b, launches in [
        (np.s_[3:40, 8:75], np.s_[5:72, 16:51], 1),  # aligned rows of odd length, with live data beside them
        (np.s_[3:40, 1:68], np.s_[5:72, 16:51], 2),
        (np.s_[::2, ::3], np.s_[::3, 1::2], 3),
    ]:
        with wb.watch() as runs:
            result = kernels.gemm(there_a[in_a], there_b[in_b], config=config)
        assert_product(place.host(result), whole_a[in_a], whole_b[in_b])
        assert len(runs) == launches


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 60))])
def test_prefetching_at_any_shape_order_and_swizzle(place, seed):
    rng = random.Random(seed)
    tile = *rng.choice([(64, 64), (64, 128), (128, 128), (256, 64), (128, 256)]), rng.choice([32, 64])
    options = {"stages": rng.choice([2, 3]), "swizzle": rng.choice([0, 32, 64, 128]), "split_k": rng.choice([1, 1, 3])}
    options |= {"persistent": True, "max_blocks": rng.choice([1, 2, None])} if seed % 5 % 2 else {}
    orders, sides = ["CC", "CF", "FC", "FF"][seed % 4], [8 * rng.randint(2, 36) for _ in "mnk"]
    m, n, k = (side - rng.randint(1, 7) * (seed % 3 == 0) for side in sides)  # An edge may cut 16 bytes in two.
    a, b = place(*pair(*sides, BF16, orders))
    result = kernels.gemm(a[:m, :k], b[:k, :n], config=GemmConfig("mma_prefetch", tile, **options))
    assert_product(place.host(result), place.host(a)[:m, :k], place.host(b)[:k, :n])


def test_reversed_and_broadcast_operands():
    a, b = normal((20, 40))[::-1, ::-1], np.broadcast_to(normal(24, seed=1), (40, 24))
    assert_product(kernels.gemm(a, b, config=SMALL["wgmma"]), a, b)


def test_vectors_lose_their_axis_as_in_matmul(place):
    matrix, vector = normal((40, 40)), normal(40, seed=1)
    for a, b in [(matrix, vector), (vector, matrix), (vector, vector)]:
        check(place, a, b, config=SMALL["wgmma"])


@pytest.mark.parametrize("shape", [(0, 5, 8), (5, 0, 8), (0, 0, 0), (5, 6, 0)])
def test_empty_shapes(place, shape):
    bias = normal(shape[1])
    result = place.host(kernels.gemm(*place(*pair(*shape), bias)))
    assert result.dtype == BF16
    assert np.array_equal(result, np.broadcast_to(bias, shape[:2]))


@forms
@pytest.mark.parametrize("split_k", [2, 3, 50])
def test_split_k(place, config, split_k):
    a, b = pair(70, 37, 328)
    first, second = (place.host(kernels.gemm(*place(a, b), config=config.but(split_k=split_k))) for _ in range(2))
    assert_product(first, a, b)
    assert np.array_equal(bits(first), bits(second))


@forms
@pytest.mark.parametrize("window", [np.s_[2:72, 8:45], np.s_[2:72, 3:40], np.s_[2:72, 0:74:2]], ids=str)
def test_out_is_filled_and_nothing_beside_it(place, config, window):
    a, b = pair(70, 37, 40)
    whole = place(np.full((80, 80), 7, BF16))
    out = whole[window]
    assert kernels.gemm(*place(a, b), config=config, out=out) is out
    after = place.host(whole).copy()
    assert_product(after[window], a, b)
    after[window] = 7
    assert (after == 7).all()


def test_column_major_out(place):
    a, b = pair(72, 40, 40)
    out = place(np.zeros((72, 40), BF16, order="F"))
    assert_product(place.host(kernels.gemm(*place(a, b), out=out)), a, b)


def test_out_may_be_an_operand(place):
    a, b = pair(136, 136, 136)
    there_a, there_b, other = place(a.copy(), b, np.zeros_like(a))
    kernels.gemm(there_a, there_b, out=other, config=SMALL["wgmma"])  # the same geometry, without the overlap
    kernels.gemm(there_a, there_b, out=there_a, config=SMALL["wgmma"])
    assert_product(place.host(there_a), a, b)


def test_each_call_copies_just_the_operand_that_its_out_overlaps(place):
    a, b = pair(72, 72, 72)
    for target in 0, 1, 2, 0:
        given = place(a.copy(), np.ascontiguousarray(b), np.zeros_like(a))
        with wb.watch() as runs:
            kernels.gemm(*given[:2], out=given[target], config=SMALL["wgmma"])
        assert [run.name for run in runs[:-1]] == ["repack"] * (target < 2)
        assert_product(place.host(given[target]), a, b)


FLIPPED = GemmConfig(tile=(64, 88, 64), store="tma", transposed=True, persistent=True, max_blocks=2)
SUMMED = GemmConfig(tile=(64, 8, 64), store="tma", transposed=True, split_k=3, reduce="cluster")


@pytest.mark.parametrize(
    ("shape", "config"),
    [
        ((100, 136, 72), FLIPPED.but(store="deferred")),
        ((5, 104, 520), SUMMED),
        ((70, 45, 264), SUMMED.but(tile=(128, 48, 64), transposed=False, split_k=4)),  # 5 steps make 3 parts
        ((131, 72, 264), SMALL["wgmma"].but(cluster=(2, 2), max_blocks=4, stages=2)),  # shares wholly outside
    ],
    ids=str,
)
def test_one_launch_transposes_sums_and_stops_at_the_edge(place, shape, config):
    (a, b), bias = pair(*shape), normal(shape[1], seed=3)
    with wb.watch() as runs:
        result = place.host(kernels.gemm(*place(a, b, bias), config=config))
    assert len(runs) == 1
    assert_close(result, wide(a) @ wide(b) + wide(bias), sum_error(a, b))


def test_a_transposed_result_leaves_by_tma_and_missing_rows_are_not_loaded():
    a, b = pair(20, 64, 128)
    assert "cp.async.bulk.tensor.3d.global" in kernels.plan_gemm(a, b, config=FLIPPED).kernel.ptx
    assert FLIPPED.shared_tile("B").last_map(describe(a)).box == (20, 64)


KEEPING = GemmConfig(tile=(64, 64, 64), stages=4, persistent=True, store="tma", keep_b=True)


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        ((600, 136, 200), {"max_blocks": 7, "pingpong": True}),
        ((600, 136, 104), {"max_blocks": 2}),  # fewer blocks than columns, and two tiles a lap
        ((136, 600, 40), {"max_blocks": 4, "transposed": True, "store": "deferred"}),
        ((600, 136, 256), {"max_blocks": 8, "cluster": (2, 2)}),
    ],
    ids=str,
)
def test_keep_b(place, shape, changes):
    check(place, *pair(*shape), config=KEEPING.but(**changes))


def test_keep_b_loads_b_once_a_block():
    a, b = pair(512, 128, 256)
    with wb.watch() as runs:
        kernels.gemm(a, b, config=KEEPING.but(max_blocks=2))
    assert runs[0].report.counts["global_read_bytes"] == 2 * a.nbytes + b.nbytes
    with pytest.raises(kernels.ConfigError, match="K has 3 steps, and there are 4 stages"):
        kernels.gemm(*pair(64, 64, 192), config=KEEPING)


def test_torch_on_the_host_gives_torch():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(x.astype(np.float32)).bfloat16() for x in pair(24, 40, 32))
    result = kernels.gemm(a, b, out_dtype=torch.float32, config=SMALL["mma"])
    torch.testing.assert_close(result, a.float() @ b.float())


def random_config(rng):
    while True:
        form = rng.choice(["cuda_cores", "mma", "wgmma_simple", *["wgmma"] * 5])
        unit_m, unit_n = (64, 8) if "wgmma" in form else (16, 16)
        tile = rng.randrange(unit_m, 257, unit_m), rng.randrange(unit_n, 257, unit_n), rng.choice([16, 32, 48, 64, 128])
        options = {"band": rng.randint(1, 3), "split_k": rng.choice([1, 1, 2, 3]), "transposed": rng.random() < 0.3}
        if form == "wgmma":
            options |= {
                "cluster": rng.choice([(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)]),
                "store": rng.choice(["direct", "tma", "deferred"]),
            }
            if rng.random() < 0.2:
                options |= {"cluster": (1, 1), "split_k": rng.randint(2, 8), "reduce": "cluster"}
            elif rng.random() < 0.8:
                options |= {"persistent": True, "max_blocks": 4, "pingpong": rng.random() < 0.5}
        try:
            return GemmConfig(form, tile, rng.randint(1, 5), rng.choice([0, 32, 64, 128]), **options)
        except kernels.ConfigError:
            continue


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 120))])
def test_random_configurations(place, seed):
    rng = random.Random(seed)
    config = random_config(rng)
    shape = [rng.randrange(8, limit, rng.choice([1, 8, 8])) for limit in (500, 400, 200)]
    orders = "".join(rng.choice(list(itertools.product("CF", repeat=2))))
    out_dtype = rng.choice([None, None, np.float32, np.int8])
    check(place, *pair(*shape, rng.choice([BF16, np.float16]), orders), config=config, out_dtype=out_dtype)


@pytest.mark.large
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("config", [None, GemmConfig("mma"), GemmConfig()], ids=str)
@pytest.mark.parametrize("shape", [(66000, 33000, 64), (66000, 33001, 64), (66000, 24, 33000), (66000, 24, 33001)])
def test_more_than_2_to_the_31_elements(config, shape):
    import torch

    m, n, k = shape
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    rows = [0, m // 2, m - 1]
    assert_product(*wb.to_host(kernels.gemm(a, b.T, config=config)[rows], a[rows], b.T))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"b": normal((9, 8))}, ValueError, "K is 8 and 9"),
        ({"a": np.ones((), BF16)}, ValueError, "it has no axis"),
        ({"a": normal((8, 8), np.float32)}, TypeError, "`a` must be bfloat16 or float16, not float32"),
        ({"a": normal((8, 8), np.float16)}, TypeError, "one type"),
        ({"a": [[1.0]]}, TypeError, "not list"),
        ({"a": np.broadcast_to(normal(8), (2**31, 8))}, ValueError, "A side may have at most"),
        ({"bias": normal(7)}, ValueError, "`bias` has the shape"),
        ({"c": normal((8, 8), np.float64)}, TypeError, "`c` must be"),
        ({"beta": 2}, ValueError, "no `c`"),
        ({"activation": "tanh"}, ValueError, "pass `epilogue=`"),
        ({"out_scale": np.ones(8)}, TypeError, "`out_scale` is a number"),
        ({"out_dtype": np.int32}, TypeError, "`out_dtype` must be"),
        ({"out": normal((8, 9))}, ValueError, r"`out` is bfloat16 of shape \(8, 9\)"),
        ({"out": np.broadcast_to(normal(8), (8, 8))}, ValueError, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(normal(64, np.float16), (8, 8), (4, 2))}, ValueError, "share memory"),
        ({"config": {"stages": 2}}, TypeError, "GemmConfig"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        kernels.gemm(**{"a": normal((8, 8)), "b": normal((8, 8)), **arguments})


def test_the_manuals_examples_run(capsys):
    page = (Path(__file__).parents[3] / "docs" / "kernels.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert wb.to_host(names["c"]).min() == 0
    assert not np.triu(wb.to_host(names["masked"]), 1).any()
    assert str(names["plan"].config) in capsys.readouterr().out
