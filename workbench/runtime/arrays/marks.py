"""Arrays that hold nothing yet. The simulator follows their bytes until something writes them."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench import sim
from workbench.runtime.arrays import describe
from workbench.runtime.arrays.types import Array

Marked = TypeVar("Marked", bound=Array)


def mark_unwritten(array: Marked) -> Marked:
    """Say that an array holds nothing yet, and return it. A simulated kernel that computes with it is then a fault.

    A host array loses its values: floats become NaN. An array on a GPU is left as it is.
    """
    if (info := describe(array)).device is None:
        sim.host.mark_unwritten(info.numpy())
    return array


def unwritten(array: Array) -> NDArray[np.bool_]:
    """For each element, whether it is known to be still unwritten, after `mark_unwritten`. On a GPU none is."""
    info = describe(array)
    return sim.host.unwritten(info.numpy()) if info.device is None else np.zeros(info.shape, bool)


def warn_if_unwritten(array: Array, name: str = "this array") -> None:
    """For code that is about to read an array on the host."""
    if (info := describe(array)).device is None and (message := sim.host.left_unwritten(info.numpy(), name)):
        sim.warn(message, sim.KernelWarning)
