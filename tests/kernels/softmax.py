"""Attention in float64, and a check of every element against it."""

import ml_dtypes
import numpy as np
import pytest

from tests.kernels.support import assert_close, sum_error, wide


def by_torch(q, k, v, causal=False):
    """torch's own definition, in float64."""
    torch = pytest.importorskip("torch")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        arrays = (torch.from_numpy(wide(x)) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*arrays, is_causal=causal).numpy()


def assert_attention(result, q, k, v, causal=False, scale=None, exact_logits=False):
    """A weight may be off by its rounding to 16 bits, and by what float32 sums do to its logit."""
    scale = scale or q.shape[-1] ** -0.5
    k, v = (wide(x).repeat(q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    logits = wide(q) @ k.swapaxes(2, 3) * scale
    if causal:
        logits = np.where(np.tri(*logits.shape[2:], dtype=bool), logits, -np.inf)
    logits -= logits.max(axis=3, keepdims=True)
    weights = np.exp(logits)
    weights /= weights.sum(axis=3, keepdims=True)

    # With huge logits the bound on their error is huge too, but it matters only to a row with two keys near its top.
    drift = 0 if exact_logits else 2 * scale * sum_error(q, k.swapaxes(2, 3)).max(axis=3, keepdims=True)
    contested = (logits > -30 - drift).sum(axis=3, keepdims=True) > 1
    relative = float(ml_dtypes.finfo(q.dtype).eps) / 4 + 1e-4 + contested * drift
    underflow = 2.0**-26 * abs(v).sum(axis=2, keepdims=True)  # of float16 weights
    assert_close(result, weights @ v, relative * (weights @ abs(v)) + underflow)
