"""Triton's binding of cuBLASLt, which its tutorials check against. Where "cuda" is the host, torch stands in."""

import contextlib
from typing import TYPE_CHECKING

from triton._C.libtriton import nvidia

from workbench.frontends.scripts.patching import patched
from workbench.runtime.launch.audit import note_remark

if TYPE_CHECKING:
    from torch import Tensor


class CublasLt:
    def __init__(self, workspace: "Tensor") -> None:
        pass

    def matmul(self, a: "Tensor", b: "Tensor", c: "Tensor") -> None:
        """`b` is N x K."""
        self.gemm(a, b, c, c, 1.0, 0.0)

    def gemm(self, a: "Tensor", b: "Tensor", c: "Tensor", d: "Tensor", alpha: float, beta: float) -> None:
        note_remark("The products asked of Triton's `CublasLt` ran on the CPU, in torch's float32.")
        product = alpha * (a.float() @ b.float().T)
        d.copy_(product + beta * c.float() if beta else product)


def installed() -> contextlib.AbstractContextManager[None]:
    return patched(nvidia.cublas, CublasLt=CublasLt)
