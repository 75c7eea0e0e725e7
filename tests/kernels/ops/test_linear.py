"""The front of `kernels.linear`, and the GEMV."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import assert_product, normal
from workbench import kernels, runtime
from workbench.kernels.ops.linear import families

BF16 = ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("n", "k", "dtype", "config"),
    [
        (37, 1000, BF16, None),
        (5, 8, np.float16, None),
        (9, 8200, BF16, None),
        (19, 2056, BF16, kernels.GemvConfig(64, 8, 2)),
    ],
)
def test_gemv(place, n, k, dtype, config):
    x, w = normal((k,), dtype), normal((n, k + 8), dtype, seed=1)
    x_there, w_there = place(x, w)
    result = place.host(kernels.linear(x_there, w_there[:, :k], config=config))
    assert result.shape == (n,) and result.dtype == BF16
    assert_product(result[None], x[None], w[:, :k].T)
    kernel = kernels.plan_linear(x_there, w_there[:, :k], config=config).kernel
    assert kernel.name == "gemv" and not kernel.resources.spill_store_bytes


def test_the_gemv_builds_for_sm120():
    x, w = normal((1, 8192)), normal((4, 8192))
    binary = kernels.plan_linear(x, w).kernel._build("sm_120a")
    assert "LDG.E.128" in binary.listing and not binary.resources.spill_store_bytes


def test_batches_and_unaligned_rows_go_to_the_gemm(place):
    x, w = normal((2, 3, 70)), normal((24, 70), seed=1)
    x_there, w_there = place(x, w)
    for _ in range(2):
        assert_product(place.host(kernels.linear(x_there, w_there, np.float32)).reshape(6, 24), x.reshape(6, 70), w.T)
        apart = place.host(kernels.linear(x_there[:, :2], w_there))  # no view makes a matrix of these rows
        assert_product(apart.reshape(4, 24), x[:, :2].reshape(4, 70), w.T)
    assert_product(place.host(kernels.linear(x_there[0, :1], w_there)), x[0, :1], w.T)


@pytest.mark.parametrize("shape", [(0, 4, 32), (3, 0, 32), (3, 4, 0)])
def test_empty_sides(shape):
    x, w = (wb.quantize(np.ones((rows, shape[2])), "nvfp4") for rows in shape[:2])
    np.testing.assert_array_equal(kernels.linear(x, w), np.zeros(shape[:2], BF16), strict=True)


def test_plain_narrow_arrays_of_numpy_and_torch():
    torch = pytest.importorskip("torch")

    values = np.random.default_rng(0).integers(-4, 5, (2, 3, 128)).astype(np.float32)
    expected, config = values @ values[0].T, kernels.Sm120Config()
    x, w = values.astype(ml_dtypes.float8_e4m3fn), values[0].astype(ml_dtypes.float4_e2m1fn)
    for _ in range(2):  # The second call finds a plan.
        np.testing.assert_array_equal(kernels.linear(x, w, np.float32, config), expected)
        np.testing.assert_array_equal(kernels.linear(x, x[0], np.float32, config), expected)
    x = torch.tensor(values).to(torch.float8_e4m3fn)
    w = wb.quantize(torch.tensor(values[0]), "e2m1").data.view(torch.float4_e2m1fn_x2)
    assert torch.equal(kernels.linear(x, w, torch.float32, config), torch.tensor(expected))


ROWS = normal((4, 128))


@pytest.mark.parametrize(
    ("x", "w", "options", "error", "message"),
    [
        (ROWS, ROWS.T, {}, ValueError, "both must end in K"),
        (ROWS, ROWS[0], {}, ValueError, "`w` must be a matrix"),
        (ROWS.astype(np.float32), ROWS, {}, TypeError, "`x` must be bfloat16.*not float32"),
        ("rows", ROWS, {}, TypeError, "Expected an array"),
        (ROWS, ROWS.astype(np.float16), {}, TypeError, "No kernel multiplies bfloat16 by float16"),
        (wb.quantize(ROWS, "nvfp4"), wb.quantize(ROWS, "mxfp4"), {}, TypeError, "No kernel multiplies nvfp4 by mxfp4"),
        (*[wb.quantize(ROWS, "mxfp4", block=16)] * 2, {}, TypeError, r"No kernel multiplies mxfp4 \(1x16\)"),
        (ROWS, ROWS, {"config": {"tile": 1}}, TypeError, "`config` is one of .*, not dict"),
        (ROWS, ROWS, {"config": kernels.Sm120Config()}, TypeError, "with a Sm120Config"),
        (ROWS, ROWS, {"out_dtype": np.float64}, TypeError, "`out_dtype` is one of"),
    ],
)
def test_refusals(x, w, options, error, message):
    with pytest.raises(error, match=message):
        kernels.linear(x, w, **options)


def test_the_host_takes_hoppers_kernel_where_there_is_one():
    x = ROWS.astype(ml_dtypes.float8_e4m3fn)
    assert kernels.plan_linear(x, x).kernel.arch == "sm_90a"
    assert kernels.plan_linear(x, x, config=kernels.Sm120Config()).kernel.arch == "sm_120a"
    assert kernels.linear(x, x, x.dtype).dtype == x.dtype


def test_a_gpu_never_falls_back():
    q = wb.quantize(ROWS, "mxfp4")
    plan = kernels.plan_linear(q, q)
    assert plan.kernel.arch == "sm_120a"
    plan.chip = runtime.Chip("an H100", 90, 132, 0, 0, 0, device=0)
    with pytest.raises(
        wb.LaunchError, match=r"mxfp4 by mxfp4 to bfloat16 needs sm_120f, which an H100 .* pass host arrays"
    ):
        families.choose(plan, None)
    assert families.choose(plan, kernels.Sm120Config(emulated=True)) is plan.family


@pytest.mark.gpu("sm_90a")
def test_an_h100_refuses_sm120s_formats():
    q = wb.quantize(wb.to_device(ROWS, arch="sm_90a"), "mxfp4")
    with pytest.raises(wb.LaunchError, match="needs sm_120f"):
        kernels.linear(q, q)
    with pytest.raises(wb.LaunchError, match="must be in one place"):
        kernels.linear(q, wb.to_host(q))
