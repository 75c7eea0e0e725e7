import math

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16, assert_close, bits, normal, pair, sum_error, wide
from workbench import kernels
from workbench.kernels import GemmConfig

STAGED = GemmConfig(tile=(64, 80, 64), store="tma")
PATHS = {
    "staged": STAGED,
    "mma": GemmConfig("mma", (32, 32, 32)),
    "transposed": GemmConfig(tile=(64, 24, 64), transposed=True),
    "split": STAGED.but(split_k=2),
}
paths = pytest.mark.parametrize("config", PATHS.values(), ids=PATHS)
A, B = pair(70, 96, 72)
EXACT, SLACK = wide(A) @ wide(B), sum_error(A, B)
BIAS, C = normal(96, np.float32, 3), normal((70, 96), BF16, 4)
FP8 = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)


@paths
def test_all_steps_in_their_order(place, config):
    a, b, bias, c = place(A, B, BIAS, C)
    result = kernels.gemm(a, b, bias, "relu", np.float32, 0.25, config, alpha=1.5, beta=-2, c=c)
    assert_close(place.host(result), np.maximum(1.5 * EXACT - 2 * wide(C) + BIAS, 0) * 0.25, SLACK)


@pytest.mark.parametrize(
    ("name", "function"),
    [("gelu", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))), ("silu", lambda x: x / (1 + np.exp(-x)))],
)
def test_activations(place, name, function):
    result = kernels.gemm(*place(A, B), activation=name, out_dtype=np.float32, config=STAGED)
    assert_close(place.host(result), function(EXACT), SLACK)


@pytest.mark.parametrize("name", ["relu", "gelu", "silu"])
def test_activations_keep_nan_and_survive_large_values(place, name):
    bias = np.array([np.nan, 1e30, -1e30, np.inf], np.float32)
    result = place.host(kernels.gemm(*place(*pair(1, 4, 0), bias), name, np.float32))
    np.testing.assert_allclose(result[0], [np.nan, 1e30, 0, np.inf], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int8, *FP8, np.float16])
def test_narrow_outputs(place, dtype):
    result = kernels.gemm(*place(A, B, BIAS), out_dtype=dtype, out_scale=20, config=STAGED)
    assert_close(place.host(result), (EXACT + BIAS) * 20, 20 * SLACK)


def test_int8_rounds_ties_to_even_and_saturates(place):
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -128.5, 1e9, -np.inf, np.nan], np.float32)
    result = kernels.gemm(*place(*pair(1, len(values), 0), values), out_dtype=np.int8)
    assert place.host(result)[0].tolist() == [0, 2, 2, 0, -2, 126, 127, -128, 127, -128, 0]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("dtype", "name"), list(zip(FP8, ("e4m3", "e5m2"), strict=True)))
def test_fp8_conversion_of_every_bf16_with_and_without_the_instruction(arch, dtype, name):
    source = f"""#include "convert.cuh"
    extern "C" __global__ void narrow(const float* x, wb::{name}* y) {{
        int i = blockIdx.x * 256 + threadIdx.x;
        y[i] = wb::from_float<wb::{name}>(x[i]);
    }}"""
    x = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    y = np.zeros(x.shape, dtype)
    wb.Kernel(source, "narrow", arch, include_dirs=[kernels.INCLUDE])(256, 256, (x, y))
    number, largest = ~np.isnan(x), float(ml_dtypes.finfo(dtype).max)
    assert np.array_equal(bits(y[number]), bits(np.clip(x[number], -largest, largest).astype(dtype)))
    assert np.isnan(y[~number].astype(np.float32)).all()


def test_c_broadcasts_accumulates_in_place_and_is_unread_if_beta_is_0(place):
    a, b, c, column, nans = place(A, B, C.copy(), C[:, :1].copy(), np.full_like(C, np.nan))
    assert_close(place.host(kernels.gemm(a, b, c=column, config=STAGED)), EXACT + wide(C[:, :1]), SLACK)
    assert_close(place.host(kernels.gemm(a, b, c=nans, beta=0, config=STAGED)), EXACT, SLACK)
    with wb.watch() as runs:
        kernels.gemm(a, b, c=c, out=c, config=STAGED)
    assert_close(place.host(c), EXACT + wide(C), SLACK)
    assert len(runs) == 1


@paths
def test_the_readers_epilogue_sees_c_and_its_place(place, config):
    source = """
    __device__ float epilogue(float x, float c, int row, int column) {
        return column <= row ? relu(x) * c : -1.0f;
    }"""
    a, b, c = place(A, B, C)
    result = kernels.gemm(a, b, c=c, epilogue=source, config=config)
    assert_close(place.host(result), np.where(np.tri(70, 96), np.maximum(EXACT, 0) * wide(C), -1), 5 * SLACK)


@pytest.mark.parametrize("body", ["x = silu(x);", "if (column <= row) return x;", "return;"])
def test_an_epilogue_that_may_return_nothing_is_refused(body):
    source = f"__device__ float epilogue(float x, float c, int row, int column) {{ {body} }}"
    with pytest.raises(ValueError, match="without a value"):
        kernels.gemm(A, B, epilogue=source, config=PATHS["mma"])


def test_an_error_in_the_readers_epilogue_points_at_their_line():
    with pytest.raises(wb.CompileError, match="oops") as caught:
        kernels.gemm(
            A, B, epilogue="__device__ float epilogue(float x, float c, int row, int column) {\nreturn oops; }"
        )
    assert (caught.value.file, caught.value.line) == ("your_epilogue.cuh", 2)
