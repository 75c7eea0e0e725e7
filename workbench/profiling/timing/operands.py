"""The arrays among a timed function's arguments: finding them and copying them."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import operator
import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

import numpy as np

from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import is_tensor

if TYPE_CHECKING:
    import cupy
    import torch

Array: TypeAlias = "np.ndarray | torch.Tensor"  # CuPy's arrays are used as NumPy's are
Span = tuple[np.ndarray, int, int, tuple[int, ...], np.dtype, tuple[int, ...]]
T = TypeVar("T")

_ALIGNMENT = 256  # a copy keeps its address modulo this, as kernels choose their path by alignment


def cuda_device(array: Array) -> int | None:
    """The number of the GPU that holds `array`, or None for a host array or one of another library, such as JAX."""
    if is_tensor(array):
        return array.device.index if array.is_cuda else None
    return cast("cupy.ndarray", array).device.id if kind_of(array) == "cupy" else None


def members(value: object) -> dict[Hashable, object] | None:
    """What a tuple, list, dict or dataclass holds, by position, key or name. None for any other value."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else None


def map_arrays(function: Callable[[Array], object], value: T) -> T:
    """`value` with `function` applied to each array among its `members`, at any depth."""
    if kind_of(value):
        return cast(T, function(cast(Array, value)))
    if (inside := members(value)) is None:
        return value
    mapped = {key: map_arrays(function, member) for key, member in inside.items()}
    if isinstance(value, tuple):
        unchanged = all(map(operator.is_, mapped.values(), value))
        return cast(T, value if unchanged else getattr(value, "_make", type(value))(list(mapped.values())))
    twin = copy.copy(value)
    put: Callable[..., None] = object.__setattr__ if dataclasses.is_dataclass(value) else operator.setitem
    for key, member in mapped.items():
        put(twin, key, member)
    return twin


def arrays_in(value: object) -> list[Array]:
    found: list[Array] = []
    map_arrays(found.append, value)
    return found


def clone(array: Array) -> Array:
    """A copy with the same strides and alignment, so that it takes the same path through a kernel."""
    if kind_of(array) == "dlpack" or 0 in array.shape:
        return array
    if is_tensor(array):
        if array.layout != sys.modules["torch"].strided or not array.data_ptr():  # sparse, or a wrapper subclass
            return array.clone()
        span = 1 + sum((n - 1) * step for n, step in zip(array.shape, array.stride(), strict=True))
        pad = array.data_ptr() % _ALIGNMENT // array.element_size()
        flat = array.new_empty(pad + span)
        flat[pad:] = array.detach().as_strided((span,), (1,))
        return flat.as_strided(array.shape, array.stride(), pad).requires_grad_(array.requires_grad)
    if kind_of(array) == "numpy" and (array.dtype.hasobject or type(array) is not np.ndarray):
        return array.copy()
    return from_span(*span_of(array))


def span_of(array: np.ndarray) -> Span:
    """The bytes from a NumPy or CuPy array's lowest element to its highest, and all else that `from_span` needs."""
    reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    below, size = -sum(min(r, 0) for r in reach), sum(map(abs, reach)) + array.itemsize
    if kind_of(array) == "cupy":
        memory = cast("cupy.ndarray", array).data
        address, span = memory.ptr - below, sys.modules["cupy"].ndarray(size, np.uint8, memory - below)
    else:
        address = array.ctypes.data - below
        span = np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)
    return span, address % _ALIGNMENT, below, array.shape, array.dtype, array.strides


def from_span(
    span: np.ndarray, alignment: int, below: int, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
) -> np.ndarray:
    if kind_of(span) == "cupy":
        library, source = sys.modules["cupy"], cast("cupy.ndarray", span)
        with source.device:
            memory = library.cuda.alloc(alignment + span.size) + alignment
            memory.copy_from_device_async(source.data, span.size, library.cuda.get_current_stream())
            return library.ndarray(shape, dtype, memory + below, strides)
    buffer = np.empty(span.size + _ALIGNMENT, np.uint8)
    pad = (alignment - buffer.ctypes.data) % _ALIGNMENT
    buffer[pad : pad + span.size] = span
    return np.ndarray(shape, dtype, buffer, pad + below, strides)
