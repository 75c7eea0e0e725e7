"""A Triton kernel's Python arguments, as the parameters of its PTX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Protocol, TypeAlias, TypedDict, cast

import ml_dtypes
import numpy as np
from triton.runtime.jit import TensorWrapper

from workbench import sim
from workbench.runtime import ArrayInfo, LaunchError, TensorMap, arrays, describe
from workbench.sim import tensormaps

Kind: TypeAlias = "str | tuple[Kind, ...]"
"""An entry of Triton's signature, such as "*fp16", "i32" or "constexpr"."""

_SCALARS = {"i1": np.int8, "u1": np.uint8, "bf16": ml_dtypes.bfloat16}
_MAP_ELEMENTS = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f4", "f8", "bfloat16")  # by their number in PTX


class Address(np.uint64):
    """A pointer that came as a number."""


class Descriptor(Protocol):
    """Triton's and Gluon's `TensorDescriptor`."""

    base: object
    shape: Sequence[int]
    strides: Sequence[int]
    padding: str


class MapChoice(TypedDict):
    """What the compiler chose for a descriptor. Its box is not the user's `block_shape`, if that is too wide."""

    block_size: list[int]
    swizzle: int
    elem_type: int
    fp4_padded: bool


def parameters(
    signature: Mapping[str, Kind], args: Sequence[object], choices: Sequence[MapChoice]
) -> list[tuple[str, object]]:
    """The name in Python and the value of each parameter, but for the two scratch pointers at the end."""
    remaining = iter(choices)

    def flatten(name: str, kind: Kind, value: object) -> Iterator[tuple[str, object]]:
        if isinstance(kind, tuple):
            for i, pair in enumerate(zip(kind, cast(Sequence[object], value), strict=True)):
                yield from flatten(f"{name}[{i}]", *pair)
        elif kind.startswith("*"):
            yield name, _pointer(value)
        elif kind.startswith("tensordesc"):
            yield from ((name, part) for part in _described(cast(Descriptor, value), next(remaining, None)))
        elif kind != "constexpr":
            dtype = np.dtype(_SCALARS.get(kind) or f"{kind[0]}{int(kind.lstrip('fpiu')) // 8}")
            with np.errstate(over="ignore"):  # A Python float past fp32's range arrives as infinity.
                yield name, dtype.type(value)

    return [each for pair, value in zip(signature.items(), args, strict=True) for each in flatten(*pair, value)]


def _pointer(value: object) -> object:
    """An array, None, or a host address. Triton takes anything that has a `data_ptr()`."""
    if isinstance(value, TensorWrapper):
        return _pointer(value.base)
    if value is None or arrays.kind_of(value):
        return value
    return Address(value.data_ptr() if hasattr(value, "data_ptr") else cast(int, value))


def _described(descriptor: Descriptor, choice: MapChoice | None) -> list[object]:
    base, shape, strides = _pointer(descriptor.base), list(descriptor.shape), descriptor.strides
    nan_fill, rounds = descriptor.padding == "nan", getattr(descriptor, "round_f32_to_tf32", None)  # from Triton 3.7
    if choice is None:  # Before sm_90, the compiler makes masked loads and stores of it.
        first = [base, *map(np.int64, (*shape, *strides)), np.int8(nan_fill)]
        first += [] if rounds is None else [np.int8(rounds)]
    elif rounds or choice.get("is_im2col"):
        raise LaunchError("`wb.simulate` takes no descriptor that rounds to tf32, and none for im2col.")
    else:
        first = [_tensor_map(describe(base), descriptor, choice, nan_fill)]
        shape[-1] *= 1 + choice["fp4_padded"]
    return [*first, *map(np.int32, shape), *map(np.int64, strides)]


def _tensor_map(base: ArrayInfo, descriptor: Descriptor, choice: MapChoice, nan_fill: bool) -> object:
    padded, (*rows, columns) = choice["fp4_padded"], choice["block_size"]
    seen = base.view(descriptor.shape, descriptor.strides, "u1" if padded else _MAP_ELEMENTS[choice["elem_type"]])
    box, swizzle = (*rows, columns // (1 + padded)), tensormaps.SWIZZLES[choice["swizzle"]]
    made = TensorMap(seen, box, swizzle, packed=4 * padded, nan_fill=nan_fill)
    if _span(seen) <= _span(base) or base.device is not None:
        return made
    # It reaches past its tensor. As bare bytes it gives no right to that memory, so a copy from there is a fault.
    pitches = (*made.pitches, seen.itemsize)
    array = SimpleNamespace(dtype=seen.dtype, itemsize=seen.itemsize, ndim=seen.ndim, shape=seen.shape, strides=pitches)
    settings = SimpleNamespace(array=array, box=box, swizzle=swizzle, packed=made.packed, traversal=made.traversal)
    return np.void(tensormaps.encode(settings, sim.address(base.numpy())))


def _span(array: ArrayInfo) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((side - 1) * stride for side, stride in zip(array.shape, array.strides, strict=True))
    return (last + 1) * array.itemsize if math.prod(array.shape) else 0
