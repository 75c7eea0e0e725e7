"""Rounding, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from tests.sim.silicon.case import floats, seeded
from workbench.sim.ptx import rounding
from workbench.sim.ptx.rounding import FORMATS


def rounded(exact, number, mode):
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    quantum = Fraction(2) ** (max(exponent, number.min_exponent) - number.fraction_bits)
    return {"rn": round, "rz": int, "rm": lambda x: x // 1, "rp": lambda x: -(-x // 1)}[mode](exact / quantum) * quantum


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("kind", ["bf16", "f16", "f32", "f64"])
def test_a_fused_multiply_add_rounds_once(kind, mode):
    number, rng = FORMATS[kind], seeded(kind + mode)
    low = number.min_exponent
    a, b = (number.decode(np.concatenate([floats(rng, kind, (300,), center=c) for c in (0, low // 2)])) for _ in "ab")
    c = number.decode(np.concatenate([floats(rng, kind, (300,), spread=12, center=c) for c in (0, low)]))
    with np.errstate(all="ignore"):
        c[::3] = number.decode(number.encode(-a * b))[::3]  # all but the product's last bits cancel
        if kind == "f32" and mode == "rn":
            result = rounding.fma32(*(x.astype(np.float32) for x in (a, b, c)))
        else:
            wide = rounding.fma64(a, b, c, mode) if kind == "f64" else rounding.odd_sum(a * b, c)
            result = number.decode(number.encode(wide, mode))
    expected = [rounded(Fraction(x) * Fraction(y) + Fraction(z), number, mode) for x, y, z in zip(a, b, c, strict=True)]
    np.testing.assert_array_equal(result, np.array(expected, np.float64))


def test_the_tie_that_rounding_through_float64_gets_wrong():
    a, b, c = (np.array([x], np.float32) for x in (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80))
    assert rounding.fma32(a, b, c)[0] == np.float32(1 + 2.0**-11 + 2.0**-23) != np.float32(float(a[0]) ** 2 + 2.0**-80)
