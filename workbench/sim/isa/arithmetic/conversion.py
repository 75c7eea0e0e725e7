"""cvt: between integers, between floats, and across."""

from __future__ import annotations

import numpy as np

from workbench.sim.isa.arithmetic.floating import MODES, relu, saturate
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx import rounding
from workbench.sim.ptx.rounding import F32, F64, FORMATS, TO_INTEGER, Format
from workbench.sim.ptx.types import DTYPES, INTEGERS, Unsupported

_INTEGER_MODES = tuple(f"{mode}i" for mode in MODES)
_PAIRS = tuple(f"{kind}x2" for kind in FORMATS)


@instruction("cvt")
def convert(d: Decoder) -> Step:
    """All integer types, f64, f32, tf32, f16, bf16, and pairs of 16-bit floats, FP8, FP6, FP4 and ue8m0; `.rs`."""
    if d.flag("rs"):
        return _stochastic(d)
    result, source = (d.require(*INTEGERS, *FORMATS, *_PAIRS) for _ in range(2))
    if source in INTEGERS:
        return _resize(d, result, source) if result in INTEGERS else _from_integer(d, result, source)
    return _to_integer(d, result, source) if result in INTEGERS else _between_floats(d, result, source)


def _resize(d: Decoder, result: str, source: str) -> Step:
    if not d.flag("sat"):
        return d.elementwise(lambda a: a, result, source)
    to, of = np.iinfo(DTYPES[result]), np.iinfo(DTYPES[source])
    return d.elementwise(lambda a: np.clip(a, max(to.min, of.min), min(to.max, of.max)), result, source)


def _from_integer(d: Decoder, result: str, source: str) -> Step:
    number, mode, saturates = _scalar(result), d.require(*MODES), d.flag("sat")
    d.flag("ftz")  # no integer is subnormal

    def compute(a: Array) -> Array:
        values = a.astype(np.float64)
        if a.itemsize == 8:
            high, low = (a >> 32) * 2.0**32, (a & 0xFFFF_FFFF).astype(np.float64)
            values = rounding.directed_sum(high, low, mode) if number is F64 else rounding.odd_sum(high, low)
        return number.encode(saturate(values) if saturates else values, mode)

    return d.elementwise(compute, result, source)


def _to_integer(d: Decoder, result: str, source: str) -> Step:
    number, to_integer, flushes = _scalar(source), TO_INTEGER[d.require(*_INTEGER_MODES)[:2]], d.flag("ftz")
    d.flag("sat")  # it always saturates
    dtype = DTYPES[result]
    limits = np.iinfo(dtype)
    # PTX gives NaN the value 0, except that a 64-bit source or result gives only the top bit.
    for_nan = np.array((number is F64 or limits.bits == 64) << limits.bits - 1, np.uint64).astype(dtype)

    def compute(a: Array) -> Array:
        values = number.decode(a)
        values = to_integer(number.flush(values) if flushes else values)
        too_large = values >= float(limits.max + 1)
        inside = np.where(too_large | np.isnan(values), 0, np.maximum(values, limits.min)).astype(dtype)
        return np.where(too_large, dtype.type(limits.max), np.where(np.isnan(values), for_nan, inside))

    return d.elementwise(compute, result, source)


def _between_floats(d: Decoder, result: str, source: str) -> Step:
    to, of = FORMATS[result.removesuffix("x2")], FORMATS[source.removesuffix("x2")]
    mode, whole = d.option(*MODES, "rna") or "rn", d.option(*_INTEGER_MODES)
    flushes, finite = d.flag("ftz"), d.flag("satfinite")
    clamp = saturate if d.flag("sat") else relu if d.flag("relu") else None

    def one(bits: Array) -> Array:
        if (source, result) == ("bf16", "f32") and not (flushes or clamp):
            return bits.astype(np.uint32) << 16  # a shift on the hardware too, so a NaN keeps its payload
        if mode == "rna":  # done in integers, where nothing is special about a NaN
            bits = np.where(bits & 0x7F80_0000 == 0x7F80_0000, bits, bits + 0x1000) & np.uint32(0xFFFF_E000)
            return np.where(finite & (bits & 0x7F80_0000 == 0x7F80_0000), bits - 0x2000, bits)
        values = of.decode(bits)
        values = of.flush(values) if flushes and of is F32 else values
        values = TO_INTEGER[whole[:2]](values) if whole else values
        values = to.flush_result(values, mode) if flushes and to is F32 else values
        encoded = to.encode(clamp(values) if clamp else values, mode, finite=finite)
        if of is F64 and to is not F64 and not clamp:  # a NaN keeps its sign and the top of its payload
            quiet = to.nan >> to.fraction_bits - 1 << to.fraction_bits - 1
            payload = bits >> 52 - to.fraction_bits & (1 << to.fraction_bits) - 1
            return np.where(np.isnan(values), bits >> 63 << to.slot_bits - 1 | quiet | payload, encoded)
        return encoded

    if result not in _PAIRS:
        return d.elementwise(one, _container(_scalar(result), 1), _container(_scalar(source), 1))

    # A pair is made from two scalars, the first of them into the upper half, or from another pair.
    def pair(high: Array, low: Array) -> Array:
        return one(high).astype(np.uint32) << to.slot_bits | one(low)

    if source not in _PAIRS:
        return d.elementwise(pair, _container(to, 2), source, source)
    mask = (1 << of.slot_bits) - 1
    return d.elementwise(
        lambda a: pair((a >> of.slot_bits).astype(of.raw), (a & mask).astype(of.raw)),
        _container(to, 2),
        _container(of, 2),
    )


def _stochastic(d: Decoder) -> Step:
    """Random bits are added to those that are cut off, and a carry rounds away from zero."""
    result = d.require("f16x2", "bf16x2", *(f"{kind}x4" for kind in ("e4m3", "e5m2", "e3m2", "e2m3", "e2m1")))
    d.require("f32")
    to, count, finite, clamps = FORMATS[result[:-2]], int(result[-1]), d.flag("satfinite"), d.flag("relu")
    write = d.destination(_container(to, count))
    read, random = d.sources("f32", items=d.items(4) if count == 4 else (d.next(), d.next())), d.source("b32")

    def fractions(bits: Array) -> Array:
        """What each source gets, in units of the result's last place."""
        if result == "e2m1x4":  # each pair has one byte of both halves
            bits = bits & 0xFF00_00FF | bits >> 8 & 0xFF00 | bits << 8 & 0xFF_0000
        halves = np.stack([bits >> 16, bits & 0xFFFF], axis=1)
        if count == 2:
            cut = F32.fraction_bits - to.fraction_bits
            return (halves & (1 << cut) - 1) / (1 << cut)
        # Two sources share 16 bits, and the first takes them in reverse order.
        reverse = sum((halves >> bit & 1) << 15 - bit for bit in range(16))
        return np.stack([reverse, halves], axis=2).reshape(-1, 4) / (1 << 16)

    def run(m: Machine, g: Group) -> None:
        values = F32.decode(read(m, g))
        quantum = to.quantum(values)
        whole = np.floor(np.ldexp(np.abs(values), -quantum) + fractions(random(m, g)))
        values = np.copysign(np.ldexp(whole, quantum), values)
        codes = to.encode(relu(values) if clamps else values, finite=finite).astype(np.uint32)
        write(m, g, (codes << to.slot_bits * np.arange(count)[::-1]).sum(axis=1))

    return d.step(run, pure=True)


def _scalar(kind: str) -> Format:
    if kind not in FORMATS or kind not in DTYPES:
        raise Unsupported(f".{kind} converts only to and from pairs of floats")
    return FORMATS[kind]


def _container(number: Format, count: int) -> str:
    return {F32: "f32", F64: "f64"}.get(number, f"b{number.slot_bits * count}")


@instruction("cvt.pack")
def pack(d: Decoder) -> Step:
    """Two saturated integers, shifted into a register."""
    d.require("sat")
    kind = d.require(*(f"{sign}{bits}" for sign in "us" for bits in (2, 4, 8, 16)))
    d.require("s32")
    bits = int(kind[1:])
    low = -(1 << bits - 1) if kind[0] == "s" else 0

    def compute(a: Array, b: Array, *rest: Array) -> Array:
        upper, lower = (np.clip(x, low, low + (1 << bits) - 1).view(np.uint32) & (1 << bits) - 1 for x in (a, b))
        return sum((c << 2 * bits for c in rest), upper << bits | lower)

    return d.elementwise(compute, "b32", "s32", "s32", *["b32"] * d.flag("b32"))
