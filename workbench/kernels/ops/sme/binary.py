"""The one binary of all the Arm kernels, and how they are called."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from workbench import runtime
from workbench.runtime import arm
from workbench.runtime.arrays.autograd import refuse_gradients
from workbench.runtime.arrays.types import Array
from workbench.runtime.parameters import Argument

SOURCES = Path(__file__).parent


@functools.cache
def library() -> arm.Library:
    """SME2 and SVE are turned on for single functions, so that the rest runs on any processor."""
    return arm.Library(SOURCES / "kernels.c", ["-mcpu=generic+sme"])


def call(name: str, args: Sequence[Argument], **options: Unpack[arm.Options]) -> arm.Run:
    """On this processor the kernels are trusted, and called with no process or copy in between."""
    function = library()[name]
    if arm.machine(options.get("svl"), options.get("cpu"), options.get("vl")).emulator:
        return function(*args, **options)
    return function.in_process(*args)


def host_array(array: Array, name: str, ndim: int) -> np.ndarray:
    """A NumPy array or a tensor on the CPU, dense and in this machine's byte order."""
    if not isinstance(array, np.ndarray) or np.ma.isMaskedArray(array):  # `describe` refuses a mask.
        if not hasattr(array, "__dlpack__"):
            raise runtime.LaunchError(f"`{name}` must be a NumPy array or a tensor, not a {type(array).__name__}.")
        refuse_gradients("An SME kernel", array)
        info = runtime.describe(array)
        if info.device is not None:
            raise runtime.LaunchError(f"`{name}` is on a GPU, and SME is part of a CPU. Pass `wb.to_host({name})`.")
        array = info.numpy().copy()
    if array.ndim != ndim:
        raise runtime.LaunchError(f"`{name}` must be a {('vector', 'matrix')[ndim - 1]}, not of shape {array.shape}.")
    return np.ascontiguousarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
