"""The video instructions: integer arithmetic on the bytes or halves of a register, such as `__vadd4` compiles to.

ptxas builds the scalar forms from other instructions, and departs from the PTX manual where a comment here says so.
The simulator gives what the H100 gave.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.types import Unsupported

_Operation = Callable[[Array, Array], Array]
_OPERATIONS: dict[str, _Operation] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
}
_RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_SECONDS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_WORD = 0, 32


def _selectors(d: Decoder, pattern: str) -> list[str]:
    """Take the suffixes off the result and the first two sources: "b1" from `%r2.b1`."""
    if len(d.operands) < 3:
        raise Unsupported("it has too few operands")
    found = [""] * 3
    for i, operand in enumerate(d.operands[:3]):
        if isinstance(operand, ptx.Name) and (match := re.fullmatch(rf"(.+)\.({pattern})", operand.text)):
            d.operands[i], found[i] = replace(operand, text=match[1]), match[2]
    return found


def _parts(d: Decoder) -> list[tuple[int, int]]:
    """The first bit and the width that a scalar instruction takes of its result and its first two sources."""
    widths = {"b": 8, "h": 16}
    return [(int(s[1]) * widths[s[0]], widths[s[0]]) if s else _WORD for s in _selectors(d, "b[0-3]|h[01]")]


def _signs(d: Decoder) -> list[bool]:
    """Whether the result and each source is signed. A comparison's result takes the sign of its first source."""
    signs = [d.require("u32", "s32") == "s32" for _ in range(2 if d.name.startswith("vset") else 3)]
    return [signs[0], *signs[-2:]]


def _field(word: Array, first: int | Array, bits: int, signed: bool) -> Array:
    value = word.astype(np.int64) >> first & (1 << bits) - 1
    return value - (value >> bits - 1 << bits) if signed else value


def _saturate(values: Array, bits: int, signed: bool) -> Array:
    low = -(signed << bits - 1)
    return np.clip(values, low, low + (1 << bits) - 1)


def _operation(d: Decoder, name: str) -> _Operation:
    if name == "vset":
        relation = _RELATIONS[d.require(*_RELATIONS)]
        return lambda a, b: relation(a, b).astype(np.int64)
    if name in ("vshl", "vshr"):
        shift, clamps = np.left_shift if name == "vshl" else np.right_shift, d.require("clamp", "wrap") == "clamp"
        return lambda a, b: shift(a, np.minimum(b, 32) if clamps else b & 31)
    return _OPERATIONS[name]


@instruction(*(f"{name}{lanes}" for name in (*_OPERATIONS, "vset") for lanes in (2, 4)))
def lanewise(d: Decoder) -> Step:
    """Two halves or four bytes at once, with selectors, a mask, and `.sat` or `.add`."""
    lanes, signs, operation = int(d.name[-1]), _signs(d), _operation(d, d.name[:-1])
    bits, saturates, adds = 32 // lanes, d.flag("sat"), d.flag("add")
    selectors = _selectors(d, "h[0-3]{1,2}" if lanes == 2 else "b[0-7]{1,4}")
    mask, left, right = (
        np.array([int(digit) for digit in text[:0:-1]] or range(first, first + lanes))
        for text, first in zip(selectors, (0, 0, lanes), strict=True)
    )
    if len(left) != lanes or len(right) != lanes or mask.max() >= lanes:
        raise Unsupported(f"a selector picks {lanes} lanes, and a mask names lanes below {lanes}")
    mask = np.unique(mask)
    kept = ~np.uint32(((1 << bits) - 1 << bits * mask).sum())

    def compute(a: Array, b: Array, c: Array) -> Array:
        both = (b.astype(np.int64) << 32 | a)[:, None]
        values = operation(_field(both, bits * left, bits, signs[1]), _field(both, bits * right, bits, signs[2]))
        values = (_saturate(values, bits, signs[0]) if saturates else values)[:, mask]
        return values.sum(axis=1) + c if adds else ((values & (1 << bits) - 1) << bits * mask).sum(axis=1) | c & kept

    return d.elementwise(compute, "b32", "b32", "b32", "b32")


@instruction("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset", "vshl", "vshr")
def scalar(d: Decoder) -> Step:
    """One byte, half or word of each source, with `.sat`, and then a second operation or a merge."""
    signs, operation, saturates, second = _signs(d), _operation(d, d.name), d.flag("sat"), d.option(*_SECONDS)
    ((first, bits), left, right), sums = _parts(d), d.name in ("vadd", "vsub")

    def compute(a: Array, b: Array, *c: Array) -> Array:
        value = operation(_field(a, *left, signs[1]), _field(b, *right, signs[2]))
        if saturates and d.name in ("vshl", "vshr"):  # departs: to a word, whatever the result's width
            value = _saturate(_field(value, 0, 34, signed=True), 32, signs[0]).astype(np.int32).astype(np.int64)
        elif saturates and bits < 32:  # departs: a negative value becomes the largest
            value = np.minimum(value.view(np.uint64), (1 << bits - signs[0]) - 1).view(np.int64)
        elif saturates:  # departs: an unsigned result has no upper limit
            value = _saturate(value, bits, signed=True) if signs[0] else np.maximum(value, 0)
        if second:  # departs: a sum is cut to a signed word, and a negative value is large beside an unsigned c
            value, order = _field(value, *_WORD, signed=True) if sums else value, np.int64 if signs[0] else np.uint64
            return _SECONDS[second](value.view(order), _field(c[0], *_WORD, signs[0]).view(order))
        field, shift = np.uint32((1 << bits) - 1 << first), first if bits == 8 else 0  # departs: .h1 is not moved up
        return value << shift & field | c[0] & ~field if c else value

    return d.elementwise(compute, "b32", *["b32"] * (3 if second or bits < 32 else 2))


@instruction("vmad")
def multiply_add(d: Decoder) -> Step:
    """With selectors, negation, `.po`, a shift and `.sat`."""
    signs, plus_one, saturates = _signs(d), d.flag("po"), d.flag("sat")
    shift = int((d.option("shr7", "shr15") or "shr0")[3:])
    (_, left, right), minus = _parts(d), [False] * 4
    for i, operand in enumerate(d.operands[:4]):
        if isinstance(operand, ptx.Name) and operand.text.startswith("-"):
            d.operands[i], minus[i] = replace(operand, text=operand.text[1:]), True
    negated = minus[1] != minus[2]
    signed = signs[1] or signs[2] or negated or minus[3]

    def compute(a: Array, b: Array, c: Array) -> Array:
        # Departs: every whole word counts as signed.
        product = _field(a, *left, signs[1] or left == _WORD) * _field(b, *right, signs[2] or right == _WORD)
        addend = _field(~c if minus[3] else c, *_WORD, signed=True)
        total = (-product if negated else product) + addend + (plus_one or minus[3])
        total = total >> shift if signed else (total.view(np.uint64) >> shift).view(np.int64)
        return _saturate(total, 32, signed) if saturates else total

    return d.elementwise(compute, "b32", "b32", "b32", "b32")
