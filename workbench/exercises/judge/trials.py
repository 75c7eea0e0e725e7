"""One case of an exercise: its inputs, and the results that they must give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

BF16 = np.dtype(ml_dtypes.bfloat16)
UNWRITTEN_BYTE = 0x88
"""What an array of integers holds before the kernel runs. One of floats holds NaN."""

Case = Mapping[str, int | str]
Inputs = Mapping[str, object]
Results = Mapping[str, np.ndarray]


def integers(rng: np.random.Generator, *shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Small integers, so that every order of summing gives the same bits."""
    return rng.integers(-4, 5, shape, np.int8).astype(dtype)


def distinct(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats that each tell where they came from."""
    return 1 + rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32)


def product(a: np.ndarray, b: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """A times B, where B is stored N x K."""
    return (a.astype(np.float64) @ b.astype(np.float64).T).astype(dtype)


def unwritten(like: np.ndarray) -> np.ndarray:
    if like.dtype.kind in "iu":
        return np.full(like.nbytes, UNWRITTEN_BYTE, np.uint8).view(like.dtype).reshape(like.shape)
    return np.full(like.shape, np.nan, like.dtype)


@dataclass(frozen=True)
class Trial:
    case: Case
    inputs: Inputs
    reference: Callable[..., Results]
    right: Results
    tolerance: float
    """The error that is allowed, as a share of the largest result in the same row."""

    def __str__(self) -> str:
        return ", ".join(f"{name} = {value}" for name, value in self.case.items())

    def arguments(self) -> dict[str, object]:
        """Fresh arrays for the results, then copies of the inputs. A result may also be an input."""
        results = {name: unwritten(right) for name, right in self.right.items() if name not in self.inputs}
        return results | {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in self.inputs.items()}

    def agrees(self, got: np.ndarray, right: np.ndarray) -> np.ndarray:
        """For each element."""
        got, right = got.astype(np.float64), right.astype(np.float64)
        with np.errstate(invalid="ignore"):
            return np.abs(got - right) <= self.tolerance * np.abs(right).max(axis=-1, keepdims=True)
