"""Triton's PTX gives the right results, with every check on and no warning."""

import math

import ml_dtypes
import numpy as np
import pytest

from tests.sim import triton_kernels as tk

pytestmark = pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
DTYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "i8": np.int8,
}


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("capability", "kind", "by_rows", "warps", "instruction"),
    [
        (80, "fp16", True, 4, "mma.sync"),
        (80, "i8", False, 4, "mma.sync"),
        (90, "bf16", True, 8, "wgmma"),
        (90, "fp32", False, 4, "wgmma"),
        (90, "fp8e4nv", False, 4, "wgmma"),
    ],
)
def test_matmul(capability, kind, by_rows, warps, instruction):
    m, n, k = 144, 80, 272
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(DTYPES[kind]) for shape in ((m, k), (k, n)))
    c = np.zeros((m, n), np.int32 if kind == "i8" else np.float32)
    signature = {
        "a": f"*{kind}",
        "b": f"*{kind}",
        "c": "*i32" if kind == "i8" else "*fp32",
        **dict.fromkeys("mnk", "i32"),
    }
    constants = {"BM": 128, "BN": 64, "BK": 64, "B_BY_ROWS": by_rows}
    kernel = tk.Compiled(tk.matmul, capability, signature, constants, "mnk", num_warps=warps, num_stages=3)
    assert instruction in kernel.ptx and "cp.async" in kernel.ptx
    kernel((2, 2), a, b if by_rows else b.T.copy(), c, m, n, k)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


def test_matmul_through_tensor_maps():
    a, b, c = normal(100, 328, dtype=np.float16), normal(72, 328, dtype=np.float16), np.zeros((100, 72), np.float16)
    signature = {**dict.fromkeys("abc", "tensordesc<fp16[64, 64]>"), "k": "i32"}
    kernel = tk.Compiled(tk.matmul_tma, 90, signature, {"BM": 64, "BN": 64, "BK": 64}, num_stages=3)
    run = kernel((2, 2), *(part for array in (a, b, c) for part in tk.described(array, (64, 64))), 328)
    assert run.report.counts["tma"] == 4 * (2 * 6 + 1)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64).T, rtol=1e-3, atol=1e-3)


def test_tensor_maps_built_by_the_kernel():
    x, y = normal(40, 56), np.zeros((40, 56), np.float32)
    signature = {"x": "*fp32", "y": "*fp32", "m": "i32", "n": "i32"}
    tk.Compiled(tk.double_by_tma, 90, signature, {"BLOCK": 32})((2, 2), x, y, 40, 56)
    np.testing.assert_array_equal(y, 2 * x)


def test_softmax():
    x, y = 5 * normal(7, 781), np.zeros((7, 781), np.float32)
    tk.Compiled(tk.softmax, 90, {"x": "*fp32", "y": "*fp32", "width": "i32"}, {"BLOCK": 1024})((7,), x, y, 781)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)


def test_layer_norm():
    x, gain, bias, y = normal(5, 1200, dtype=np.float16), normal(1200), normal(1, 1200), np.zeros((5, 1200), np.float32)
    signature = {"x": "*fp16", **dict.fromkeys(("gain", "bias", "y"), "*fp32"), "width": "i32"}
    tk.Compiled(tk.layer_norm, 80, signature, {"BLOCK": 2048}, ["width"], num_warps=8)((5,), x, gain, bias, y, 1200)
    exact = x.astype(np.float64)
    centred = exact - exact.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(y, centred / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5) * gain + bias, atol=1e-5)


@pytest.mark.parametrize("capability", [80, 90])
def test_attention(capability):
    (q, k, v), out = normal(3, 256, 64, dtype=np.float16) / 2, np.zeros((256, 64), np.float32)
    signature = {**dict.fromkeys("qkv", "*fp16"), "out": "*fp32", "length": "i32"}
    tk.Compiled(tk.attention, capability, signature, {"BLOCK": 64, "DIM": 64})((4,), q, k, v, out, 256)
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T)
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True) @ v.astype(np.float64), atol=1e-3)


def test_sort_scan_histogram_transpose_and_library_functions():
    x = np.random.default_rng(0).integers(0, 32, 1024, np.int32)
    ordered, running, transposed = np.zeros((3, 1024), np.int32)
    counts, waves = np.zeros(32, np.int32), np.zeros(1024, np.float32)
    signature = {**dict.fromkeys(("x", "ordered", "running", "counts", "transposed"), "*i32"), "waves": "*fp32"}
    tk.Compiled(tk.assorted, 90, signature, {"BLOCK": 32})((1,), x, ordered, running, counts, transposed, waves)
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_array_equal(running, np.cumsum(x))
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=32))
    np.testing.assert_array_equal(transposed, x.reshape(32, 32).T.ravel())
    np.testing.assert_allclose(waves, np.sin(x * 1e6) + [math.erf(v / 16) for v in x] + np.log(x + 1.0), atol=2e-6)
