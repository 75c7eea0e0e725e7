"""The arrays among a timed function's arguments: finding them and copying them."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.runtime.arrays import kind_of

_ALIGNMENT = 256  # a copy keeps its address modulo this, as kernels choose their path by alignment


def cuda_device(array: Any) -> int | None:
    """The number of the GPU that holds `array`, or None for a host array or one of another library, such as JAX."""
    if kind_of(array) == "torch":
        return array.device.index if array.is_cuda else None
    return array.device.id if kind_of(array) == "cupy" else None


def members(value: Any) -> dict[Any, Any] | None:
    """What a tuple, list, dict or dataclass holds, by position, key or name. None for any other value."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else None


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each array among its `members`, at any depth."""
    if kind_of(value):
        return function(value)
    if (inside := members(value)) is None:
        return value
    mapped = {key: map_arrays(function, member) for key, member in inside.items()}
    if isinstance(value, tuple):
        unchanged = all(map(operator.is_, mapped.values(), value))
        return value if unchanged else getattr(value, "_make", type(value))(list(mapped.values()))
    twin = copy.copy(value)
    put: Any = operator.setitem if isinstance(value, list | dict) else object.__setattr__
    for key, member in mapped.items():
        put(twin, key, member)
    return twin


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, value)
    return found


def clone(array: Any) -> Any:
    """A copy with the same strides and alignment, so that it takes the same path through a kernel."""
    if kind_of(array) == "dlpack" or 0 in array.shape:
        return array
    if kind_of(array) == "torch":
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


def span_of(array: Any) -> tuple[Any, ...]:
    """The bytes from a NumPy or CuPy array's lowest element to its highest, and all else that `from_span` needs."""
    reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    below, size = -sum(min(r, 0) for r in reach), sum(map(abs, reach)) + array.itemsize
    if kind_of(array) == "cupy":
        address, span = array.data.ptr - below, sys.modules["cupy"].ndarray(size, np.uint8, array.data - below)
    else:
        address = array.ctypes.data - below
        span = np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
    return span, address % _ALIGNMENT, below, array.shape, array.dtype, array.strides


def from_span(span: Any, alignment: int, below: int, shape: Any, dtype: Any, strides: Any) -> Any:
    if kind_of(span) == "cupy":
        cupy = sys.modules["cupy"]
        with span.device:
            memory = cupy.cuda.alloc(alignment + span.size) + alignment
            memory.copy_from_device_async(span.data, span.size, cupy.cuda.get_current_stream())
            return cupy.ndarray(shape, dtype, memory + below, strides)
    buffer = np.empty(span.size + _ALIGNMENT, np.uint8)
    pad = (alignment - buffer.ctypes.data) % _ALIGNMENT
    buffer[pad : pad + span.size] = span
    return np.ndarray(shape, dtype, buffer, pad + below, strides)
