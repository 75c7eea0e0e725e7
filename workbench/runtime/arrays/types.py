"""The types that signatures give to users' arrays. They fit NumPy, torch and CuPy without importing the last two."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np


class Array(Protocol):
    """A NumPy array, a torch tensor, a CuPy array, or anything else with DLPack."""

    def __dlpack_device__(self) -> object: ...


Holder = TypeVar("Holder", covariant=True)


class HoldsArrays(Protocol[Holder]):
    """A value that is made of several arrays, as a quantised tensor is."""

    def __map_arrays__(self, function: Callable[[Array], Array], /) -> Holder: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

    def __hash__(self) -> int: ...


ArrayT = TypeVar("ArrayT", bound=Array)
"""In a parameter and the result, it says that a torch tensor in gives a torch tensor out."""

DTypeLike = str | type | np.dtype[np.generic] | TorchDType
"""A NumPy, ml_dtypes or torch type, or its name."""
