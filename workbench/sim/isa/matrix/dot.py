"""A tensor core's dot product: bit for bit as an H100 computes it, and Blackwell's by MMA-Sim (arXiv 2511.10909).

MMA-Sim gives SM120's `mma` and `tcgen05.mma` the same sums. No recording of a card has confirmed the second.

The products are exact. Each, and the accumulator, is cut toward zero a fixed number of bits below the largest
exponent among them. The cut terms are added exactly, and the sum is cut to the result's width. That sum is in dot.c.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from workbench.sim.machine.threads import Array
from workbench.sim.ptx.rounding import F32, FORMATS, Format
from workbench.toolchain import zig

Unit = Literal["mma", "wgmma", "sm120"]  # Hopper's two, which differ for FP8 alone; SM100's mma is Hopper's
_ZERO = -1000  # the exponent of a zero: it never decides the alignment
_LANES, _DEEPEST = 16, 64  # as in dot.c


def multiply(a: Array, b: Array, c: Array, types: tuple[str, str, str], unit: Unit) -> Array:
    """One instruction's a @ b.T + c. All are raw bits: a is (batch, M, K), b (batch, N, K), c (batch, M, N).

    `types` names the formats of a, b and the accumulator.
    """
    a_type, b_type, c_type = types
    result = FORMATS[c_type]
    if a.itemsize > 1 or unit == "sm120":
        return _fused_sum(_split(a, a_type), _split(b, b_type), c, result, 25)
    if unit == "wgmma":
        return _fused_sum(_split(a, a_type), _split(b, b_type), c, result, 13)

    # mma.sync has no FP8 unit on Hopper. It widens to f16, makes two sums, and adds c with an ordinary addition.
    a, b = (FORMATS["f16"].encode(FORMATS[kind].decode(x)) for x, kind in ((a, a_type), (b, b_type)))
    first = np.arange(a.shape[-1]) % 4 < 2
    total = np.zeros_like(c)
    for half in (first, ~first):
        total = _fused_sum(_split(a[..., half], "f16"), _split(b[..., half], "f16"), total, result, 25)
    return result.encode(result.decode(total) + result.decode(c))


def multiply_scaled(a: Array, b: Array, c: Array, scales: tuple[Array, Array], types: tuple[str, str, str]) -> Array:
    """Blackwell's block-scaled product into float32. `scales` has one for each element of a and of b.

    `types` names the formats of a, b and the scales.
    """
    factors = []
    for bits, kind, scale in zip((a, b), types, scales, strict=False):
        (values, exponents), (scale_values, scale_exponents) = _split(bits, kind), _split(scale, types[2])
        exponents = scale_exponents + (0 if kind == "e2m1" else exponents)
        factors.append((values * scale_values, np.where(values == 0, _ZERO, exponents)))
    if types[0] != "e2m1":
        return _fused_sum(factors[0], factors[1], c, F32, 25)

    # Packed 4-bit elements are summed exactly in groups of 16. The groups are aligned by their scales alone.
    (left, left_exponents), (right, right_exponents) = ([x.reshape(*x.shape[:2], -1, 16) for x in f] for f in factors)
    groups, addend = np.einsum("bmgk,bngk->bmng", left, right), F32.decode(c)
    exponents = (left_exponents[:, :, None] + right_exponents[:, None]).max(axis=(3, 4))
    quantum = np.ldexp(1.0, np.maximum(np.maximum(exponents, _exponents(addend, F32)), -139) - 35)
    total = (np.trunc(groups / quantum[..., None]).sum(axis=3) + np.trunc(addend / quantum)) * quantum
    return F32.encode(F32.round(total, "rz") + 0.0)


def _exponents(values: Array, number: Format) -> Array:
    exponents = np.maximum(np.frexp(values)[1] - 1, number.min_exponent)
    return np.where(values == 0, _ZERO, exponents).astype(np.int32)


@cache
def _tables(kind: str) -> tuple[Array, Array]:
    number = FORMATS[kind]
    values = number.decode(np.arange(256**number.raw.itemsize, dtype=number.raw))
    return values, _exponents(values, number)


def _split(bits: Array, kind: str) -> tuple[Array, Array]:
    """The elements as float64, and their exponents."""
    if kind == "tf32":
        values = F32.decode(bits & np.uint32(0xFFFF_E000))
        return values, _exponents(values, F32)
    values, exponents = _tables(kind)
    places = bits.astype(np.intp)
    return values.take(places), exponents.take(places)


@cache
def _compiled() -> Callable[..., None]:
    function = zig.own_library(Path(__file__).with_suffix(".c")).fused_sums
    function.argtypes, function.restype = [ctypes.c_void_p] * 5 + [ctypes.c_int] * 9, None
    return function


def _fused_sum(a: tuple[Array, Array], b: tuple[Array, Array], c_bits: Array, result: Format, kept: int) -> Array:
    """The bits of a @ b.T + c, with each term cut `kept` bits below the largest exponent."""
    (batch, rows, columns), depth = c_bits.shape, a[0].shape[2]
    if columns % _LANES and not rows % _LANES:
        return np.ascontiguousarray(_fused_sum(b, a, c_bits.swapaxes(1, 2), result, kept).swapaxes(1, 2))
    if spare := -columns % _LANES:
        padded = np.pad(b[0], [(0, 0), (0, spare), (0, 0)]), np.pad(b[1], [(0, 0), (0, spare), (0, 0)])
        return _fused_sum(a, padded, np.pad(c_bits, [(0, 0), (0, 0), (0, spare)]), result, kept)[..., :columns]
    assert depth <= _DEEPEST and a[0].shape == (batch, rows, depth) and b[0].shape == (batch, columns, depth)
    total = c_bits.view(result.dtype).astype(np.float32, order="C")
    arrays = [np.ascontiguousarray(x, dtype) for x, dtype in zip((*a, *b), (np.float64, np.int32) * 2, strict=True)]
    # The least exponent to align to, the fraction bits of the sum, and whether it is rounded to nearest.
    rounding = (-133, min(kept, 23), False) if result is F32 else (-21, result.fraction_bits, True)
    pointers = [x.ctypes.data for x in (*arrays, total)]
    _compiled()(*pointers, batch, rows, columns, depth, kept, result.min_exponent, *rounding)
    return total.view(np.uint32) if result is F32 else result.encode(total)
