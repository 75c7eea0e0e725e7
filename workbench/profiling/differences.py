"""Whether a function's result is the expected one, and if not, a sentence on how it differs."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from workbench.profiling.operands import arrays_in, members
from workbench.runtime.arrays import kind_of
from workbench.runtime.devices import to_host

_PIECE = 1 << 22  # elements that are compared at a time


def _default_tolerance(array: Any) -> float:
    """Two units in the last place for narrow floats; for wide ones, room for another order of summation."""
    name = str(array.dtype).removeprefix("torch.")
    if name in ("float64", "complex128"):
        return 1e-9
    if name == "complex64":
        return 1e-3
    return max(2 * float(ml_dtypes.finfo(getattr(ml_dtypes, name, name)).eps), 1e-3) if "float" in name else 0.0


def widened(array: Any, home: Any, wide: str = "float64") -> Any:
    """`array` in the type `wide`, or complex if it is, in the library and on the device of `home`."""
    wide = "complex128" if "complex" in str(array.dtype) else wide
    source, target = kind_of(array), kind_of(home)
    array = array.detach().to(getattr(sys.modules["torch"], wide)) if source == "torch" else array.astype(wide)
    if target == "torch":
        return sys.modules["torch"].as_tensor(array, device=home.device)
    if source == "torch":
        array = sys.modules["cupy"].from_dlpack(array) if array.is_cuda and target == "cupy" else array.cpu().numpy()
    elif source == "cupy" and target == "numpy":
        array = array.get()
    return sys.modules[str(target)].asarray(array)


def difference(result: Any, expected: Any, tolerance: float | None = None) -> str | None:
    """A sentence on how `result` differs from `expected`, or None if it does not.

    Every element must lie within `tolerance` times (its expected size + the root mean square of all). One norm over the
    whole array would hide a single bad element. NaN never passes.
    """
    if (ours := _parts(result)) is not None and (theirs := _parts(expected)) is not None:
        if ours.keys() != theirs.keys():
            return f"it has the items {list(ours)!r:.200}, and should have {list(theirs)!r:.200}"
        found = ((key, difference(ours[key], theirs[key], tolerance)) for key in ours)
        return next((f"in item {key!r}, {sentence}" for key, sentence in found if sentence), None)
    result, expected = (to_host(x) if kind_of(x) == "dlpack" else x for x in (result, expected))
    result, expected = (np.asarray(x) if isinstance(x, float | np.number) else x for x in (result, expected))
    if not kind_of(result) and not kind_of(expected):
        return None if result == expected else f"it is {result!r:.200}, and should be {expected!r:.200}"
    if result is None:
        return "it returned None; a function that writes in place must return its output"
    result, expected = (x if kind_of(x) else np.asarray(x) for x in (result, expected))
    if tuple(result.shape) != tuple(expected.shape):
        return f"its shape is {tuple(result.shape)}, and should be {tuple(expected.shape)}"
    if 0 in result.shape:
        return None
    if tolerance is None:
        tolerance = max(_default_tolerance(result), _default_tolerance(expected))
    return _compare(result, expected, tolerance)


def _parts(value: Any) -> dict[Any, Any] | None:
    """The members to compare one by one. A dataclass without arrays is left to its own `==`."""
    return None if dataclasses.is_dataclass(value) and not arrays_in(value) else members(value)


def _compare(result: Any, expected: Any, tolerance: float) -> str | None:
    """Works through pieces of rows: in 64 bits, a large product and its temporaries would not fit a small card."""
    shape, count = tuple(result.shape), math.prod(result.shape)
    rows = max(_PIECE * shape[0] // count, 1) if shape else 1
    exact = not tolerance and all("int" in str(array.dtype) for array in (result, expected))  # float64 has 53 bits
    wide, style = ("int64", "d") if exact else ("float64", ".6g")

    def pieces(array: Any) -> Iterator[Any]:
        for first in range(0, shape[0] if shape else 1, rows):
            yield widened(array[first : first + rows] if shape else array, result, wide).reshape(-1)

    def finite_size(piece: Any) -> Any:
        size = abs(piece)
        size[~(size < np.inf)] = 0
        return size

    squares = sum(float((finite_size(piece) ** 2).sum()) for piece in pieces(expected)) if tolerance else 0
    typical = math.sqrt(squares / count)
    bad, seen, example = 0, 0, ""
    for ours, theirs in zip(pieces(result), pieces(expected), strict=True):
        wrong = ours != theirs
        if tolerance:
            with np.errstate(invalid="ignore"):
                wrong &= ~(abs(ours - theirs) <= tolerance * (finite_size(theirs) + typical))
        if not bad and wrong.any():
            first = int((wrong * 1).argmax())
            index = tuple(int(i) for i in np.unravel_index(seen + first, shape))
            got, wanted = ours[first].item(), theirs[first].item()
            example = f"the first, at {index}, is {got:{style}} and should be {wanted:{style}}"
        bad, seen = bad + int(wrong.sum()), seen + len(ours)
    return f"{bad:,} of {count:,} elements are off by more than {tolerance:.2g} allows; {example}" if bad else None
