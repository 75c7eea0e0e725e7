"""torch's matrix products of 16-bit floats on "cuda", summed as tensor cores sum them.

Scripts compare their GEMM with `torch.matmul`, often to the last bit. A CPU's sums would round differently.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from workbench.frontends.scripts.torch.tensors import this_call
from workbench.sim.isa.matrix import dot

_FORMATS = {torch.float16: "f16", torch.bfloat16: "bf16"}
_DEPTH = 16  # of one instruction
MAX_PRODUCTS = 1 << 36
"""4096 cubed. A larger product is left to torch."""


def tensor_core_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for batches, in float32, with K summed from first to last."""
    kind = _FORMATS[a.dtype]
    left, right = (x.detach().resolve_neg().contiguous().view(torch.uint16).numpy() for x in (a, b.mT))
    total = np.zeros((*a.shape[:2], b.shape[2]), np.uint32)
    for k in range(0, a.shape[2], _DEPTH):
        total = dot.multiply(left[..., k : k + _DEPTH], right[..., k : k + _DEPTH], total, (kind, kind, "f32"), "mma")
    return torch.from_numpy(np.ascontiguousarray(total).view(np.float32))


def _product(a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    with torch._C.DisableTorchFunction():
        fits = a.ndim == b.ndim == axes and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1] and a.dtype == b.dtype
        if not (this_call.on_gpu and fits and a.dtype in _FORMATS and 0 < a.numel() * b.shape[-1] <= MAX_PRODUCTS):
            return (torch.mm if axes == 2 else torch.bmm)(a, b, out=a.new_empty(0))
        batches = (a, b) if axes == 3 else (a[None], b[None])
        return tensor_core_product(*batches).to(a.dtype).reshape(*a.shape[:-1], -1)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is replaced.
            library.impl("mm", functools.partial(_product, axes=2), "CPU")
            library.impl("bmm", functools.partial(_product, axes=3), "CPU")
        yield
