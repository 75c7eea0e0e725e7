"""`cupy.ndarray`, and NumPy's functions in place of CuPy's own."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from workbench import sim
from workbench.frontends.cupy.cuda import Device
from workbench.frontends.scripts import unwritten
from workbench.frontends.scripts.device import GpuArray
from workbench.runtime import arrays

Function = Callable[..., object]
Order = Literal["C", "F", "A"]


@dataclass
class MemoryPointer:
    """Where an array starts, as `array.data` gives it."""

    array: np.ndarray

    @property
    def ptr(self) -> int:
        return sim.address(self.array)

    def __int__(self) -> int:
        return self.ptr


class ndarray(np.ndarray, GpuArray):
    """A host array that the script takes to be on the GPU. As in CuPy, a single element is an array too."""

    def __new__(
        cls,
        shape: int | Sequence[int],
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
        order: Order = "C",
    ) -> Self:
        array = super().__new__(cls, shape, dtype, memptr.array if memptr else None, 0, strides, order)
        if memptr is None:
            unwritten.mark(array)
        return array

    def __getitem__(self, index: object) -> "ndarray":
        found = super().__getitem__(index)  # type: ignore[call-overload]
        if isinstance(found, np.generic):  # A view of it, so that it can be assigned to or passed as a pointer.
            return super().__getitem__((*(index if isinstance(index, tuple) else [index]), ...))  # type: ignore[return-value]
        return found

    def __repr__(self) -> str:
        return repr(self.get())

    def __str__(self) -> str:
        return str(self.get())

    @property
    def data(self) -> MemoryPointer:  # type: ignore[override]
        return MemoryPointer(self)

    @property
    def device(self) -> Device:  # type: ignore[override]
        return Device()

    def get(self, stream: object = None, order: Order = "C", out: np.ndarray | None = None, **_: object) -> np.ndarray:
        unwritten.warn_of(self)
        if out is None:
            return np.array(self, order=order)
        out[...] = self
        return out

    def set(self, arr: np.ndarray, stream: object = None) -> None:
        if (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise ValueError(f"{arr.dtype} of shape {arr.shape} cannot be set to {self.dtype} of shape {self.shape}.")
        self[...] = arr


def _each(change: Callable[[object], object], value: object) -> object:
    if not isinstance(value, tuple | list):
        return value
    return getattr(value, "_make", type(value))(map(change, value))


def on_gpu(value: object) -> object:
    """What NumPy returned, as CuPy would return it."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).view(ndarray)
    return _each(on_gpu, value)


def _plain(value: object) -> object:
    if isinstance(value, ndarray):
        return value.view(np.ndarray)
    return _each(_plain, value)


def like_cupys(function: Function, casts: bool = False) -> Function:
    """One of NumPy's functions, for CuPy's arrays. With `casts` it takes a `dtype`, as CuPy's random numbers do."""

    @functools.wraps(function)
    def called(*args: object, **options: object) -> object:
        dtype = options.pop("dtype", None) if casts else None
        result = function(*map(_plain, args), **{name: _plain(value) for name, value in options.items()})
        if casts and result is not None:
            result = np.asarray(result, dtype)  # type: ignore[call-overload]
        return options.get("out", on_gpu(result)) if isinstance(options.get("out"), ndarray) else on_gpu(result)

    return called


def converter(function: Function) -> Function:
    """`asarray` and its like. They copy what is on the host, and share what is on the GPU."""

    def convert(a: object, *args: object, blocking: bool = False, **options: object) -> object:
        if arrays.kind_of(a) == "torch":
            a = on_gpu(arrays.describe(a).numpy())
        source = _plain(a) if isinstance(a, ndarray) else np.array(a)
        result = function(source, *args, **options)
        return a if result is source and isinstance(a, ndarray) else on_gpu(result)

    return convert


def uninitialized(function: Function) -> Function:
    def empty(*args: object, **options: object) -> object:
        unwritten.mark(array := like_cupys(function)(*args, **options))
        return array

    return empty


def asnumpy(
    a: object, stream: object = None, order: Order = "C", out: np.ndarray | None = None, **_: object
) -> np.ndarray:
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a)
