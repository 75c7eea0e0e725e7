"""Triton's PTX gives the right results, with every check on and no warning."""

import contextvars
import math
import subprocess

import ml_dtypes
import numpy as np
import pytest
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.frontends.triton import kernels as tk
from workbench.sim import KernelWarning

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
    ("arch", "kind", "by_rows", "warps", "instruction"),
    [
        ("sm_80", "fp16", True, 4, "mma.sync"),
        ("sm_80", "i8", False, 4, "mma.sync"),
        ("sm_90a", "bf16", True, 8, "wgmma"),
        ("sm_90a", "fp32", False, 4, "wgmma"),
        ("sm_90a", "fp8e4nv", False, 4, "wgmma"),
    ],
)
def test_matmul(arch, kind, by_rows, warps, instruction):
    m, n, k = 144, 80, 272
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(DTYPES[kind]) for shape in ((m, k), (k, n)))
    c = np.zeros((m, n), np.int32 if kind == "i8" else np.float32)
    args = a, b if by_rows else b.T.copy(), c, m, n, k
    ptx, _ = tk.launch(arch, tk.matmul, (2, 2), *args, 128, 64, 64, by_rows, num_warps=warps, num_stages=3)
    assert instruction in ptx and "cp.async" in ptx
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("arch", "options", "sign"),
    [
        ("sm_80", {}, "ld.global"),
        ("sm_90a", {}, "cp.async.bulk.tensor"),
        ("sm_90a", {"num_ctas": 2}, ".reqnctapercluster 2"),
        ("sm_120a", {}, "cp.async.bulk.tensor"),
    ],
)
def test_matmul_through_descriptors(arch, options, sign):
    a, b, c = normal(150, 328, dtype=np.float16), normal(72, 328, dtype=np.float16), np.zeros((150, 72), np.float16)
    tile = 64 * options.get("num_ctas", 1)
    boxes = (a, [64, 64]), (b, [tile, 64]), (c, [64, tile])
    maps = [TensorDescriptor.from_tensor(tk.tensor(array), box) for array, box in boxes]
    ptx, _ = tk.launch(arch, tk.matmul_tma, (3, triton.cdiv(72, tile)), *maps, 328, 64, tile, 64, **options)
    assert sign in ptx
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64).T, rtol=1e-3, atol=1e-3)


def test_descriptors_built_by_the_kernel_need_an_allocator_only_on_a_gpu():
    def double():
        x, y = normal(40, 56), np.zeros((40, 56), np.float32)
        tk.launch("sm_90a", tk.double_by_tma, (2, 2), x, y, 40, 56, 32)
        np.testing.assert_array_equal(y, 2 * x)

    with pytest.warns(KernelWarning, match="set_allocator"):
        contextvars.Context().run(double)
    with_allocator = contextvars.Context()
    with_allocator.run(triton.set_allocator, lambda *_: pytest.fail("Its memory would be on a GPU."))
    with_allocator.run(double)


@pytest.mark.parametrize("every", [64, 128])
def test_fp8_sums_are_promoted_after_the_wait_that_ptxas_puts_in(every, tmp_path):
    (a, b), c = normal(2, 64, 384, dtype=DTYPES["fp8e4nv"]), np.zeros((64, 64), np.float32)
    ptx, _ = tk.launch("sm_90a", tk.promoted_product, (1,), a, b, c, 384, every)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64).T, atol=0.03)
    (tmp_path / "k.ptx").write_text(ptx)
    command = [triton.knobs.nvidia.ptxas.path, "-v", "-arch=sm_90a", "k.ptx"]
    assert "warpgroup.wait is injected" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_softmax():
    x, y = 5 * normal(7, 781), np.zeros((7, 781), np.float32)
    tk.launch("sm_90a", tk.softmax, (7,), x, y, 781, 1024)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)


def test_layer_norm():
    x, gain, bias, y = normal(5, 1200, dtype=np.float16), normal(1200), normal(1, 1200), np.zeros((5, 1200), np.float32)
    tk.launch("sm_80", tk.layer_norm, (5,), x, gain, bias, y, 1200, 2048, num_warps=8)
    exact = x.astype(np.float64)
    centred = exact - exact.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(y, centred / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5) * gain + bias, atol=1e-5)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_attention(arch):
    (q, k, v), out = normal(3, 256, 64, dtype=np.float16) / 2, np.zeros((256, 64), np.float32)
    tk.launch(arch, tk.attention, (4,), q, k, v, out, 256, 64, 64)
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T)
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True) @ v.astype(np.float64), atol=1e-3)


def test_sort_scan_histogram_transpose_and_library_functions():
    x = np.random.default_rng(0).integers(0, 32, 1024, np.int32)
    ordered, running, transposed = np.zeros((3, 1024), np.int32)
    counts, waves = np.zeros(32, np.int32), np.zeros(1024, np.float32)
    tk.launch("sm_90a", tk.assorted, (1,), x, ordered, running, counts, transposed, waves, 32)
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_array_equal(running, np.cumsum(x))
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=32))
    np.testing.assert_array_equal(transposed, x.reshape(32, 32).T.ravel())
    np.testing.assert_allclose(waves, np.sin(x * 1e6) + [math.erf(v / 16) for v in x] + np.log(x + 1.0), atol=2e-6)
