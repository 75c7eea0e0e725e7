"""Chooses where a lesson runs, and moves arrays there and back."""

import sys
from collections.abc import Callable
from typing import Any, cast, overload

import numpy as np

from workbench.runtime import arrays, driver
from workbench.runtime.arrays.autograd import needs_gradient, refuse_gradients
from workbench.runtime.arrays.marks import warn_if_unwritten
from workbench.runtime.arrays.types import Array, Holder, HoldsArrays
from workbench.runtime.chips import H100, Chip
from workbench.runtime.errors import ToolMissing

Movable = Array | HoldsArrays[object]


def chip(array: Array | arrays.ArrayInfo | None = None) -> Chip:
    """The chip that a kernel would run on with this array: its GPU, or the simulated H100 for a host array.

    Without an array: the current GPU if there is one that the workbench supports, or else the simulated H100.
    """
    if array is None:
        return gpu_for(None) or H100
    device = arrays.describe(array).device
    return H100 if device is None else driver.gpus()[device]


def gpu_for(arch: str | None) -> Chip | None:
    """A GPU that runs kernels written for `arch`, the current one if it can; None if there is none."""
    gpus = driver.gpus()
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    current = 0
    if len(gpus) > 1 and torch and torch.cuda.is_initialized():
        current = torch.cuda.current_device()
    elif len(gpus) > 1 and cupy:
        current = cupy.cuda.runtime.getDevice()
    able = [gpu for gpu in gpus if gpu.can_run(arch)]
    return min(able, key=lambda gpu: gpu.device != current, default=None)


# Only the machine decides whether an array comes back as NumPy's, torch's or CuPy's.
@overload
def to_device(array: Array, /, *, arch: str | None = None, kind: str | None = None) -> Any: ...
@overload
def to_device(holder: HoldsArrays[Holder], /, *, arch: str | None = None, kind: str | None = None) -> Holder: ...
@overload
def to_device(
    first: Movable, second: Movable, /, *more: Movable, arch: str | None = None, kind: str | None = None
) -> tuple[Any, ...]: ...
def to_device(*host_arrays: Movable, arch: str | None = None, kind: str | None = None) -> object:
    """Copy arrays to a GPU if there is one that can run kernels for `arch`; otherwise return them as they are.

    `arch` is None for portable kernels. `kind` is `"torch"` or `"cupy"`; by default, whichever is installed. The copies
    keep their arrays' memory order. One array gives one result, and several give a tuple. A tensor's copy stays in its
    autograd graph.
    """
    if kind not in (None, "torch", "cupy"):
        raise ValueError(f"The kind of a GPU array is 'torch' or 'cupy', not {kind!r}.")
    gpu = gpu_for(arch)
    if gpu and kind is None:
        try:
            kind = arrays.gpu_library()
        except ToolMissing:
            gpu = None

    def move(array: Array) -> Array:
        info = arrays.describe(array)
        if not (gpu and kind) or info.device is not None:
            return info.source
        if kind == "torch" and needs_gradient(array):
            return info.source.cuda(gpu.device)
        refuse_gradients("A copy to CuPy", array)
        return _upload(info, gpu, kind)

    return _move_each(host_arrays, move)


def _move_each(values: tuple[Movable, ...], move: Callable[[Array], Array]) -> object:
    def moved(value: Movable) -> object:
        return value.__map_arrays__(inner) if hasattr(value, "__map_arrays__") else move(value)

    inner = cast("Callable[[Array], Array]", moved)  # A holder may hold another.

    return moved(values[0]) if len(values) == 1 else tuple(map(moved, values))


def _upload(info: arrays.ArrayInfo, gpu: Chip, kind: str) -> Array:
    order = sorted(range(info.ndim), key=lambda axis: -abs(info.strides[axis]))
    dense = np.asarray(info.numpy().transpose(order), order="C")
    copy = arrays.allocator(kind, gpu.device, dense.shape, dense.dtype)()
    target = arrays.describe(copy)
    if dense.size:
        assert gpu.device is not None
        with driver.on_device(gpu.device) as cuda:
            doing = "copying an array to the GPU"
            driver.check(cuda.cuMemcpyHtoDAsync(target.address, dense.ctypes.data, dense.nbytes, target.stream), doing)
            driver.check(cuda.cuStreamSynchronize(target.stream), doing)
    back = tuple(order.index(axis) for axis in range(info.ndim))
    return copy.permute(back) if kind == "torch" else copy.transpose(back)


@overload
def to_host(array: Array, /) -> np.ndarray: ...
@overload
def to_host(holder: HoldsArrays[Holder], /) -> Holder: ...
@overload
def to_host(first: Movable, second: Movable, /, *more: Movable) -> tuple[Any, ...]: ...
def to_host(*any_arrays: Movable) -> object:
    """NumPy arrays with the same values: copies of GPU arrays, once their stream has finished, and views of others.

    One array gives one result, and several give a tuple.
    """
    return _move_each(any_arrays, _download)


def _download(array: Array) -> np.ndarray:
    info = arrays.describe(array)
    if info.device is None:
        warn_if_unwritten(array)
        return info.numpy()
    if info.size == 0:
        return np.empty(info.shape, info.dtype)
    # Fetch every byte from the lowest element to the highest, then view them as the array does.
    low, high = info.reach
    span = np.empty(high - low, np.uint8)
    with driver.on_device(info.device) as cuda:
        doing = "copying an array from the GPU"
        driver.check(cuda.cuMemcpyDtoHAsync(span.ctypes.data, info.address + low, span.size, info.stream), doing)
        driver.check(cuda.cuStreamSynchronize(info.stream), doing)
    view = np.ndarray(info.shape, info.dtype, span, -low, tuple(stride * info.itemsize for stride in info.strides))
    return view if view.nbytes == span.size else view.copy(order="K")
