"""Steps that are the same for NumPy, torch and CuPy arrays, wherever they are."""

from typing import cast

import numpy as np

from workbench import runtime
from workbench.formats import Format
from workbench.runtime import arrays
from workbench.runtime.arrays.types import Array, ArrayT


def like(values: np.ndarray, other: ArrayT) -> ArrayT:
    """Contiguous `values`, in the library and on the device of `other`."""
    info = runtime.describe(other)
    if info.kind == "torch":
        import torch

        bits = torch.from_numpy(values.view(f"i{values.itemsize}"))
        return cast(ArrayT, bits.view(arrays.torch_dtype(values.dtype)).to(info.source.device))
    if info.device is None:
        return cast(ArrayT, values)
    result = info.empty(values.shape, values.dtype)
    if runtime.describe(result).kind == "torch":
        return like(values, result)
    result.set(values)
    return result


def refuse_nan(x: Array, format: Format) -> None:
    """A kernel cannot raise an error, so look first if `format` has no way to store a NaN. On a GPU that waits."""
    if not (format.scale or format.element.has_nan):
        values = runtime.to_host(x) if arrays.kind_of(x) == "dlpack" else cast(np.ndarray, x)
        if (values != values).any():
            raise format.element.no_nan()
