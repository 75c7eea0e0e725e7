"""The rows of `kernels.attention`, in bf16."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from workbench import kernels
from workbench.profiling.bench.groups import OURS, Group, Rows, normal
from workbench.profiling.timing.measuring import Options, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

HEADS, TOKENS = 16, 16384
"""Every row of "attention" has this many heads, and this many tokens in its batch."""

# Weights are rounded to bf16 before the second product, here and in the peers, each against its own row max.
_TOLERANCE = 0.06


def _sdpa(backend: str, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    from torch.nn import attention, functional

    with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] > k.shape[1])


def _race(
    ours: Mapping[str, Callable[..., object]], q: Tensor, k: Tensor, v: Tensor, causal: bool, **options: Unpack[Options]
) -> Timings:
    """Only the scores that a query sees count as work."""
    peers = {"flash": partial(_sdpa, "FLASH_ATTENTION", causal), "cuDNN": partial(_sdpa, "CUDNN_ATTENTION", causal)}
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    seen = np.minimum(np.arange(queries) + 1, keys).sum() if causal else queries * keys
    flops, nbytes = 4 * batch * heads * dim * int(seen), 2 * (q.nbytes + k.nbytes)
    options.setdefault("tolerance", _TOLERANCE)
    return measure({**ours, **peers}, (q, k, v), flops=flops, nbytes=nbytes, **options)


def _attention() -> Rows:
    for dim, causal, length in itertools.product((64, 128), (False, True), (1024, 4096, 16384)):
        q, k, v = (normal(TOKENS // length, HEADS, length, dim) for _ in range(3))
        ours = {OURS: partial(kernels.attention, causal=causal)}
        yield f"length {length}, dim {dim}{', causal' * causal}", _race(ours, q, k, v, causal, rounds=9)


def _other_shapes() -> Rows:
    """Shapes that the defaults were not tuned on, stored (batch, length, heads, dim) as a model's projections are."""
    for batch, heads, kv_heads, queries, keys, dim, causal in (
        (1, 32, 8, 3000, 3000, 128, True),
        (64, 12, 12, 197, 197, 64, False),
        (2, 20, 20, 4096, 77, 64, False),
        (1, 8, 8, 512, 512, 128, True),
        (32, 32, 8, 1, 2000, 128, False),
    ):
        q = normal(batch, queries, heads, dim).transpose(1, 2)
        k, v = (normal(batch, keys, kv_heads, dim).transpose(1, 2) for _ in range(2))
        label = f"batch {batch}, heads {heads}/{kv_heads}, {queries}x{keys}, dim {dim}{', causal' * causal}"
        yield label, _race({OURS: partial(kernels.attention, causal=causal)}, q, k, v, causal, rounds=9)


def _steps() -> Rows:
    steps = {name: partial(kernels.attention, config=config) for name, config in kernels.ATTENTION_STEPS.items()}
    q, k, v = (normal(4, HEADS, 4096, 128) for _ in range(3))
    yield "length 4096, dim 128", _race(steps, q, k, v, causal=False, rest=0.01, rounds=7)


GROUPS = [
    Group(
        "attention",
        f"Attention beside the back ends of torch's SDPA: {HEADS} heads, {TOKENS:,} tokens a batch",
        _attention,
        "sm_90a",
    ),
    Group("attention-shapes", "Attention on other shapes", _other_shapes, arch="sm_90a"),
    Group("attention-steps", "Attention, step by step", _steps, arch="sm_90a"),
]
