"""The floats of 4, 6 and 8 bits. A code is an element's bits, in the low end of a byte."""

from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from workbench.formats.inputs import as_codes, unmasked


@dataclass(frozen=True)
class Element:
    """A narrow float, under its name in PTX."""

    name: str
    signed: bool
    exponent_bits: int
    mantissa_bits: int
    dtype: np.dtype = field(repr=False)
    """The ml_dtypes type whose bytes are this type's codes."""

    @property
    def bits(self) -> int:
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @cached_property
    def values(self) -> np.ndarray:
        """The value of each code, as float32."""
        values = np.arange(2**self.bits, dtype=np.uint8).view(self.dtype).astype(np.float32)
        values.flags.writeable = False
        return values

    @cached_property
    def largest(self) -> float:
        return float(self.values[np.isfinite(self.values)].max())

    @cached_property
    def smallest(self) -> float:
        """The smallest value above zero."""
        return float(self.values[self.values > 0].min())

    @cached_property
    def smallest_normal(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).smallest_normal)

    @property
    def largest_exponent(self) -> int:
        return int(np.log2(self.largest))

    @cached_property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values).any())

    @cached_property
    def nan_code(self) -> int:
        """What NaN becomes, in a type that has it: all ones but the sign."""
        return 2 ** (self.bits - self.signed) - 1

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """The float32 values of `codes`. Bits above the type's own are ignored."""
        return self.values.take(as_codes(codes) & (2**self.bits - 1))

    def encode(self, values: ArrayLike) -> np.ndarray:
        """The nearest codes, ties to even, as `cvt.rn.satfinite` gives them.

        What is too large, infinity too, becomes the largest finite value. An unsigned type drops the sign. ue8m0 has
        no mantissa to make even, and its ties go up. NaN is an error in a type without it, where `cvt` would give the
        largest value.
        """
        with np.errstate(over="ignore"):
            floats = unmasked(values, np.float32)
        if not self.has_nan and np.isnan(floats).any():
            raise self.no_nan()
        bits = floats.view(np.uint32)
        # The top 16 bits decide, if their last one also tells whether any bit below is set.
        return self._codes.take((bits | ((bits & 0xFFFF) + 0xFFFF)) >> 16)

    def no_nan(self) -> ValueError:
        """The error for a NaN that this type cannot hold."""
        return ValueError(
            f"{self} has no NaN. Replace it, or use a format with block scales, since a scale can be NaN."
        )

    def round(self, values: ArrayLike) -> np.ndarray:
        """The nearest values that the type has."""
        return self.decode(self.encode(values))

    @cached_property
    def _codes(self) -> np.ndarray:
        """The code of each float32 whose low 16 bits are zero."""
        values = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
        lowest = np.nanmin(self.values[np.isfinite(self.values)])
        with np.errstate(invalid="ignore"):
            clipped = np.clip(values if self.signed else np.abs(values), lowest, self.largest)
            return np.where(np.isnan(values), np.uint8(self.nan_code), clipped.astype(self.dtype).view(np.uint8))

    def __str__(self) -> str:
        return self.name


ELEMENTS = {
    name: Element(name, not name.startswith("u"), exponent_bits, mantissa_bits, np.dtype(dtype))
    for name, exponent_bits, mantissa_bits, dtype in (
        ("e2m1", 2, 1, ml_dtypes.float4_e2m1fn),
        ("e2m3", 2, 3, ml_dtypes.float6_e2m3fn),
        ("e3m2", 3, 2, ml_dtypes.float6_e3m2fn),
        ("e4m3", 4, 3, ml_dtypes.float8_e4m3fn),
        ("e5m2", 5, 2, ml_dtypes.float8_e5m2),
        ("ue8m0", 8, 0, ml_dtypes.float8_e8m0fnu),
        ("ue4m3", 4, 3, ml_dtypes.float8_e4m3fn),
    )
}


def magnitudes(floats: np.ndarray) -> np.ndarray:
    """The bits without the sign. They sort as the magnitudes do, with infinity and then NaN on top."""
    bits = floats.view(f"u{floats.itemsize}")
    return bits & (np.iinfo(bits.dtype).max >> 1)


def as_element(name: str | Element) -> Element:
    if isinstance(name, Element):
        return name
    found = ELEMENTS.get(str(name).strip().lower().lstrip("."))
    if found is None:
        raise ValueError(f"An element type is one of {', '.join(ELEMENTS)}, not {name!r}.")
    return found
