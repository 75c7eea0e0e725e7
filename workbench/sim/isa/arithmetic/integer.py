"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.types import DTYPES, INTEGERS

PACKED = ("s16x2", "u16x2")
_LOW = np.uint64(0xFFFF_FFFF)


def _lanewise(d: Decoder, kind: str, compute: Callable[..., Array], count: int) -> Step:
    """`compute` on a scalar type, or on both halves of a packed one."""
    if kind not in PACKED:
        return d.elementwise(compute, kind, *[kind] * count)
    half = DTYPES[kind[:3]]

    def packed(*values: Array) -> Array:
        return compute(*(v.view(half).reshape(-1, 2) for v in values)).view(np.uint32)[:, 0]

    return d.elementwise(packed, "b32", *["b32"] * count)


def _saturate(values: Array) -> Array:
    return np.clip(values, -(1 << 31), (1 << 31) - 1)


def _high_half(a: Array, b: Array) -> Array:
    bits = 8 * a.itemsize
    if bits < 64:
        return (a.astype(f"{a.dtype.kind}8") * b >> bits).astype(a.dtype)
    x, y = a.view(np.uint64), b.view(np.uint64)
    middle = (x >> 32) * (y & _LOW) + ((x & _LOW) * (y & _LOW) >> 32)
    other = (x & _LOW) * (y >> 32) + (middle & _LOW)
    high = ((x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32)).view(a.dtype)
    return high - (a < 0) * b - (b < 0) * a


def _with_carry(d: Decoder, kind: str, first: Callable[..., Array], count: int, subtract: bool = False) -> Step:
    """`first(all sources but the last)` plus or minus the last, through the carry flag."""
    raw = np.dtype(f"u{DTYPES[kind].itemsize}")
    flag = d.frame.register(None, "carry", "pred")
    carries_in, carries_out = d.name.endswith("c"), d.flag("cc")
    write = d.destination(kind)
    *readers, last = (d.source(kind) for _ in range(count))
    d.reads += [flag] * carries_in
    d.writes += [flag] * carries_out

    def run(m: Machine, g: Group) -> None:
        a, b = first(*(read(m, g) for read in readers)).view(raw), last(m, g).view(raw)
        # The hardware subtracts by adding the complement, so its flag is set when there is no borrow.
        b, carry = ~b if subtract else b, m.registers[flag][g.index] if carries_in else np.bool_(subtract)
        total = a + b + carry
        if carries_out:
            m.registers[flag][g.index] = (total < a) | (carry & (total == a))
        write(m, g, total)

    return d.step(run, pure=True)


@instruction("add", "sub", "addc", "subc", types=INTEGERS + PACKED)
def add(d: Decoder) -> Step:
    """Integers, with `.sat`, `.cc` and packed 16-bit pairs."""
    kind, subtract = d.require(*INTEGERS, *PACKED), d.name.startswith("sub")
    operation = np.subtract if subtract else np.add
    if d.name.endswith("c") or "cc" in d.qualifiers:
        return _with_carry(d, kind, lambda a: a, 2, subtract)
    if d.flag("sat"):
        return d.elementwise(lambda a, b: _saturate(operation(a, b, dtype=np.int64)), kind, kind, kind)
    return _lanewise(d, kind, operation, 2)


@instruction("mul", "mad", "madc", types=INTEGERS)
def multiply(d: Decoder) -> Step:
    """Integers: `.lo`, `.hi` and `.wide`."""
    kind = d.require(*INTEGERS)
    half = d.require("lo", "hi") if kind.endswith("64") else d.require("lo", "hi", "wide")
    result = f"{kind[0]}{2 * int(kind[1:])}" if half == "wide" else kind
    dtype = DTYPES[result]

    def product(a: Array, b: Array) -> Array:
        return _high_half(a, b) if half == "hi" else np.multiply(a, b, dtype=dtype)

    if d.name == "mul":
        return d.elementwise(product, result, kind, kind)
    if d.name == "madc" or "cc" in d.qualifiers:
        return _with_carry(d, kind, product, 3)
    if d.flag("sat"):
        return d.elementwise(lambda a, b, c: _saturate(product(a, b).astype(np.int64) + c), kind, kind, kind, kind)
    return d.elementwise(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


@instruction("mul24", "mad24")
def multiply24(d: Decoder) -> Step:
    """The 48-bit product of two 24-bit values."""
    kind, shift = d.require("u32", "s32"), 16 * (d.require("lo", "hi") == "hi")
    saturates = d.flag("sat")

    def compute(a: Array, b: Array, *addend: Array) -> Array:
        total = sum(addend, (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift)
        return _saturate(total) if saturates else total

    return d.elementwise(compute, kind, *[kind] * (2 if d.name == "mul24" else 3))


@instruction("div", "rem", types=INTEGERS)
def divide(d: Decoder) -> Step:
    """Integers, rounding toward zero. PTX leaves division by zero open; here it gives all ones."""
    kind, wants_remainder = d.require(*INTEGERS), d.name == "rem"

    def compute(a: Array, b: Array) -> Array:
        remainder = np.fmod(a, b)
        return np.where(b == 0, ~b, remainder if wants_remainder else (a - remainder) // b)

    return d.elementwise(compute, kind, kind, kind)


@instruction("abs", "neg", types=INTEGERS)
def sign(d: Decoder) -> Step:
    """Signed integers."""
    return _lanewise(d, d.require(*INTEGERS), np.abs if d.name == "abs" else np.negative, 1)


@instruction("min", "max", types=INTEGERS + PACKED)
def extreme(d: Decoder) -> Step:
    """Integers, with `.relu` and packed 16-bit pairs."""
    kind, choose = d.require(*INTEGERS, *PACKED), np.minimum if d.name == "min" else np.maximum
    return _lanewise(d, kind, (lambda a, b: np.maximum(choose(a, b), 0)) if d.flag("relu") else choose, 2)


@instruction("sad")
def absolute_difference(d: Decoder) -> Step:
    """`c + |a - b|`."""
    return _lanewise(d, d.require(*INTEGERS), lambda a, b, c: c + np.where(a < b, b - a, a - b), 3)


@instruction("dp4a", "dp2a")
def dot_product(d: Decoder) -> Step:
    """Dot products of packed bytes and halves."""
    count = int(d.name[2])
    first = 2 * (d.require("lo", "hi") == "hi") if count == 2 else 0
    a_sign, b_sign = ("i" if d.require("u32", "s32") == "s32" else "u" for _ in range(2))

    def compute(a: Array, b: Array, c: Array) -> Array:
        left = a.view(f"{a_sign}{4 // count}").reshape(-1, count).astype(np.int64)
        return (left * b.view(f"{b_sign}1").reshape(-1, 4)[:, first : first + count]).sum(axis=1) + c

    return d.elementwise(compute, "b32", "b32", "b32", "b32")
