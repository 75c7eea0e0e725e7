"""Triton's kernels for sm_100a. The inputs are small integers and powers of two, so every product is exact."""

import ml_dtypes
import numpy as np
import pytest
from triton.tools.tensor_descriptor import TensorDescriptor

import workbench as wb
from tests.frontends.triton import kernels as tk
from workbench.kernels import hopper

pytestmark = pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape)


@pytest.mark.parametrize(
    ("dtype", "tile", "by_rows", "warps", "kind"),
    [
        (np.float16, (64, 32, 32), True, 4, "f16"),
        pytest.param(np.float16, (128, 256, 64), False, 8, "f16", marks=pytest.mark.long),
        pytest.param(ml_dtypes.bfloat16, (256, 64, 16), True, 4, "f16", marks=pytest.mark.long),
        (ml_dtypes.bfloat16, (64, 128, 64), False, 8, "f16"),
        (np.float32, (128, 16, 32), False, 4, "tf32"),
        pytest.param(np.float32, (64, 64, 32), True, 4, "tf32", marks=pytest.mark.long),
        pytest.param(E4M3, (128, 128, 64), True, 4, "f8f6f4", marks=pytest.mark.long),
        (ml_dtypes.float8_e5m2, (64, 16, 128), False, 4, "f8f6f4"),
    ],
)
def test_products(dtype, tile, by_rows, warps, kind):
    m, n, k = tile[0] + 16, tile[1] + 16, 3 * tile[2] + 16
    a, b, c = integers(0, m, k), integers(1, k, n), np.zeros((m, n), np.float32)
    operands = a.astype(dtype), np.ascontiguousarray(b if by_rows else b.T).astype(dtype)
    ptx, _ = tk.launch("sm_100a", tk.matmul, (2, 2), *operands, c, m, n, k, *tile, by_rows, num_warps=warps)
    assert f"tcgen05.mma.cta_group::1.kind::{kind}" in ptx
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize(
    ("element", "block", "size", "kind"),
    [
        ("e4m3", 32, 128, "mxf8f6f4"),
        pytest.param("e2m1", 32, 128, "mxf4", marks=pytest.mark.long),
        ("e2m1", 16, 128, "mxf4nvf4"),
    ],
)
def test_scaled_products(element, block, size, kind):
    k, narrow = 256, element == "e2m1"
    values, powers = integers(2, 2, size, k), np.exp2(integers(3, 2, size, k // block) // 2)
    codes = values.astype(np.float32).astype(E2M1 if narrow else E4M3).view(np.uint8)
    codes = np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] << 4 if narrow else codes)
    scales = powers.astype(E4M3) if block == 16 else powers.astype(ml_dtypes.float8_e8m0fnu).view(np.uint8)
    c, constants = np.zeros((size, size), np.float32), (size, k, 128, block, element, 1 + narrow)
    ptx, _ = tk.launch("sm_100a", tk.scaled_matmul, (1,), *codes, *scales, c, *constants, num_stages=2)
    assert f"kind::{kind}.block_scale" in ptx
    a, b = values * powers.repeat(block, axis=2)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.long
@pytest.mark.parametrize(("specialised", "roles"), [(False, ("warp 0",)), (True, ("producer", "issuer"))])
def test_a_persistent_pipeline(specialised, roles):
    a, b, c = integers(0, 392, 328), integers(1, 264, 328), np.zeros((392, 264), np.float32)
    boxes = (a.astype(np.float16), [128, 64]), (b.astype(np.float16), [128, 64]), (c, [128, 128])
    maps = [TensorDescriptor.from_tensor(tk.tensor(array), box) for array, box in boxes]
    with wb.watch(trace=True) as runs:
        tk.launch("sm_100a", tk.persistent_matmul, (2,), *maps, 392, 264, 328, 128, 128, specialised, num_stages=3)
    np.testing.assert_array_equal(c, a @ b.T)
    history = hopper.history(runs[-1])
    assert history.roles == (*roles, "tensor core", "epilogue")
    assert {state.actors for state in history.moments if state.action == "issue"} == {roles[-1:]}


@pytest.mark.long
@pytest.mark.parametrize("block", [64, 128])
def test_attention_takes_its_weights_from_tensor_memory(block):
    q, k, v = np.random.default_rng(0).normal(0, 0.5, (3, 256, 64)).astype(np.float16)
    out = np.zeros((256, 64), np.float32)
    ptx, _ = tk.launch("sm_100a", tk.attention, (256 // block,), q, k, v, out, 256, block, 64)
    weights = np.exp(q.astype(float) @ k.astype(float).T)
    assert "tcgen05.mma" in ptx
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True) @ v, atol=1e-3)
