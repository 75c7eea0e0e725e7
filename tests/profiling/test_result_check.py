"""The result check of `measure`: what is wrong fails whatever stands beside it, and what is right passes."""

import ml_dtypes
import numpy as np
import pytest
import torch

from workbench import profiling
from workbench.profiling.timing import tolerances
from workbench.profiling.timing.result_check import difference

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.fixture(params=["numpy", "torch"])
def differs(request):
    def tensor(x):
        return torch.from_numpy(x.astype(np.float64)).to(getattr(torch, x.dtype.name))

    convert = tensor if request.param == "torch" else np.asarray
    return lambda result, expected, *tolerance: difference(convert(result), convert(expected), *tolerance)


def test_a_mask_fill_does_not_approve_the_rest():
    scores = normal(64, 64).astype(np.float32)
    scores[0, 1:] = -1e9
    wrong = np.where(scores == -1e9, scores, np.float32(12345))
    with pytest.raises(profiling.WrongResult, match="4,033 of 4,096"):
        profiling.measure({"ours": lambda: wrong, "peer": lambda: scores})


def masks(shape):
    yield np.arange(np.prod(shape)).reshape(shape) == 1
    for share in 0.1, 0.5, 0.97:
        yield np.random.default_rng(1).random(shape) < share
    if len(shape) > 1:
        yield ~np.broadcast_to(np.tri(*shape[-2:], dtype=bool), shape)


@pytest.mark.parametrize("shape", [(2,), (5,), (999,), (48, 48), (300, 2), (2, 3, 16, 16)], ids=str)
@pytest.mark.parametrize("fill", [-1e4, -1e9, -3e38, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_one_wrong_element_is_found_beside_any_fill(differs, shape, fill, dtype):
    for mask in masks(shape):
        if mask.all() or (fill == -1e4 and mask.size < 4):
            continue
        right = (normal(*shape) + np.where(mask, fill, 0)).astype(dtype)
        for at in np.flatnonzero(~mask)[[0, -1]]:
            wrong = right.copy()
            wrong.flat[at] += 1
            assert differs(wrong, right).startswith("1 of")


@pytest.mark.parametrize("share", [0.001, 0.05, 0.2, 0.5, 0.8])
@pytest.mark.parametrize("shape", [(5000,), (100, 100)], ids=str)
@pytest.mark.parametrize("rest", [0, 1])
def test_huge_elements_of_many_values(differs, share, shape, rest):
    huge = np.random.default_rng(1).random(shape) < share * (1 if rest else 0.1)
    right = np.where(huge, 1e12 * normal(*shape, seed=2), rest * normal(*shape)).astype(np.float32)
    found = differs(np.where(huge, right, right + 1), right).split()[0]
    assert int(found.replace(",", "")) >= (1 if share < 0.1 else 0.9) * (~huge).sum()


def test_a_mask_of_zeros_and_fills(differs):
    right = np.where(np.tri(32), 0, -1e9).astype(np.float32)
    assert differs(right + np.float32(0.5), right).startswith("528 of")


@pytest.mark.parametrize("axes", ["rows", "columns", "both", "one row", "one column"])
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_rows_and_columns_of_very_different_scale(differs, axes, dtype, monkeypatch):
    monkeypatch.setattr(tolerances, "PIECE", 5000)
    wild, lone, flat = 10 ** np.linspace(-6, 6, 128), np.r_[1e-6, np.ones(127)], np.ones(128)
    rows, columns = {
        "rows": (wild, flat),
        "columns": (flat, wild),
        "both": (wild, wild),
        "one row": (lone, flat),
        "one column": (flat, lone),
    }[axes]
    a, b = (normal(128, 256) * rows[:, None]).astype(np.float32), (normal(256, 128, seed=1) * columns).astype("f4")
    halves = [(a[:, k : k + 128] @ b[k : k + 128]).astype(dtype) for k in (0, 128)]
    got, right = halves[0] + halves[1], a.astype(float) @ b
    assert differs(got, right) is None
    got[0, 0] += 8 * rows[0] * columns[0]  # half a standard deviation
    assert "1 of 16,384" in differs(got, right)


@pytest.mark.parametrize("size", [1e-300, 1e-30, 1e30, 1e300])
def test_tiny_and_huge_results(differs, size):
    right = normal(40, 40) * size
    assert differs(right + 1e-13 * size, right) is None
    assert "1,600 of" in differs(right * 0, right) and "1,600 of" in differs(-right, right)


def test_infinities_and_nan(differs):
    right = np.array([1, np.inf, -np.inf, 2])
    assert differs(right + 1e-12, right) is None
    for at, value in (0, np.inf), (1, 1e308), (1, -np.inf), (2, np.nan), (3, np.nan):
        assert f"at ({at},)" in differs(np.where(np.arange(4) == at, value, right), right)
    assert "matches nothing" in differs(right * np.nan, right * np.nan)


def test_integer_results_are_exact_beside_a_float_answer(differs):
    right = np.random.default_rng(0).integers(-(10**5), 10**5, (30, 30))
    assert differs(right.astype(np.int32), right.astype(np.float32)) is None
    assert "900 of" in differs(right.astype(np.int32) + 1, right.astype(np.float32))
    assert "is -1 and should be 18446744073709551615" in difference(np.array([-1]), np.array([2**64 - 1], np.uint64))


@pytest.mark.parametrize("dtype", [E4M3, E5M2, np.float16])
def test_narrow_results_may_underflow_but_not_vanish(differs, dtype):
    right = normal(50, 50) * 10.0 ** np.random.default_rng(1).uniform(-9, 1, (50, 1))
    assert differs(right.astype(dtype), right) is None
    ones = np.ones((8, 8), dtype)
    assert "64 of 64" in differs(ones * dtype(0), ones)


def test_each_item_of_a_tuple_has_its_own_scale():
    x = normal(50)
    assert "in item 1" in difference((x * 1e9, x + 0.01), (x * 1e9, x))
    assert "'mask'" in difference(np.ma.array(x, mask=x > 0), np.ma.array(x, mask=x > 1))
    assert difference(0.1j + 0.2j, 0.3j) is None


@pytest.mark.parametrize("verdict", [5.0, np.float32(5), torch.tensor(5.0), 3, "differs"])
def test_a_check_that_returns_the_size_of_the_error_approves_nothing(verdict):
    with pytest.raises(TypeError, match="True or False"):
        profiling.measure(lambda: 1, expect=lambda _: verdict)


@pytest.mark.parametrize("verdict", [(True, False), np.array([True, False]), torch.tensor([True, False])])
def test_every_part_of_a_verdict_counts(verdict):
    with pytest.raises(profiling.WrongResult):
        profiling.measure(lambda: 1, expect=lambda _: verdict)


AFTER = {
    "nothing": lambda c: c,
    "relu": torch.relu,
    "a sparse relu": lambda c: torch.relu(c - 30),
    "gelu": torch.nn.functional.gelu,
    "a wide gelu": lambda c: torch.nn.functional.gelu(2 * c),
    "silu": torch.nn.functional.silu,
    "softmax": lambda c: c.softmax(-1),
    "a causal mask": lambda c: c.masked_fill(torch.ones_like(c).triu(1).bool(), -400),
    "a triangle": torch.tril,
    "a running sum": lambda c: c.cumsum(-1) / 64,
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn], ids=str)
def test_another_order_of_summation_passes(after, dtype):
    for m, n in (256, 256), (1, 4096), (4096, 1), (4096, 3), (5, 2000), (8, 2000), (2000, 16), (2000, 32), (2, 2):
        a, b = (torch.from_numpy(x).bfloat16().float() for x in (normal(m, 256), normal(256, n, seed=1)))
        split = sum(a[:, k : k + 32] @ b[k : k + 32] for k in range(0, 256, 32))
        assert difference(AFTER[after](split).to(dtype), AFTER[after](a @ b).to(dtype)) is None, (m, n)


@pytest.mark.parametrize(("m", "n"), [(512, 512), (1, 8192), (16, 4096), (4096, 64)])
def test_sums_in_bf16_pass_as_the_speed_table_checks_them(m, n):
    """cuBLAS may add split sums in bf16, and torch rounds a product before it adds a bias."""
    a, b, bias = (torch.from_numpy(x).bfloat16() for x in (normal(m, 512), normal(512, n, seed=1), normal(n, seed=2)))
    right = a.float() @ b.float()
    parts = [(a[:, k : k + 64].float() @ b[k : k + 64].float()).bfloat16() for k in range(0, 512, 64)]
    assert difference(sum(parts), right.bfloat16(), 0.05) is None
    assert difference(torch.stack(parts).float().sum(0).bfloat16(), right.bfloat16()) is None
    assert difference((right.bfloat16() + bias).relu(), (right + bias).relu().bfloat16()) is None


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_weights_in_bf16_passes(causal):
    q, k, v = torch.from_numpy(normal(3, 2, 1024, 64)).bfloat16().float()
    scores = q @ k.mT / 8 + (torch.full((1024, 1024), -torch.inf).triu(1) if causal else 0)

    def attend(base):
        weights = (scores - scores.amax(-1, keepdim=True) + base).exp()
        return (weights.bfloat16().float() @ v / weights.sum(-1, keepdim=True)).bfloat16()

    assert difference(attend(0), attend(0.3), 0.02) is None  # the speed table allows 0.06


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_on_a_gpu(library):
    import cupy

    place = cupy.asarray if library == "cupy" else lambda x: torch.from_numpy(x).cuda()
    for shape in (300, 200), (1, 5000):
        right = np.where(np.tri(*shape, k=9), normal(*shape), -1e9).astype(np.float32)
        assert difference(place(right + np.float32(1e-4)), place(right)) is None
        assert "at (0, 0)" in difference(place(right + 1), place(right)) and difference(place(right + 1), right)
