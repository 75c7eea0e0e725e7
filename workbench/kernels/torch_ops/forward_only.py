"""The operators that have no backward. A quantised or sparse tensor passes as a list of its arrays."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.kernels.common.configs import Config
from workbench.kernels.ops.attention import forward, mla
from workbench.kernels.ops.attention.config import AttentionConfig
from workbench.kernels.ops.linear import call as linears
from workbench.kernels.ops.quantize import call as quantized
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.sparse import call as sparse
from workbench.kernels.ops.sparse import metadata
from workbench.kernels.ops.sparse.tensor import Sparse
from workbench.kernels.torch_ops.schema import config_from, format_from, quantized_arrays, torch_type


@torch.library.custom_op("workbench::attention", mutates_args=())
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    config: str | None,
    lengths: Tensor | None = None,
    listed: Sequence[int] | None = None,
) -> Tensor:
    """The lengths, if any, are a tensor or else `listed`."""
    given = lengths if listed is None else list(listed)
    return forward.attention(q, k, v, causal, lengths=given, scale=scale, config=config_from(config, AttentionConfig))


attention.register_fake(lambda q, *_: q.new_empty(q.shape))


@torch.library.custom_op("workbench::mla_decode", mutates_args=())
def mla_decode(
    q: Tensor,
    cache: Tensor,
    lengths: Tensor | None,
    listed: Sequence[int],
    scale: float | None,
    shares: int | None,
    page_table: Tensor | None = None,
) -> Tensor:
    """The lengths are a tensor, or else `listed`."""
    given = list(listed) if lengths is None else lengths
    return mla.mla_decode(q, cache, given, page_table=page_table, scale=scale, shares=shares)


mla_decode.register_fake(lambda q, *_: q.new_empty((*q.shape[:2], mla.LATENT)))


@torch.library.custom_op("workbench::packed_linear", mutates_args=())
def packed_linear(
    x: Sequence[Tensor],
    x_format: str | None,
    x_shape: Sequence[int],
    w: Sequence[Tensor],
    w_format: str | None,
    w_shape: Sequence[int],
    w_metadata: Tensor | None,
    out_dtype: torch.dtype,
    config: str | None,
) -> Tensor:
    rows, weights = _operand(x, x_format, x_shape, None), _operand(w, w_format, w_shape, w_metadata)
    assert not isinstance(rows, Sparse)
    return linears.linear(rows, weights, out_dtype, config_from(config, Config))


packed_linear.register_fake(
    lambda x, x_format, x_shape, w, w_format, w_shape, w_metadata, dtype, *_: x[0].new_empty(
        (*x_shape[:-1], w_shape[0]), dtype=dtype
    )
)


def _operand(
    arrays: Sequence[Tensor], format_text: str | None, shape: Sequence[int], words: Tensor | None
) -> Tensor | Quantized | Sparse:
    if format_text is None:
        return arrays[0] if words is None else Sparse((shape[0], shape[1]), arrays[0], words)
    format = format_from(format_text)
    data, scales, tensor_scale = quantized_arrays(format, arrays)
    if words is None:
        return Quantized.unchecked(format, tuple(shape), data, scales, tensor_scale)
    return Sparse((shape[0], shape[1]), data, words, format, scales, tensor_scale)


@torch.library.custom_op("workbench::quantize", mutates_args=())
def quantize(x: Tensor, format: str, rule: str, tensor_scale: float | None, simulate: bool) -> list[Tensor]:
    result = quantized.quantize(x, format_from(format), rule=rule, tensor_scale=tensor_scale, simulate=simulate)
    return [array.contiguous() for array in result.arrays if array is not None]


@quantize.register_fake
def _(x: Tensor, text: str, *_: object) -> list[Tensor]:
    format = format_from(text)
    arrays = [x.new_empty(format.data_shape(x.shape), dtype=torch.uint8)]
    if format.scale:
        arrays.append(x.new_empty(format.scales_shape(x.shape), dtype=torch_type(format.scale_dtype)))
    return [*arrays, x.new_empty((), dtype=torch.float32)] if format.tensor_scaled else arrays


@torch.library.custom_op("workbench::prune", mutates_args=())
def prune(w: Tensor, pairs: bool) -> Tensor:
    return sparse.prune(w, pairs).contiguous()


prune.register_fake(lambda w, _: w.new_empty(w.shape))


@torch.library.custom_op("workbench::compress", mutates_args=())
def compress(w: Sequence[Tensor], format: str | None, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    result = sparse.compress(_operand(w, format, shape, None))
    return result.values.contiguous(), result.metadata.contiguous()


@compress.register_fake
def _(w: Sequence[Tensor], *_: object) -> tuple[Tensor, Tensor]:
    pieces = metadata.shape_for(*w[0].shape)
    return w[0].new_empty((w[0].shape[0], 32 * pieces[1])), w[0].new_empty(pieces, dtype=torch.int32)
