"""Comparison and selection."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.sim.isa.decode import Decoder, Reader, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.rounding import FORMATS
from workbench.sim.ptx.types import BITS, FLOATS, INTEGERS

_TYPES = BITS + INTEGERS + FLOATS
_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    # The unordered forms are also true of a NaN.
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def _comparison(d: Decoder, kind: str) -> Callable[[Machine, Group], tuple[Array, Array]]:
    """Reads the sources and gives two predicates: the outcome and its opposite, or one for each half of a pair."""
    relation, flushes = _RELATIONS[d.require(*_RELATIONS)], d.flag("ftz")
    combine = d.option("and", "or", "xor")
    a, b = (_numbers(d.source(kind), kind, flushes) for _ in range(2))
    other = d.source("pred") if combine else None

    def compare(m: Machine, g: Group) -> tuple[Array, Array]:
        holds = relation(a(m, g), b(m, g))
        first, second = holds.T if holds.ndim == 2 else (holds, ~holds)
        if other is None:
            return first, second
        merge = getattr(np, f"bitwise_{combine}")
        return merge(first, other(m, g)), merge(second, other(m, g))

    return compare


def _numbers(read: Reader, kind: str, flushes: bool) -> Reader:
    if kind not in FLOATS:
        return read
    number = FORMATS[kind.removesuffix("x2")]

    def floats(m: Machine, g: Group) -> Array:
        values = read(m, g).view(number.dtype)
        values = number.flush(values.astype(np.float64)) if flushes else values
        return values.reshape(-1, 2) if kind.endswith("x2") else values

    return floats


@instruction("setp")
def set_predicate(d: Decoder) -> Step:
    """Every relation, on integers, floats and packed pairs."""
    writers = [d.destination("pred", item) for item in d.items()]
    compare = _comparison(d, d.require(*_TYPES))

    def run(m: Machine, g: Group) -> None:
        for write, values in zip(writers, compare(m, g), strict=False):
            write(m, g, values)

    return d.step(run, pure=True)


@instruction("set")
def set_value(d: Decoder) -> Step:
    """As `setp`, but gives 1.0 or all ones."""
    result, kind = d.require(*_TYPES), d.require(*_TYPES)
    write, compare = d.destination(result), _comparison(d, kind)
    packed = kind.endswith("x2")
    true = (
        int(FORMATS[result.removesuffix("x2")].encode(np.ones(1))[0]) if result in FLOATS else 0xFFFF if packed else -1
    )

    def run(m: Machine, g: Group) -> None:
        low, high = compare(m, g)
        write(m, g, low * true | high * true << 16 if packed else low * true)

    return d.step(run, pure=True)


@instruction("selp")
def select(d: Decoder) -> Step:
    """One of two values, by a predicate."""
    kind = d.require(*_TYPES)

    def compute(a: Array, b: Array, chosen: Array) -> Array:
        return np.where(chosen, a, b)

    return d.elementwise(compute, kind, kind, kind, "pred")


@instruction("slct")
def select_by_sign(d: Decoder) -> Step:
    """One of two values, by the sign of a third."""
    kind, test = d.require(*_TYPES), d.require("s32", "f32")
    write, a, b = d.destination(kind), d.source(kind), d.source(kind)
    c = _numbers(d.source(test), test, d.flag("ftz"))
    return d.step(lambda m, g: write(m, g, np.where(c(m, g) >= 0, a(m, g), b(m, g))), pure=True)
