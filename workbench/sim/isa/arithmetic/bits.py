"""Logic, shifts and bit fields. NumPy, like PTX, shifts everything out when the count is past the width."""

from __future__ import annotations

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.types import BITS, DTYPES, INTEGERS, Unsupported

_REVERSED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# prmt's modes, as the selector that each value of c's two low bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _ones(count: Array) -> Array:
    return (np.uint64(1) << count.astype(np.uint64)) - np.uint64(1)


def bit_length(values: Array) -> Array:
    values = values.astype(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        values |= values >> shift
    return np.bitwise_count(values).astype(np.int64)


@instruction("and", "or", "xor")
def logic(d: Decoder) -> Step:
    """Bits and predicates."""
    kind = d.require("pred", *BITS)
    return d.elementwise(getattr(np, f"bitwise_{d.name}"), kind, kind, kind)


@instruction("not", "cnot")
def invert(d: Decoder) -> Step:
    """Bitwise and logical negation."""
    kind = d.require("pred", *BITS)
    return d.elementwise(np.invert if d.name == "not" else np.logical_not, kind, kind)


@instruction("lop3")
def lookup_logic(d: Decoder) -> Step:
    """Any function of three bits, from its truth table, with or without a predicate."""
    d.require("b32")
    logic, results, readers = d.option("and", "or"), d.items(), [d.source("b32") for _ in range(3)]
    table, other = d.literal(), d.source("pred") if logic else None
    if len(results) != 1 + bool(logic):
        raise Unsupported("it gives a predicate too if, and only if, it has .and or .or")
    writers = [d.destination(kind, item) for kind, item in zip(("b32", "pred"), results, strict=False)]

    def compute(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros(1, np.uint32)
        for row in range(8):
            if table >> row & 1:
                result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    def run(m: Machine, g: Group) -> None:
        result = compute(*(read(m, g) for read in readers))
        if other:
            writers[1](m, g, (result != 0) & other(m, g) if logic == "and" else (result != 0) | other(m, g))
        writers[0](m, g, result)

    return d.step(run, pure=True)


@instruction("shl", "shr")
def shift(d: Decoder) -> Step:
    """Logical and arithmetic shifts."""
    kind, move = d.require(*BITS, *INTEGERS), np.left_shift if d.name == "shl" else np.right_shift
    return d.elementwise(lambda a, count: move(a, np.minimum(count, 64).astype(a.dtype)), kind, kind, "u32")


@instruction("shf")
def funnel_shift(d: Decoder) -> Step:
    """A shift across two registers."""
    left, wrap = d.require("l", "r") == "l", d.require("wrap", "clamp") == "wrap"

    def compute(low: Array, high: Array, count: Array) -> Array:
        both, count = high.astype(np.uint64) << 32 | low, count & 31 if wrap else np.minimum(count, 32)
        return both << count >> 32 if left else both >> count

    return d.elementwise(compute, d.require("b32"), "b32", "b32", "u32")


@instruction("popc", "clz")
def count_bits(d: Decoder) -> Step:
    """Set bits, and leading zeros."""
    kind = d.require("b32", "b64")
    return d.elementwise(
        np.bitwise_count if d.name == "popc" else lambda a: 8 * a.itemsize - bit_length(a), "u32", kind
    )


@instruction("bfind")
def find_bit(d: Decoder) -> Step:
    """The highest bit that is not a sign."""
    kind, as_shift = d.require(*INTEGERS), d.flag("shiftamt")

    def compute(a: Array) -> Array:
        length = bit_length(np.where(a < 0, ~a, a))
        return np.where(length == 0, -1, 8 * a.itemsize - length if as_shift else length - 1)

    return d.elementwise(compute, "u32", kind)


@instruction("fns")
def find_nth_bit(d: Decoder) -> Step:
    """The nth set bit, counting up or down from a base."""

    def compute(mask: Array, base: Array, offset: Array) -> Array:
        mask, base, offset = (x[:, None].astype(np.int64) for x in np.broadcast_arrays(mask, base, offset))
        positions: Array = base + np.sign(offset) * np.arange(32)
        found = (positions >= 0) & (positions < 32) & (mask >> (positions & 31) & 1 == 1)
        found &= np.cumsum(found, axis=1) == np.maximum(np.abs(offset), 1)
        return np.where(found, positions, -1).max(axis=1)

    return d.elementwise(compute, d.require("b32"), "b32", "u32", "s32")


@instruction("brev")
def reverse(d: Decoder) -> Step:
    """The bits in reverse order."""
    kind = d.require("b32", "b64")
    return d.elementwise(lambda a: _REVERSED[a.byteswap().view(np.uint8)].view(a.dtype), kind, kind)


@instruction("bfe")
def extract(d: Decoder) -> Step:
    """A bit field, extended by zeros or by its sign."""
    kind = d.require(*INTEGERS)
    dtype, width = DTYPES[kind], int(kind[1:])

    def compute(a: Array, position: Array, length: Array) -> Array:
        if width == 32:
            position, length = position & 255, length & 255
        spare = (width - np.minimum(length, width)).astype(dtype)
        return np.where(length == 0, dtype.type(0), a >> np.minimum(position, width).astype(dtype) << spare >> spare)

    return d.elementwise(compute, kind, kind, "u32", "u32")


@instruction("bfi")
def insert(d: Decoder) -> Step:
    """One value as a bit field of another."""
    kind = d.require("b32", "b64")

    def compute(a: Array, b: Array, position: Array, length: Array) -> Array:
        if kind == "b32":
            position, length = position & 255, length & 255
        field = _ones(length) << position
        return a.astype(np.uint64) << position & field | b & ~field

    return d.elementwise(compute, kind, kind, kind, "u32", "u32")


@instruction("bmsk")
def bit_mask(d: Decoder) -> Step:
    """A run of ones."""
    limit = np.uint32(31 if d.require("wrap", "clamp") == "wrap" else 0xFFFF_FFFF)
    return d.elementwise(lambda start, length: _ones(length & limit) << (start & limit), d.require("b32"), "u32", "u32")


@instruction("szext")
def extend(d: Decoder) -> Step:
    """The low bits, extended by zeros or by their sign."""
    wrap, kind = d.require("wrap", "clamp") == "wrap", d.require("u32", "s32")

    def compute(a: Array, length: Array) -> Array:
        spare = (32 - (length & 31 if wrap else np.minimum(length, 32))).astype(a.dtype)
        return a << spare >> spare

    return d.elementwise(compute, kind, kind, "u32")


@instruction("prmt")
def permute(d: Decoder) -> Step:
    """Any four of eight bytes, in every mode."""
    mode = d.option(*_PERMUTATIONS)

    def compute(a: Array, b: Array, c: Array) -> Array:
        selector = np.array(_PERMUTATIONS[mode], np.uint32)[c & 3] if mode else c
        both, result = b.astype(np.uint64) << 32 | a, np.zeros(1, np.uint64)
        for place in range(4):
            nibble = selector >> 4 * place
            byte = both >> (nibble & 7) * 8 & 255
            result = result | np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * place
        return result

    return d.elementwise(compute, d.require("b32"), "b32", "b32", "b32")
