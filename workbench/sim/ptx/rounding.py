"""IEEE arithmetic in every rounding mode, on whole arrays.

A narrow result is computed in float64 and rounded once. Where float64 is itself inexact it is rounded to odd, which
keeps a sticky bit, so the second rounding gives what a single one would (Boldo and Melquiond, 2008).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import ml_dtypes
import numpy as np

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Format:
    """A floating-point format. Values travel as raw bits, in unsigned integers of the format's size."""

    dtype: type[np.generic]
    fraction_bits: int
    nan: int  # what the hardware writes for a NaN result; a format that has none gets its largest value
    has_infinity: bool = True
    mask: int = 0  # the bits of its byte that a narrower format uses

    @cached_property
    def raw(self) -> np.dtype:
        return np.dtype(f"u{np.dtype(self.dtype).itemsize}")

    @property
    def slot_bits(self) -> int:
        """The room that an element takes in a packed pair."""
        return 4 if self.mask == 0xF else 8 * self.raw.itemsize

    @cached_property
    def min_exponent(self) -> int:
        return int(ml_dtypes.finfo(self.dtype).minexp)

    @cached_property
    def largest(self) -> float:
        info = ml_dtypes.finfo(self.dtype)
        padded = self.fraction_bits < info.nmant
        return (2 - 2.0**-self.fraction_bits) * 2.0 ** (info.maxexp - 1) if padded else float(info.max)

    def decode(self, bits: Array) -> Array:
        return (bits & self.mask if self.mask else bits).view(self.dtype).astype(np.float64)

    def flush(self, values: Array) -> Array:
        """Subnormals to zeros of the same sign."""
        tiny = np.abs(values) < 2.0**self.min_exponent
        return np.where(tiny, values * 0, values) if tiny.any() else values

    def flush_result(self, values: Array, mode: str) -> Array:
        """As `flush`, for a result that is yet to be rounded: one that rounds up to a normal value is kept."""
        if not (np.abs(values) < 2.0**self.min_exponent).any():
            return values
        return np.where(np.abs(self.round(2 * values, mode)) < 2.0 ** (self.min_exponent + 1), values * 0, values)

    def quantum(self, values: Array) -> Array:
        """The exponent of each value's last place in this format."""
        return np.maximum(np.frexp(values)[1] - 1, self.min_exponent) - self.fraction_bits

    def round(self, values: Array, mode: str) -> Array:
        """The nearest value of this format in `mode`, as float64, with no upper limit on the exponent."""
        values = values.astype(np.float64, copy=False)
        least, most = (exponent + 1023 << 52 for exponent in (self.min_exponent, 1023))
        leading_bit = np.minimum(np.maximum(values.view(np.int64) & 0x7FF << 52, least), most).view(np.float64)
        quantum = leading_bit * 2.0**-self.fraction_bits
        return TO_INTEGER[mode](values / quantum) * quantum

    def encode(self, values: Array, mode: str = "rn", *, finite: bool = False) -> Array:
        """Round float64 values to bits. With `finite`, what is too large becomes the largest value."""
        if self.fraction_bits == 0:  # a scale: the magnitude as a power of two. It has no zero, and overflows to NaN
            powers = self.round(np.clip(np.abs(values), 2.0**self.min_exponent, self.largest if finite else None), mode)
            return np.where(powers <= self.largest, np.frexp(powers)[1] - 1 - self.min_exponent, self.nan).astype(
                self.raw
            )
        if finite or not self.has_infinity:
            values = np.clip(values, -self.largest, self.largest)
        elif mode in ("rz", "rm", "rp"):  # rounding toward zero never overflows
            low, high = (-math.inf if mode == "rm" else -self.largest), (math.inf if mode == "rp" else self.largest)
            values = np.where(np.isinf(values), values, np.clip(values, low, high))
        if not (mode == "rn" and self in (F16, F32)) and self is not F64:
            values = self.round(values, mode)
        return self.canonical(values.astype(self.dtype).view(self.raw), np.isnan(values))

    def canonical(self, bits: Array, is_nan: Array) -> Array:
        """Replace NaNs with the hardware's own. A float64 NaN keeps the payload that the host gave it."""
        return np.where(is_nan, self.raw.type(self.nan), bits) if self is not F64 and is_nan.any() else bits


F64 = Format(np.float64, 52, 0xFFF8_0000_0000_0000)
F32 = Format(np.float32, 23, 0x7FFF_FFFF)
F16 = Format(np.float16, 10, 0x7FFF)
FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": Format(np.float32, 10, 0x7FFF_E000),
    "f16": F16,
    "bf16": Format(ml_dtypes.bfloat16, 7, 0x7FFF),
    "e5m2": Format(ml_dtypes.float8_e5m2, 2, 0x7F),
    "e4m3": Format(ml_dtypes.float8_e4m3fn, 3, 0x7F, has_infinity=False),
    "e3m2": Format(ml_dtypes.float6_e3m2fn, 2, 0x1F, has_infinity=False, mask=0x3F),
    "e2m3": Format(ml_dtypes.float6_e2m3fn, 3, 0x1F, has_infinity=False, mask=0x3F),
    "e2m1": Format(ml_dtypes.float4_e2m1fn, 1, 0x7, has_infinity=False, mask=0xF),
    "ue4m3": Format(ml_dtypes.float8_e4m3fn, 3, 0x7F, has_infinity=False, mask=0x7F),
    "ue8m0": Format(ml_dtypes.float8_e8m0fnu, 0, 0xFF, has_infinity=False),
}

TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array) -> Array:
    """a + b in float64, rounded to odd."""
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0  # false for the NaN that an infinite sum leaves
    if not inexact.any():
        return total
    rounded_away = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - rounded_away) | inexact).view(np.float64)


def directed_sum(a: Array, b: Array, mode: str) -> Array:
    """a + b in float64, in any rounding mode, where it cannot overflow."""
    total, error = two_sum(a, b)
    direction = np.array({"rn": 0, "rm": -1, "rp": 1}[mode]) if mode != "rz" else -np.sign(total)
    return np.where(error * direction > 0, np.nextafter(total, error * math.inf), total)


def fma32(a: Array, b: Array, c: Array) -> Array:
    """a * b + c in float32, rounded once to nearest."""
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    result = total.astype(np.float32)
    # Rounding twice goes wrong only from a float32 tie, or among the subnormals, where ties fall on other bits.
    if (total.view(np.int64) & 0x1FFF_FFFF == 0x1000_0000).any() or (np.abs(result) <= 2.0**-126).any(where=total != 0):
        return odd_sum(product, c.astype(np.float64)).astype(np.float32)
    return result


def sign_zero_sum(total: Array, a: Array, b: Array, mode: str) -> Array:
    """Rounding down, a sum that cancels is -0."""
    return np.where((total == 0) & (np.signbit(a) | np.signbit(b)), -0.0, total) if mode == "rm" else total


def fma64(a: Array, b: Array, c: Array, mode: str) -> Array:
    """a * b + c in float64, rounded once."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = two_sum(c, product)
    result = total + odd_sum(error, product_error)

    # That is exact to nearest unless a term over- or underflows. Zeros and non-finite operands need no rounding.
    plain = (a == 0) | (b == 0) | ~(np.isfinite(a) & np.isfinite(b))
    result = np.where(plain, product + c, np.where(np.isfinite(c), result, c))
    safe = (mode == "rn") & np.isfinite(result) & (np.abs(product) > 2.0**-900)
    for i in np.flatnonzero(~plain & ~safe & np.isfinite(c)):
        exact = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i])
        result[i] = round_fraction(exact, mode) if exact else -0.0 if mode == "rm" else 0.0
    return np.where(plain, sign_zero_sum(result, product, c, mode), result)


def divide64(a: Array, b: Array, mode: str) -> Array:
    a, b = np.broadcast_arrays(a, b)
    result = a / b
    if mode != "rn":
        for i in np.flatnonzero(np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)):
            result[i] = round_fraction(Fraction(a[i]) / Fraction(b[i]), mode)
    return result


def sqrt64(a: Array, mode: str) -> Array:
    result = np.sqrt(a)
    if mode != "rn":
        for i in np.flatnonzero(np.isfinite(result)):
            excess = Fraction(result[i]) ** 2 - Fraction(a[i])
            if excess < 0 if mode == "rp" else excess > 0:
                result[i] = math.nextafter(result[i], math.inf if mode == "rp" else 0)
    return result


def round_fraction(exact: Fraction, mode: str) -> float:
    """An exact, non-zero value as a float64."""
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if mode == "rn":
        return nearest
    if mode == "rp" or (mode == "rz" and exact < 0):
        return math.nextafter(nearest, math.inf) if nearest < exact else nearest
    return math.nextafter(nearest, -math.inf) if nearest > exact else nearest


def _halves(x: Array) -> tuple[Array, Array]:
    """Two floats of 26 bits that sum to x, so that their products are exact (Dekker)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
