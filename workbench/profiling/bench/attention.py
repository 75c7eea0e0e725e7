"""The rows of `kernels.attention`, in bf16."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from workbench import kernels
from workbench.profiling.bench import models
from workbench.profiling.bench.groups import OURS, Group, Peer, Rows, normal
from workbench.profiling.timing.measuring import Options, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

HEADS, TOKENS = 16, 16384
"""Every row of "attention" has this many heads, and this many tokens in its batch."""

FLASH_ATTENTION_3 = Peer("FlashAttention-3", "flash_attn_interface")

# Weights are rounded to bf16 before the second product, here and in the peers, each against its own row max.
_TOLERANCE = 0.06


def _sdpa(backend: str, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    from torch.nn import attention, functional

    with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] > k.shape[1])


def _flash_attention_3(causal: bool, *qkv: Tensor) -> Tensor:
    """It wants length before heads, which copies nothing. Its mask is torch's if there are as many queries as keys."""
    swapped = (x.transpose(1, 2) for x in qkv)
    return FLASH_ATTENTION_3.load().flash_attn_func(*swapped, causal=causal).transpose(1, 2)


def race(
    ours: Mapping[str, Callable[..., object]], q: Tensor, k: Tensor, v: Tensor, causal: bool, **options: Unpack[Options]
) -> Timings:
    """Only the scores that a query sees count as work."""
    peers = {"flash": partial(_sdpa, "FLASH_ATTENTION", causal), "cuDNN": partial(_sdpa, "CUDNN_ATTENTION", causal)}
    if FLASH_ATTENTION_3.installed:
        peers[FLASH_ATTENTION_3.name] = partial(_flash_attention_3, causal)
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    seen = np.minimum(np.arange(queries) + 1, keys).sum() if causal else queries * keys
    flops, nbytes = 4 * batch * heads * dim * int(seen), 2 * (q.nbytes + k.nbytes)
    options.setdefault("tolerance", _TOLERANCE)
    return measure({**ours, **peers}, (q, k, v), flops=flops, nbytes=nbytes, **options)


def _attention() -> Rows:
    for dim, causal, length in itertools.product((64, 128, 256), (False, True), (1024, 4096, 16384)):
        q, k, v = (normal(TOKENS // length, HEADS, length, dim) for _ in range(3))
        ours = {OURS: partial(kernels.attention, causal=causal)}
        yield f"length {length}, dim {dim}{', causal' * causal}", race(ours, q, k, v, causal, rounds=9)


def _projected(batch: int, heads: int, length: int, dim: int) -> Tensor:
    """Stored with length before heads, as a model's projections are."""
    return normal(batch, length, heads, dim).transpose(1, 2)


def prompts(seed: int = models.SEED) -> Iterator[tuple[models.Model, int, int]]:
    """Each model reads a batch of prompts of one ragged length: the model, the batch and the length."""
    rng = random.Random(f"prompts {seed}")
    for model in sorted(models.MODELS, key=lambda model: model.head_dim):
        length = models.ragged(rng, 256, TOKENS)
        yield model, models.ragged(rng, 1, TOKENS // length), length


def _prompts(deviation: float) -> Rows:
    """The logits have this standard deviation."""
    for model, batch, length in prompts():
        q, k, v = (_projected(batch, n, length, model.head_dim) for n in (model.heads, model.kv_heads, model.kv_heads))
        ours = {OURS: partial(kernels.attention, causal=True)}
        label = f"{model.name}, batch {batch}, length {length}, dim {model.head_dim}"
        yield label, race(ours, q * deviation, k, v, causal=True, rounds=9)


def _other_shapes() -> Rows:
    for batch, heads, kv_heads, queries, keys, dim, causal in (
        (1, 32, 8, 3000, 3000, 128, True),
        (64, 12, 12, 197, 197, 64, False),
        (2, 20, 20, 4096, 77, 64, False),
        (1, 8, 8, 512, 512, 128, True),
        (32, 32, 8, 1, 2000, 128, False),
    ):
        q = _projected(batch, heads, queries, dim)
        k, v = (_projected(batch, kv_heads, keys, dim) for _ in range(2))
        label = f"batch {batch}, heads {heads}/{kv_heads}, {queries}x{keys}, dim {dim}{', causal' * causal}"
        yield label, race({OURS: partial(kernels.attention, causal=causal)}, q, k, v, causal, rounds=9)


def _steps() -> Rows:
    steps = {name: partial(kernels.attention, config=config) for name, config in kernels.ATTENTION_STEPS.items()}
    q, k, v = (normal(4, HEADS, 4096, 128) for _ in range(3))
    yield "length 4096, dim 128", race(steps, q, k, v, causal=False, rest=0.01, rounds=7)


_group = partial(Group, arch="sm_90a", peers=(FLASH_ATTENTION_3,))
GROUPS = [
    _group("attention", f"Attention on round shapes: {HEADS} heads, {TOKENS:,} tokens a batch", _attention),
    _group("attention-models", "Causal attention of public models, logits of deviation 1", partial(_prompts, 1)),
    _group("attention-peaked", "Causal attention of public models, logits of deviation 6", partial(_prompts, 6)),
    _group("attention-shapes", "Attention on other shapes", _other_shapes),
    _group("attention-steps", "Attention, step by step", _steps),
]
