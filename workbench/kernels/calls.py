"""The library's public calls. Each runs directly, unless torch must see it: then it goes through `torch_ops`."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

from workbench.kernels.ops.attention import forward, mla
from workbench.kernels.ops.gemm import call as matmul
from workbench.kernels.ops.linear import call as linears
from workbench.kernels.ops.quantize import call as quantized
from workbench.kernels.ops.sparse import call as sparse
from workbench.kernels.ops.transpose import call as transposition
from workbench.runtime.arrays.autograd import torch_is_tracing
from workbench.runtime.errors import GradientError, OpaqueTensorError

Call = TypeVar("Call", bound=Callable[..., object])


def _seen_by_torch(direct: Call) -> Call:
    """The dispatcher takes longer than a whole direct call, so only a trace or a gradient goes through it."""

    @functools.wraps(direct)
    def call(*args: object, **options: object) -> object:
        if not torch_is_tracing():
            try:
                return direct(*args, **options)
            except (GradientError, OpaqueTensorError):
                pass
        from workbench.kernels.torch_ops import routes

        return routes.route(direct, *args, **options)

    call.__module__ = __name__  # where pickle looks for it
    return cast(Call, call)


gemm = _seen_by_torch(matmul.gemm)
linear = _seen_by_torch(linears.linear)
transpose = _seen_by_torch(transposition.transpose)
attention = _seen_by_torch(forward.attention)
mla_decode = _seen_by_torch(mla.mla_decode)
quantize = _seen_by_torch(quantized.quantize)
prune = _seen_by_torch(sparse.prune)
compress = _seen_by_torch(sparse.compress)
