"""Quantising, and `linear`'s GEMV. Both are a matter of bytes alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import workbench as wb
from workbench import kernels
from workbench.profiling.bench.groups import OURS, Group, Rows, normal
from workbench.profiling.timing.measuring import Contender, Contenders, measure

if TYPE_CHECKING:
    from torch import Tensor

_CASES: list[tuple[str, str, dict[str, object], tuple[int, int]]] = [
    *((name, name, {}, (8192, 8192)) for name in ("mxfp8", "mxfp6", "mxfp4")),
    ("nvfp4, tensor's scale given", "nvfp4", {"tensor_scale": 0.002}, (8192, 8192)),
    ("nvfp4, in two passes", "nvfp4", {}, (8192, 8192)),
    ("fp8_block 1x128", "fp8_block", {}, (8192, 8192)),
    ("fp8_block 128x128", "fp8_block", {"block": (128, 128)}, (8192, 8192)),
    ("mxfp4", "mxfp4", {}, (10000, 2880)),
    ("mxfp4", "mxfp4", {}, (8191, 8195)),
]


def _has_the_hosts_bytes(x: Tensor, q: wb.Quantized) -> bool:
    """Compares the first and the last rows, each as a whole number of blocks."""
    whole = None if q.tensor_scale is None else q.tensor_scale.item()
    return all(
        np.array_equal(wb.to_host(q.data[rows]), wb.quantize(wb.to_host(x[rows]), q.format, tensor_scale=whole).data)
        for rows in (slice(128), slice(-128, None))
    )


def _mxfp8_in_torch(x: Tensor) -> tuple[Tensor, Tensor]:
    import torch

    blocks = x.unflatten(-1, (-1, 32)).float()
    codes = ((blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - 8).clamp(min=0)
    scaled = blocks * ((254 - codes) << 23).view(torch.float32)
    return scaled.clamp(-448, 448).to(torch.float8_e4m3fn).flatten(-2), codes.squeeze(-1).to(torch.uint8)


def _quantize() -> Rows:
    import torch

    for label, name, options, shape in _CASES:
        x = normal(*shape)
        ours: Callable[[Tensor], wb.Quantized] = partial(wb.quantize, format=name, **options)
        q = ours(x)
        contenders = {OURS: Contender(ours, expect=partial(_has_the_hosts_bytes, x))}
        if name == "mxfp8":
            contenders["torch.compile"] = Contender(
                torch.compile(_mxfp8_in_torch), expect=lambda got, q=q: torch.equal(got[0].view(torch.uint8), q.data)
            )
        # A tensor's scale must be known before the first block is written, and this input does not fit in L2.
        passes = 1 + (q.tensor_scale is not None and not options)
        yield (
            f"{label}, {shape[0]}x{shape[1]}",
            measure(contenders, (x,), nbytes=passes * x.nbytes + q.nbytes, rounds=5),
        )


def _gemv() -> Rows:
    import torch

    for n, k in (8192, 8192), (28672, 8192), (4096, 4096), (5000, 2880):
        x, w = (normal(rows, k) for rows in (1, n))
        contenders: Contenders = {OURS: kernels.linear, "cuBLAS": torch.nn.functional.linear}
        yield f"1x{n}x{k}", measure(contenders, (x, w), flops=2 * n * k, nbytes=2 * (n * k + n + k), rounds=5)


GROUPS = [
    Group("quantize", "Quantising bf16", _quantize),
    Group("linear-gemv", "A bf16 vector through `linear`", _gemv),
]
