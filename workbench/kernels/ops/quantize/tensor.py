"""`wb.Quantized`."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, cast

import numpy as np

from workbench import formats, runtime
from workbench.formats import Format
from workbench.formats.catalog import Block
from workbench.kernels.ops.quantize import torch_types
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.ops.quantize.plans import dequantize
from workbench.runtime import describe
from workbench.runtime.arrays.autograd import is_tensor, refuse_gradients, torch_is_tracing
from workbench.runtime.arrays.types import Array, ArrayT, DTypeLike

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(init=False, eq=False, repr=False)
class Quantized(Generic[ArrayT]):
    """A tensor in a narrow format, on the host or on a GPU. `wb.quantize` makes one from floats.

    `data` has the packed codes of each row, as uint8. `scales` has one scale a block, row-major: uint8 codes, or
    float32 for "fp8_block". `tensor_scale` is a float32 array of no dimensions, or has a scale for each matrix of a
    stack. A format may have neither.

    The constructor takes such arrays, also in ml_dtypes' or torch's narrow types, and shares their memory. It needs
    `shape` only if the last byte of a row has room to spare, and `block` only if that is not the format's usual one.
    """

    format: Format
    shape: tuple[int, ...]
    data: ArrayT
    scales: ArrayT | Any  # None in some formats. A caller knows the format, and so is not made to check.
    tensor_scale: ArrayT | Any

    def __init__(
        self,
        format: str | Format,
        data: ArrayT,
        scales: ArrayT | None = None,
        tensor_scale: ArrayT | float | np.floating | None = None,
        *,
        shape: Sequence[int] | None = None,
        block: Block | None = None,
    ) -> None:
        self.format = format = formats.as_format(format, block)
        info = describe(data)
        if not info.ndim:
            raise ValueError("`data` needs at least one axis.")
        element = format.element
        if info.dtype == element.dtype and element.bits < 8:  # ml_dtypes spends a byte on each.
            data, shape = cast(ArrayT, formats.pack(info.numpy().view(np.uint8), element.bits)), shape or info.shape
        elif shape is None:
            shape = (*info.shape[:-1], info.shape[-1] * 8 // element.bits)
        self.shape = tuple(map(operator.index, shape))
        self.data = self._checked("data", data, format.data_shape(self.shape), np.uint8, element.dtype)
        narrow = formats.ELEMENTS[format.scale].dtype if format.scale in formats.ELEMENTS else None
        scales_shape = format.scales_shape(self.shape) if format.scale else None
        self.scales = self._checked("scales", scales, scales_shape, format.scale_dtype, narrow)
        if isinstance(tensor_scale, float | int | np.generic):
            tensor_scale = like(np.array(tensor_scale, np.float32), self.data)
        elif tensor_scale is not None and describe(tensor_scale).size == 1:
            tensor_scale = describe(tensor_scale).source.reshape(())
        stack = self.shape[:-2] if tensor_scale is not None and describe(tensor_scale).ndim else ()
        self.tensor_scale = self._checked(
            "tensor_scale", tensor_scale, stack if format.tensor_scaled else None, np.float32
        )
        runtime.common_device([describe(array) for array in self.arrays if array is not None])

    def _checked(
        self, name: str, array: object, shape: tuple[int, ...] | None, dtype: type | np.dtype, narrow: object = None
    ) -> Any:
        if (array is None) != (shape is None):
            raise ValueError(f"{self.format} {'needs' if array is None else 'has no'} `{name}`.")
        if array is None:
            return None
        info, dtype = describe(array), np.dtype(dtype)
        if info.dtype != dtype and (narrow is None or info.dtype != narrow):
            also = "" if narrow is None else f" or {narrow}"
            raise TypeError(f"`{name}` of {self.format} must be {dtype}{also}, not {info.dtype}.")
        if info.shape != shape:
            raise ValueError(f"{self.format} of shape {self.shape} has `{name}` of shape {shape}, not {info.shape}.")
        if info.kind == "torch":
            refuse_gradients("`Quantized`", array)
            return info.source.detach().view(runtime.arrays.torch_dtype(dtype))
        return array if info.dtype == dtype else info.source.view(dtype)

    @classmethod
    def unchecked(
        cls, format: Format, shape: tuple[int, ...], data: ArrayT, scales: ArrayT | None, whole: ArrayT | None
    ) -> "Quantized[ArrayT]":
        """From arrays that are known to be right, at no cost."""
        self = cls.__new__(cls)
        self.format, self.shape, self.data, self.scales, self.tensor_scale = format, shape, data, scales, whole
        return self

    @classmethod
    def from_torch(
        cls: "type[Quantized]",
        data: "Tensor",
        scales: "Tensor | None" = None,
        tensor_scale: "Tensor | float | None" = None,
    ) -> "Quantized[Tensor]":
        """From tensors of torch's FP4 and FP8 types, which tell the format. It shares their memory.

        `scales` are row-major, or flat in the tiled layout. NVFP4's `tensor_scale` is 1 if it is left out.
        """
        format = torch_types.format_of(data, scales, tensor_scale is not None)
        if format.scale in formats.ELEMENTS and scales is not None and (data.ndim, scales.ndim) == (2, 1):
            sides = format.scales_shape((data.shape[0], data.shape[1] * 8 // format.element.bits))
            scales = like(formats.untile_scales(runtime.to_host(scales), *sides), data)
        return cls(format, data, scales, 1.0 if format.tensor_scaled and tensor_scale is None else tensor_scale)

    def to_torch(self, tiled: bool = False) -> "tuple[Tensor, Tensor | None, Tensor | None]":
        """`arrays` in torch's FP4 and FP8 types. With `tiled` the scales are flat, as `torch._scaled_mm` takes them."""
        return torch_types.to_torch(self.arrays, self.format, tiled)

    @property
    def arrays(self) -> tuple[ArrayT, ArrayT | None, ArrayT | None]:
        """`data`, `scales` and `tensor_scale`."""
        return self.data, self.scales, self.tensor_scale

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self: "Quantized") -> int:
        return sum(array.nbytes for array in self.arrays if array is not None)

    @property
    def geometry(self) -> Hashable:
        """As `runtime.geometry`: tensors that share it can share a plan."""
        format, scales = self.format, None if self.scales is None else runtime.geometry(self.scales)
        stacked = getattr(self.tensor_scale, "ndim", 0)
        return format.name, format.block, self.shape, runtime.geometry(self.data), scales, stacked

    def map(self, function: Callable[[ArrayT], Array]) -> "Quantized":
        """The tensor whose arrays are `function` of these, such as copies."""
        scales, whole = (None if array is None else function(array) for array in self.arrays[1:])
        return Quantized.unchecked(self.format, self.shape, function(self.data), scales, whole)

    __map_arrays__ = map  # how `wb.to_device` and `wb.to_host` reach the arrays

    def to_device(self, arch: str | None = None, kind: str | None = None) -> "Quantized":
        """As `wb.to_device`."""
        return runtime.to_device(self, arch=arch, kind=kind)

    def to_host(self) -> "Quantized[np.ndarray]":
        """As `wb.to_host`."""
        return self.map(runtime.to_host)

    def dequantize(self, dtype: DTypeLike = np.float32) -> ArrayT:
        """The values, as an array of the same kind and in the same place. float64 keeps every bit."""
        if torch_is_tracing() and is_tensor(self.data):
            from workbench.kernels.torch_ops import dequantize as traced

            self._check_one_tensor_scale()
            return traced.dequantize(self.arrays, self.format, self.shape, dtype)  # type: ignore[arg-type, return-value]
        if getattr(self.tensor_scale, "ndim", 0) and describe(self.data).device is not None:
            self._check_one_tensor_scale()  # The kernel reads one.
        return dequantize(self.arrays, self.format, self.shape, dtype)

    def codes(self) -> np.ndarray:
        """The elements' bits in a NumPy array, one element a byte."""
        return formats.unpack(runtime.to_host(self.data), self.format.element.bits, self.shape[-1])

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> "Quantized[ArrayT]":
        """Some of the rows or matrices, such as one expert's weights. Integers and slices give views."""
        indices = index if isinstance(index, tuple) else (index,)
        free = self.ndim - (2 if self.format.block[0] > 1 else 1)
        if len(indices) > free or not all(isinstance(part, int | np.integer | slice) for part in indices):
            raise IndexError(f"{self.format} of shape {self.shape} takes at most {free} integers or slices.")
        data, scales, whole = cast("tuple[Any, ...]", self.arrays)
        data, scales = data[index], None if scales is None else scales[index]
        if whole is not None and whole.ndim:
            whole = whole[(*indices[: whole.ndim], ...)]
            if whole.ndim and whole.ndim != data.ndim - 2:
                raise IndexError("Each matrix has its own `tensor_scale`, so pick one matrix before one of its rows.")
        return self.unchecked(self.format, (*data.shape[:-1], self.shape[-1]), data, scales, whole)

    __iter__ = None  # Otherwise a refused index would look like the end of an empty sequence.

    def as_matrix(self) -> "Quantized[ArrayT]":
        """All rows, one after another."""
        self._check_one_tensor_scale()
        rows, height = math.prod(self.shape[:-1]), self.format.block[0]
        if self.ndim > 2 and self.shape[-2] % height and rows > self.shape[-2]:
            raise ValueError(f"The blocks of {self.format} do not line up when shape {self.shape} becomes a matrix.")
        shape = rows, self.shape[-1]
        data, scales, whole = cast("tuple[Any, ...]", self.arrays)
        scales = None if scales is None else scales.reshape(self.format.scales_shape(shape))
        return self.unchecked(self.format, shape, data.reshape(self.format.data_shape(shape)), scales, whole)

    def _check_one_tensor_scale(self) -> None:
        if getattr(self.tensor_scale, "ndim", 0):
            raise ValueError("Each matrix of this stack has its own `tensor_scale`. Take one at a time: `q[i]`.")

    def __repr__(self) -> str:
        device = describe(self.data).device
        place = "the host" if device is None else f"GPU {device}"
        return f"<Quantized {self.format}, shape {self.shape}, {self.nbytes:,} bytes on {place}>"
