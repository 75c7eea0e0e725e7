"""The rows of decoding: `kernels.mla_decode`, in bf16."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from workbench import kernels
from workbench.kernels.ops.attention.mla import DIM, LATENT
from workbench.profiling.bench.groups import OURS, Group, Rows, normal
from workbench.profiling.timing.measuring import measure

if TYPE_CHECKING:
    from torch import Tensor

# Weights are rounded to bf16 before the second product, here and in the peers, each against its own row max.
_TOLERANCE = 0.06


def _mla_in_torch(q: Tensor, cache: Tensor, lengths: Tensor) -> Tensor:
    """Two batched products over the padded cache, with the scores in float32."""
    import torch

    hidden = torch.arange(cache.shape[1], device=cache.device) >= lengths[:, None, None]
    scores = torch.bmm(q, cache.mT, out_dtype=torch.float32).masked_fill(hidden, -torch.inf)
    return (scores * DIM**-0.5).softmax(-1).to(q.dtype) @ cache[..., :LATENT]


def _mla(shapes: list[tuple[int, int, int]]) -> Rows:
    """Lengths are spread evenly from half the mean to one and a half times it, in a seeded order."""
    import torch

    for batch, heads, mean in shapes:
        spread = np.random.default_rng(0).permutation(mean // 2 + (2 * np.arange(batch) + 1) * mean // (2 * batch))
        q, cache = normal(batch, heads, DIM), normal(batch, 3 * mean // 2 if batch > 1 else mean, DIM)
        keys, lengths = int(spread.sum()), torch.tensor(spread, dtype=torch.int32, device="cuda")
        contenders = {OURS: kernels.mla_decode, "torch": _mla_in_torch}
        nbytes = 2 * (keys * DIM + batch * heads * (DIM + LATENT))
        flops = 2 * keys * heads * (DIM + LATENT)
        timings = measure(contenders, (q, cache, lengths), tolerance=_TOLERANCE, rounds=9, flops=flops, nbytes=nbytes)
        yield f"batch {batch}, {heads} heads, mean length {mean}", timings


GROUPS = [
    Group("mla", "MLA decode", partial(_mla, [(64, 16, 4096)]), "sm_90a"),
    Group(
        "mla-shapes",
        "MLA decode on other shapes",
        partial(_mla, [(1, 16, 32768), (512, 16, 300), (64, 64, 4096), (64, 128, 4096)]),
        arch="sm_90a",
    ),
]
