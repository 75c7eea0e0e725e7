"""Whether a function's result is the expected one, and if not, a sentence on how it differs."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Hashable
from functools import partial
from typing import cast

import ml_dtypes
import numpy as np

from workbench.profiling.timing import tolerances
from workbench.profiling.timing.operands import Array, arrays_in, members
from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import is_tensor
from workbench.runtime.arrays.devices import to_host

_WIDE = {"float64": 1e-9, "complex128": 1e-9}  # for other floats, the default tolerance is at least 1e-3
_MOST_OF_SCALE = 1 / 16  # an 8-bit result is rounded to 8 bits, but not summed in them


def _type_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def _float_limits(array: Array) -> tuple[float, float]:
    """One unit in the last place of 1, and of 0. Integers have neither."""
    name = _type_name(array)
    if "float" not in name and "complex" not in name:
        return 0, 0
    limits = ml_dtypes.finfo(getattr(ml_dtypes, name, name))
    return float(limits.eps), float(limits.smallest_subnormal)


def _default_tolerance(result: Array, expected: Array) -> float:
    """Two units in the last place for narrow floats; for wide ones, room for another order of summation."""
    last_places = [_float_limits(array)[0] for array in (result, expected)]
    if not last_places[0]:  # Sums of integers are the same in any order.
        return min(2 * last_places[1], 0.5)
    room = [_WIDE.get(_type_name(x), 1e-3) for x, unit in zip((result, expected), last_places, strict=True) if unit]
    return min(max(2 * max(last_places), *room), 0.5)


def widened(array: Array, home: Array, wide: str = "float64") -> np.ndarray:
    """`array` in the type `wide`, or complex if it is, in the library and on the device of `home`."""
    wide = "complex128" if "complex" in str(array.dtype) else wide
    torch, target = sys.modules.get("torch"), str(kind_of(home))
    copy = array.detach().to(getattr(torch, wide)) if is_tensor(array) else array.astype(wide)
    if is_tensor(home):
        return sys.modules["torch"].as_tensor(copy, device=home.device)
    if is_tensor(copy):
        copy = sys.modules["cupy"].from_dlpack(copy) if copy.is_cuda and target == "cupy" else copy.cpu().numpy()
    elif kind_of(copy) == "cupy" and target == "numpy":
        copy = sys.modules["cupy"].asnumpy(copy)
    return sys.modules[target].asarray(copy)


def difference(result: object, expected: object, tolerance: float | None = None) -> str | None:
    """A sentence on how `result` differs from `expected`, or None if it does not.

    Every element must lie within `tolerance` times (its expected size + the size that is typical of its row and column;
    see `tolerances`). One norm over the whole array would hide a single bad element. NaN never passes.
    """
    if (ours := _parts(result)) is not None and (theirs := _parts(expected)) is not None:
        if ours.keys() != theirs.keys():
            return f"it has the items {list(ours)!r:.200}, and should have {list(theirs)!r:.200}"
        found = ((key, difference(ours[key], theirs[key], tolerance)) for key in ours)
        return next((f"in item {key!r}, {sentence}" for key, sentence in found if sentence), None)
    if not any(kind_of(x) or isinstance(x, float | complex) or hasattr(x, "__array__") for x in (result, expected)):
        return None if result == expected else f"it is {result!r:.200}, and should be {expected!r:.200}"
    if result is None:
        return "it returned None; a function that writes in place must return its output"
    got, wanted = _as_array(result), _as_array(expected)
    if tuple(got.shape) != tuple(wanted.shape):
        return f"its shape is {tuple(got.shape)}, and should be {tuple(wanted.shape)}"
    if any(isinstance(x, np.ndarray) and x.dtype.kind in "OSUMm" for x in (got, wanted)):
        return None if np.array_equal(got, wanted) else f"it is {result!r:.200}, and should be {expected!r:.200}"
    return None if 0 in got.shape else _compare(got, wanted, tolerance)


def _as_array(value: object) -> Array:
    if kind_of(value) in ("torch", "cupy"):
        return cast(Array, value)
    return to_host(cast(Array, value)) if kind_of(value) == "dlpack" else np.asarray(value)


def _parts(value: object) -> dict[Hashable, object] | None:
    """The members to compare one by one. A dataclass without arrays is left to its own `==`."""
    if isinstance(value, np.ma.MaskedArray):
        return {"mask": np.ma.getmaskarray(value), "data": value.filled(0)}
    return None if dataclasses.is_dataclass(value) and not arrays_in(value) else members(value)


def _compare(result: Array, expected: Array, given: float | None) -> str | None:
    """Works through pieces: in 64 bits, a large product and its temporaries would not fit a small card."""
    tolerance = _default_tolerance(result, expected) if given is None else given
    of_scale = min(tolerance, _MOST_OF_SCALE) if given is None else given
    underflow = max(_float_limits(result)[1], _float_limits(expected)[1]) if _float_limits(result)[0] else 0
    names = _type_name(result), _type_name(expected)
    exact = not tolerance and all("int" in name for name in names)  # float64 has 53 bits
    widen = partial(widened, home=result, wide="int64" if exact else "float64")

    shape, count = tuple(result.shape), math.prod(result.shape)
    width = next((side for side in reversed(shape) if side > 1), 1)
    got, wanted = (cast(np.ndarray, array.reshape(-1, width)) for array in (result, expected))
    typical, bad, first = None, 0, 0
    for piece in itertools.product(tolerances.spans(count // width, width), tolerances.spans(width, 1)):
        ours, theirs = widen(got[piece]), widen(wanted[piece])
        wrong = ours != theirs
        if exact and names.count("uint64") == 1:  # In 64 bits, -1 and 2**64 - 1 look the same.
            wrong |= ours < 0
        if tolerance and wrong.any():
            with np.errstate(all="ignore"):
                error, allowed = abs(ours - theirs), tolerance * tolerances.magnitudes(theirs)
                wrong &= ~((error <= allowed) | (error <= underflow))
                if wrong.any():
                    typical = typical or tolerances.of(wanted, widen)
                    wrong &= ~((error <= allowed + of_scale * typical.at(*piece, theirs)) & (error < math.inf))
        if not bad and wrong.any():
            first = piece[0].start * width + piece[1].start + int((wrong * 1).argmax())
        bad += int(wrong.sum())
    if not bad:
        return None
    at = first // width, first % width
    values = [array[at].item() for array in (got, wanted)]
    is_, should = (str(value) if isinstance(value, int) else f"{value:.6g}" for value in values)
    is_, should = map(str, values) if is_ == should else (is_, should)
    example = f"is {is_}, which matches nothing" if is_ == should == "nan" else f"is {is_} and should be {should}"
    index = tuple(int(i) for i in np.unravel_index(first, shape))
    return (
        f"{bad:,} of {count:,} elements are off by more than {tolerance:.2g} allows; the first, at {index}, {example}"
    )
