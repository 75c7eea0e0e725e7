"""What Triton ships beside its compiler, and needs a GPU for: the Proton profiler, and a wrapper of cuBLAS."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from triton._C.libtriton import nvidia

from workbench.frontends.scripts.patching import patched
from workbench.frontends.scripts.timers import no_time, nothing
from workbench.runtime.launch.audit import note_remark

if TYPE_CHECKING:
    from torch import Tensor


class _CublasLt:
    def __init__(self, workspace: "Tensor") -> None:
        """There is nothing to set up."""

    def matmul(self, a: "Tensor", b: "Tensor", c: "Tensor") -> None:
        self.gemm(a, b, c, c, 1.0, 0.0)

    def gemm(self, a: "Tensor", b: "Tensor", c: "Tensor", d: "Tensor", alpha: float, beta: float) -> None:
        note_remark("cuBLAS's GEMM ran on the CPU, in torch.")
        product = alpha * (a.float() @ b.float().T)
        d.copy_(product + beta * c.float() if beta else product)


def _module(name: str, **contents: object) -> ModuleType:
    vars(module := ModuleType(name)).update(contents, __path__=[])
    return module


@contextlib.contextmanager
def _scope(*args: object, **options: object) -> Iterator[None]:
    yield


def _no_profile(*args: object, **options: object) -> None:
    print("Proton has no profile, since there is no GPU to time.")
    no_time()


@contextlib.contextmanager
def installed() -> Iterator[None]:
    viewer = _module("triton.profiler.viewer", parse=lambda *args, **options: (None, None), print_tree=_no_profile)
    idle = dict.fromkeys(("start", "activate", "deactivate", "finalize", "enter_scope", "exit_scope"), nothing)
    proton = _module("triton.profiler", **idle, scope=_scope, cpu_timed_scope=_scope, state=_scope, viewer=viewer)
    real = {name: sys.modules.pop(name) for name in (proton.__name__, viewer.__name__) if name in sys.modules}
    sys.modules.update({proton.__name__: proton, viewer.__name__: viewer})
    try:
        with patched(nvidia.cublas, CublasLt=_CublasLt), patched(sys.modules["triton"], profiler=proton):
            yield
    finally:
        del sys.modules[proton.__name__], sys.modules[viewer.__name__]
        sys.modules.update(real)
