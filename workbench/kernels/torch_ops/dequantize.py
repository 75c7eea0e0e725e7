"""The operator behind `Quantized.dequantize`. It stands alone, since the others import that class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.formats import Format
from workbench.kernels.ops.quantize import plans
from workbench.kernels.torch_ops import schema


@torch.library.custom_op("workbench::dequantize", mutates_args=())
def _dequantize(present: Sequence[Tensor], format: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    chosen = schema.format_from(format)
    return plans.dequantize(schema.quantized_arrays(chosen, present), chosen, tuple(shape), dtype).contiguous()


_dequantize.register_fake(lambda present, _, shape, dtype: present[0].new_empty(shape, dtype=dtype))


def dequantize(arrays: Sequence[Tensor | None], format: Format, shape: Sequence[int], dtype: object) -> Tensor:
    present = [array for array in arrays if array is not None]
    return _dequantize(present, schema.format_text(format), list(shape), schema.torch_type(dtype))
