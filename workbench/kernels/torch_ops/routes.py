"""From each public call's own arguments to its operator. `torch.compile` traces these functions."""

from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from workbench.formats import Format
from workbench.kernels.common.configs import Config
from workbench.kernels.ops.linear.call import check_dense
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.sparse.tensor import Sparse
from workbench.kernels.torch_ops import dequantize, forward_only, schema, with_backward  # noqa: F401  One import registers all.
from workbench.kernels.torch_ops.schema import config_text, torch_type
from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import is_dual, needs_gradient, refuse_gradients
from workbench.runtime.errors import GradientError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Operand = Tensor | Quantized | Sparse


def route(direct: Callable[Parameters, Result], *args: Parameters.args, **options: Parameters.kwargs) -> Result:
    """The call through its operator. With any array that is not torch's, `direct` runs, and refuses a gradient."""
    arrays = [array for value in (*args, *options.values()) for array in _arrays(value)]
    if not arrays or not all(isinstance(array, Tensor) for array in arrays):
        refuse_gradients(f"`{direct.__name__}` on arrays that are not all torch's", *arrays)
        return torch.compiler.disable(direct)(*args, **options)
    if any(is_dual(array) for array in arrays):
        raise GradientError(f"`{direct.__name__}` has no forward-mode derivative, but was given a dual tensor.")
    return cast(Result, _ROUTES[direct.__name__](*args, **options))


def _arrays(value: object) -> list[object]:
    if isinstance(value, Quantized | Sparse):
        return [array for array in value.arrays if array is not None]
    is_array = isinstance(value, Tensor) if torch.compiler.is_dynamo_compiling() else kind_of(value)
    return [value] if is_array else []


def gemm(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    out_dtype: object = None,
    out_scale: float | None = None,
    config: Config | None = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Tensor | None = None,
    epilogue: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    dtype = torch_type(out_dtype) if out_dtype is not None else (a if out is None else out).dtype
    if out is not None:
        refuse_gradients("`gemm` with `out`", a, b, bias, c, out)
    if any(isinstance(number, Tensor) for number in (alpha, beta, out_scale)):
        raise TypeError("`alpha`, `beta` and `out_scale` are numbers. To learn one, multiply by it outside the call.")
    if any(needs_gradient(tensor) for tensor in (a, b, bias, c)):
        with_backward.check_backward(epilogue, dtype)
    result = with_backward.gemm(a, b, bias, c, activation, epilogue, alpha, beta, out_scale, dtype, config_text(config))
    if out is None:
        return result
    if (out.shape, out.dtype) != (result.shape, dtype):
        raise ValueError("`out` must have the shape and the type of the result.")
    return out.copy_(result)


def linear(x: Operand, w: Operand, out_dtype: object = None, config: Config | None = None) -> Tensor:
    dtype = torch.bfloat16 if out_dtype is None else torch_type(out_dtype)
    if isinstance(x, Tensor) and isinstance(w, Tensor) and x.dtype.itemsize == w.dtype.itemsize == 2:
        if needs_gradient(x) or needs_gradient(w):
            with_backward.check_backward(None, dtype)
        return with_backward.linear(x, w, dtype, config_text(config))
    refuse_gradients("`linear` with a quantised or sparse operand", *_arrays(x), *_arrays(w))
    check_dense(x)
    words = w.metadata if isinstance(w, Sparse) else None
    return forward_only.packed_linear(*_flat(x), *_flat(w), words, dtype, config_text(config))


def _flat(operand: Operand) -> tuple[list[Tensor], str | None, list[int]]:
    """Its arrays but the metadata, its format and its shape."""
    if isinstance(operand, Tensor):
        return [operand], None, list(operand.shape)
    text = None if operand.format is None else schema.format_text(operand.format)
    return [array for array in operand.arrays[:3] if array is not None], text, list(operand.shape)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    scale: float | None = None,
    config: Config | None = None,
) -> Tensor:
    refuse_gradients("`attention`", q, k, v)
    given = (lengths, None) if lengths is None or isinstance(lengths, Tensor) else (None, list(lengths))
    return forward_only.attention(q, k, v, causal, scale, config_text(config), *given)


def mla_decode(
    q: Tensor,
    cache: Tensor,
    lengths: Tensor | Sequence[int],
    *,
    page_table: Tensor | None = None,
    scale: float | None = None,
    shares: int | None = None,
) -> Tensor:
    refuse_gradients("`mla_decode`", q, cache)
    given = (lengths, []) if isinstance(lengths, Tensor) else (None, list(lengths))
    return forward_only.mla_decode(q, cache, *given, scale, shares, page_table)


def quantize(
    x: Tensor,
    format: str | Format,
    *,
    block: int | tuple[int, int] | None = None,
    rule: str = "floor",
    tensor_scale: float | None = None,
    simulate: bool = False,
) -> Quantized:
    refuse_gradients("`quantize`", x, tensor_scale)
    if isinstance(format, Format):
        block = format.block if format.scale and block is None else block
        format = format.name
    text = schema.named_format_text(format, schema.fixed(block))
    arrays = forward_only.quantize(x, text, rule, None if tensor_scale is None else float(tensor_scale), simulate)
    chosen = schema.format_from(text)
    return Quantized.unchecked(chosen, tuple(x.shape), *schema.quantized_arrays(chosen, arrays))


def prune(w: Tensor, pairs: bool = False) -> Tensor:
    refuse_gradients("`prune`", w)
    return forward_only.prune(w, pairs)


def compress(w: Operand) -> Sparse:
    if isinstance(w, Sparse):
        return w
    refuse_gradients("`compress`", w)
    values, words = forward_only.compress(*_flat(w))
    scaled = (w.format, w.scales, w.tensor_scale) if isinstance(w, Quantized) else ()
    return Sparse.unchecked((w.shape[0], w.shape[1]), values, words, *scaled)


_ROUTES: dict[str, Callable[..., object]] = {
    "gemm": gemm,
    "linear": linear,
    "transpose": lambda a: with_backward.transpose(a),
    "attention": attention,
    "mla_decode": mla_decode,
    "quantize": quantize,
    "prune": prune,
    "compress": compress,
}
