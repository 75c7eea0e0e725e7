"""Floating-point arithmetic in f16, bf16, f32 and f64."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.memory.tensormaps import OOB_NAN
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import Array
from workbench.sim.ptx import rounding
from workbench.sim.ptx.rounding import F32, F64, FORMATS
from workbench.sim.ptx.types import DTYPES, FLOATS

MODES = ("rn", "rz", "rm", "rp")
APPROXIMATIONS: dict[str, Callable[[Array], Array]] = {
    "sin": np.sin,
    "cos": np.cos,
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def saturate(values: Array) -> Array:
    """`.sat`: into [0, 1], with NaN as 0."""
    return np.where(values > 0, np.minimum(values, 1), 0.0)


def relu(values: Array) -> Array:
    return np.where(values <= 0, 0.0, values)


class Arithmetic:
    """The qualifiers that floating-point instructions share, and the work around the operation itself."""

    def __init__(self, d: Decoder) -> None:
        self.d, self.kind = d, d.require(*FLOATS)
        self.format = FORMATS[self.kind.removesuffix("x2")]
        #: In mixed precision, the type of every source but the last.
        self.narrow = d.option("f16", "bf16") if self.kind == "f32" and d.name in ("add", "sub", "fma") else None
        self.mode = d.option(*MODES) or "rn"
        self.flushes = d.flag("ftz")
        self.clamp = saturate if d.flag("sat") else relu if d.flag("relu") else None

    @property
    def native(self) -> bool:
        """Whether the host's own float32 or float64 arithmetic gives the result."""
        return self.format in (F32, F64) and self.mode == "rn" and not (self.flushes or self.clamp or self.narrow)

    def on_bits(self, compute: Callable[..., Array], count: int) -> Step:
        raw, kind = self.format.raw, self.kind

        def both_halves(*values: Array) -> Array:
            halves = compute(*(v.view(raw).reshape(-1, 2) for v in values))
            return np.ascontiguousarray(halves).view(DTYPES[kind])[:, 0]

        kinds = [self.narrow or kind] * (count - 1) + [kind]
        return self.d.elementwise(both_halves if kind.endswith("x2") else compute, kind, *kinds)

    def natively(self, compute: Callable[..., Array], count: int) -> Step:
        number = self.format

        def on_floats(*bits: Array) -> Array:
            result = compute(*(b.view(number.dtype) for b in bits))
            return number.canonical(result.view(number.raw), np.isnan(result))

        return self.on_bits(on_floats, count)

    def exactly(self, compute: Callable[..., Array], count: int) -> Step:
        """`compute` gets float64 values, and returns ones that round to the right result."""
        number, mode, flushes, clamp = self.format, self.mode, self.flushes, self.clamp
        formats = [FORMATS[self.narrow] if self.narrow else number] * (count - 1) + [number]
        drops_fill = self.d.name == "fma" and self.d.flag("oob")

        def rounded(*bits: Array) -> Array:
            values = [of.decode(b) for of, b in zip(formats, bits, strict=True)]
            result = compute(*(map(number.flush, values) if flushes else values))
            if drops_fill:
                result = np.where((bits[0] & 0x7FFF == OOB_NAN) | (bits[1] & 0x7FFF == OOB_NAN), 0.0, result)
            if flushes:
                result = number.flush_result(result, mode)
            return number.encode(clamp(result) if clamp else result, mode)

        return self.on_bits(rounded, count)

    def fused(self, a: Array, b: Array, c: Array) -> Array:
        if self.format is F64:
            return rounding.fma64(a, b, c, self.mode)
        product = a * b
        return rounding.sign_zero_sum(rounding.odd_sum(product, c), product, c, self.mode)


@instruction("add", "sub", types=FLOATS)
def add(d: Decoder) -> Step:
    """Floats, in every rounding mode, with `.ftz` and `.sat`; and a 16-bit float with an f32."""
    op, sign = Arithmetic(d), np.array([1.0 if d.name == "add" else -1.0])
    if op.native:
        return op.natively(np.add if d.name == "add" else np.subtract, 2)
    return op.exactly(lambda a, b: op.fused(b, sign, a), 2)


@instruction("mul", types=FLOATS)
def multiply(d: Decoder) -> Step:
    """Floats. It is fused into an `add` or `sub` where ptxas would do that, if neither names a rounding mode."""
    op = Arithmetic(d)
    if op.native:
        return op.natively(np.multiply, 2)
    return op.exactly((lambda a, b: op.fused(a, b, np.copysign(0.0, a * b))) if op.format is F64 else np.multiply, 2)


@instruction("fma", "mad", types=FLOATS)
def fused_multiply_add(d: Decoder) -> Step:
    """Floats, rounded once, with `.relu` and `.oob`; and a 16-bit product with an f32."""
    op = Arithmetic(d)
    if op.native and op.format is F32:
        return op.natively(rounding.fma32, 3)
    return op.exactly(op.fused, 3)


@instruction("div", "rcp", types=FLOATS)
def divide(d: Decoder) -> Step:
    """Floats. The `.approx` and `.full` forms are rounded to nearest, which is within their error bounds."""
    approximate = d.option("approx", "full")
    op = Arithmetic(d)

    def quotient(a: Array, b: Array) -> Array:
        if approximate == "approx" and d.name == "div":  # a times a reciprocal, which underflows past 2^126
            b = np.where(np.abs(b) > 2.0**126, b * np.inf, b)
        return rounding.divide64(a, b, op.mode) if op.format is F64 else a / b

    if approximate and op.format is F64:
        return op.exactly(_upper_words(lambda a: 1 / a), 1)
    return op.exactly(quotient, 2) if d.name == "div" else op.exactly(lambda a: quotient(np.ones(1), a), 1)


@instruction("sqrt")
def square_root(d: Decoder) -> Step:
    """Floats. The `.approx` form is rounded to nearest, which is within its error bound."""
    d.flag("approx")
    op = Arithmetic(d)
    return op.exactly((lambda a: rounding.sqrt64(a, op.mode)) if op.format is F64 else np.sqrt, 1)


@instruction(*APPROXIMATIONS)
def approximate(d: Decoder) -> Step:
    """The exact function, rounded to nearest. The hardware's result may differ by the error that PTX allows."""
    d.require("approx")
    op, function = Arithmetic(d), APPROXIMATIONS[d.name]
    return op.exactly(_upper_words(function) if op.format is F64 and op.flushes else function, 1)


def _upper_words(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The quick f64 approximations read and write only the upper 32 bits."""
    upper = np.uint64(0xFFFF_FFFF << 32)
    return lambda a: (function((a.view(np.uint64) & upper).view(np.float64)).view(np.uint64) & upper).view(np.float64)


@instruction("abs", "neg", types=FLOATS)
def sign(d: Decoder) -> Step:
    """Floats."""
    op, change = Arithmetic(d), np.abs if d.name == "abs" else np.negative
    return op.natively(change, 1) if op.native else op.exactly(change, 1)


@instruction("copysign")
def copy_sign(d: Decoder) -> Step:
    """The second operand with the sign of the first."""
    op = Arithmetic(d)
    sign_bit = op.format.raw.type(1 << 8 * op.format.raw.itemsize - 1)
    return op.on_bits(lambda a, b: a & sign_bit | b & ~sign_bit, 2)


@instruction("min", "max", types=FLOATS)
def extreme(d: Decoder) -> Step:
    """Two floats or three, with `.NaN` and `.xorsign.abs`. Minus zero is less than zero."""
    op, smallest = Arithmetic(d), d.name == "min"
    keeps_nan, xorsign, magnitudes = d.flag("NaN"), d.flag("xorsign"), d.flag("abs")

    def choose(a: Array, b: Array) -> Array:
        x, y = (np.abs(a), np.abs(b)) if magnitudes else (a, b)
        first = (x < y if smallest else x > y) | ((x == y) & (np.signbit(x) == smallest))
        result = np.where(first | np.isnan(x if keeps_nan else y), x, y)
        return np.where(np.signbit(a) != np.signbit(b), -result, result) if xorsign else result

    return (op.natively if op.native else op.exactly)(
        lambda *values: reduce(choose, values), max(len(d.operands) - 1, 2)
    )


@instruction("testp")
def classify(d: Decoder) -> Step:
    """A float's class."""
    kind = d.require("f32", "f64")
    number = FORMATS[kind]
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: ~np.isnan(x),
        "notanumber": np.isnan,
        "normal": lambda x: np.isfinite(x) & (number.flush(x) == x),
        "subnormal": lambda x: np.isfinite(x) & (number.flush(x) != x),
    }
    test = tests[d.require(*tests)]
    return d.elementwise(lambda a: test(number.decode(a)), "pred", kind)
