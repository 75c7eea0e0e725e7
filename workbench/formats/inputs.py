"""What the functions of this package take for an array."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def unmasked(values: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """`np.asarray`, which by itself would drop a mask and keep the values under it."""
    rows = values if isinstance(values, list | tuple) else [values]
    if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows))):
        raise TypeError("A masked array has no value where it is masked. Choose one: `x.filled(0)`.")
    return np.asarray(values, dtype)


def as_codes(codes: ArrayLike) -> np.ndarray:
    """Integers as bytes. A cast would turn narrow floats into their values, not their codes."""
    array = unmasked(codes)
    if array.dtype.kind not in "iub" and array.size:
        raise TypeError(f"Codes are integers, not {array.dtype}. A narrow float's codes are its `.view(np.uint8)`.")
    return array.astype(np.uint8, copy=False)
