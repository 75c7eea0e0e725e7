"""`wb.quantize`."""

from collections.abc import Sequence
from typing import TypedDict, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from workbench import formats, runtime
from workbench.formats import Format
from workbench.formats.catalog import Block
from workbench.formats.scaling import SMALLEST_TENSOR_SCALE
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.ops.quantize.plans import QuantizePlan, as_stack
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.transpose.call import transpose
from workbench.kernels.plans import PlanCache
from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import refuse_gradients
from workbench.runtime.arrays.types import Array, ArrayT

_plans: PlanCache[QuantizePlan] = PlanCache()


class _Options(TypedDict, total=False):
    block: Block | None
    rule: str
    tensor_scale: float | None
    simulate: bool


@overload
def quantize(x: ArrayT, format: str | Format, **options: Unpack[_Options]) -> Quantized[ArrayT]: ...
@overload
def quantize(x: Sequence[ArrayLike], format: str | Format, **options: Unpack[_Options]) -> Quantized[np.ndarray]: ...
def quantize(
    x: Array | Sequence[ArrayLike],
    format: str | Format,
    *,
    block: Block | None = None,
    rule: str = "floor",
    tensor_scale: float | None = None,
    simulate: bool = False,
) -> Quantized:
    """`x` in a narrow format, with blocks along its last axis, in arrays of its kind and in its place.

    The formats are "mxfp8" (e4m3), "mxfp8_e5m2", "mxfp6" (e3m2), "mxfp6_e2m3", "mxfp4", "nvfp4", "fp8_block", "fp8"
    and "fp8_e5m2" (one scale in all), and an element's name, such as "e2m1", for no scale. `block` is a length or
    (rows, columns): "fp8_block" has (1, 128) by default, and (128, 128) is its other standard.

    `rule` chooses an MX block's power of two: "floor" may clip the block's largest value, and "rceil" rounds the scale
    up so that nothing is clipped. `tensor_scale` is for "nvfp4" and "fp8", which otherwise take it from the data.

    A block that holds a NaN or an infinity becomes NaN throughout. Without scales, a NaN in FP4 or FP6 is an error.

    A GPU gives the same bytes as the host. Host arrays are quantised by NumPy, or with `simulate` by the GPU's kernel
    in the simulator.
    """
    if tensor_scale is not None:
        tensor_scale = _checked_scale(tensor_scale, formats.as_format(format))
    if isinstance(x, Quantized):
        raise TypeError("`x` is already quantised: pass `x.dequantize()`.")
    if kind_of(x) in (None, "numpy"):
        x = np.asanyarray(x)
        x = x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())
    x = cast(Array, x)
    options = format, tuple(block) if isinstance(block, list | np.ndarray) else block, rule, tensor_scale, simulate
    key: tuple[object, ...] = runtime.geometry(x), options
    if plan := _plans.get(key):
        return Quantized.unchecked(plan.format, plan.shape, *plan.run([x]))

    format, info = formats.as_format(format, block), runtime.describe(x)
    _check(x, info)
    if simulate and info.device is not None:
        raise ValueError("The simulator needs a host array: `wb.to_host(x)`.")
    if (info.device is None and not simulate) or not info.size:
        parts = formats.quantize(runtime.to_host(x), format, rule, tensor_scale)
        return Quantized.unchecked(format, info.shape, *parts).map(lambda array: like(array, x))
    if info.ndim == 2 and info.strides[0] == 1 < min(*info.shape, info.strides[1]) and info.kind != "dlpack":
        # The blocks run across the memory order, and a transpose first is quicker than gathering them.
        return quantize(transpose(info.source.T), format, rule=rule, tensor_scale=tensor_scale, simulate=simulate)
    stack = as_stack(x, format)
    if runtime.describe(stack).address != info.address:  # It is a copy, so its plan cannot serve `x` itself.
        key = runtime.geometry(stack), options, info.shape
    plan = _plans.get(key) or _plans.keep(key, QuantizePlan(stack, info.shape, format, rule, tensor_scale))
    return Quantized.unchecked(format, info.shape, *plan.run([stack]))


def _check(x: Array, info: runtime.ArrayInfo) -> None:
    if not info.ndim:
        raise ValueError("`x` needs at least one axis, along which the blocks run.")
    if str(getattr(x, "dtype", "")) == "torch.float4_e2m1fn_x2":
        raise TypeError("`x` is already packed: `wb.Quantized` wraps it, with its scales.")
    if info.dtype.kind not in "fiub" and not (info.dtype.name.startswith(("float", "bfloat"))):
        raise TypeError(f"`x` must hold real numbers, not {info.dtype}.")


def _checked_scale(scale: float, format: Format) -> float:
    if not format.tensor_scaled:
        raise ValueError(f"{format} has no scale for the whole tensor, so it takes no `tensor_scale`.")
    refuse_gradients("`quantize`", scale)
    value = float(scale.item() if hasattr(scale, "item") else scale)
    if not SMALLEST_TENSOR_SCALE <= value <= 1 / SMALLEST_TENSOR_SCALE:
        raise ValueError(f"`tensor_scale` must be from 2^-120 to 2^120, not {value}.")
    return value
