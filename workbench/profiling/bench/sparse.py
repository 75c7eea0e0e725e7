"""The rows of `kernels.linear` with a 2:4 sparse `w`. Shapes are M x N x K.

A sparse kernel's rate counts only the products that it makes, so that the dense roofline is its ceiling too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from workbench import kernels
from workbench.kernels.common.configs import crossed
from workbench.profiling.bench.groups import OURS, Group, Rows, Shape, normal
from workbench.profiling.timing.measuring import Contender, Options, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

OTHER_SHAPES: list[Shape] = [(16, 12288, 6144), (208, 5120, 13824), (1536, 6144, 3072), (6000, 3072, 5120)]


def cusparselt(x: Tensor, w: Tensor) -> Contender:
    """cuSPARSELt through torch, with the algorithm that its own search picks. Its result is left column-major."""
    import torch

    compressed = torch._cslt_compress(w)
    found = torch._C._cusparselt.mm_search(compressed, x.T, None, None, None, False)  # type: ignore[attr-defined]
    options = dict(zip(("alg_id", "split_k", "split_k_mode"), found, strict=False))
    return Contender(lambda x, w: torch._cslt_sparse_mm(w, x.T, **options).T, (x, compressed), tolerance=0.05)


def race(shape: Shape, **options: Unpack[Options]) -> Timings:
    """Our kernel and both peers, on the same pruned weights."""
    import torch

    m, n, k = shape
    x, w = (normal(rows, k) for rows in (m, n))
    w = kernels.prune(w)
    sparse = kernels.compress(w)
    contenders = {
        OURS: Contender(kernels.linear, (x, sparse), nbytes=x.nbytes + sparse.nbytes + 2 * m * n),
        "cuSPARSELt": cusparselt(x, w),
        "dense cuBLAS": Contender(torch.nn.functional.linear, (x, w), flops=2 * m * n * k, tolerance=0.05),
    }
    options.setdefault("expect", (x.float() @ w.float().T).bfloat16())
    return measure(contenders, flops=m * n * k, **options)


def _cube() -> Rows:
    """With rests between the samples, and without them, where the power limit sets the clock."""
    yield "8192x8192x8192, with rests", race((8192, 8192, 8192), rest=0.02)
    yield "8192x8192x8192", race((8192, 8192, 8192), rounds=63)


def _others() -> Rows:
    return ((crossed(shape), race(shape)) for shape in OTHER_SHAPES)


GROUPS = [
    Group("sparse", "2:4 sparse bf16 weights", _cube, arch="sm_90a"),
    Group("sparse-shapes", "2:4 sparse bf16 weights, at other shapes", _others, arch="sm_90a"),
]
