"""A tensor core's dot product: bit for bit as an H100 computes it, and SM120's by MMA-Sim's model (arXiv 2511.10909).

The products are exact. Each, and the accumulator, is cut toward zero a fixed number of bits below the largest
exponent among them. The cut terms are added exactly, and the sum is cut to the result's width.
"""

from __future__ import annotations

from functools import cache
from typing import Literal

import numpy as np

from workbench.sim.machine.threads import Array
from workbench.sim.ptx.rounding import F32, FORMATS, Format

Unit = Literal["mma", "wgmma", "sm120"]  # Hopper's two, which differ for FP8 alone, and SM120's mma
_ZERO = -1000  # the exponent of a zero: it never decides the alignment
_PIECE = 1 << 17  # products worked on at a time, so that they stay in the processor's cache
_FLOAT32_SAFE = 45  # with exponents within this, every product and scale fits a float32
_FP8_SUM = Format(np.float32, 13, F32.nan)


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
    """SM120's block-scaled product into float32. `scales` has one for each element of a and of b.

    `types` names the formats of a, b and the scales.
    """
    factors = []
    for bits, kind, scale in zip((a, b), types, scales, strict=False):
        (values, exponents), (scale_values, scale_exponents) = _split(bits, kind), _split(scale, types[2])
        exponents = scale_exponents + (0 if kind == "e2m1" else exponents)
        factors.append((values.astype(np.float64) * scale_values, np.where(values == 0, _ZERO, exponents)))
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
    return np.where(values == 0, _ZERO, exponents).astype(np.int16)


@cache
def _tables(kind: str) -> tuple[Array, Array]:
    number = FORMATS[kind]
    values = number.decode(np.arange(256**number.raw.itemsize, dtype=number.raw)).astype(np.float32)
    return values, _exponents(values, number)


def _split(bits: Array, kind: str) -> tuple[Array, Array]:
    """The elements as float32, and their exponents."""
    if kind == "tf32":
        values = (bits & np.uint32(0xFFFF_E000)).view(np.float32)
        return values, _exponents(values, F32)
    values, exponents = _tables(kind)
    return values.take(bits), exponents.take(bits)


def _fused_sum(a: tuple[Array, Array], b: tuple[Array, Array], c_bits: Array, result: Format, kept: int) -> Array:
    c = result.decode(c_bits)
    special = None
    if not (np.isfinite(a[0]).all() and np.isfinite(b[0]).all() and np.isfinite(c).all()):
        # Infinities and NaNs follow the ordinary rules. Take them from a plain sum, and compute the rest without them.
        special = np.einsum("bmk,bnk->bmn", a[0].astype(np.float64), b[0].astype(np.float64)) + c
        a, b = ((np.nan_to_num(values, posinf=0, neginf=0), exponents) for values, exponents in (a, b))
        c = np.nan_to_num(c, posinf=0, neginf=0)

    total = _aligned_sum(a, b, c, np.maximum(_exponents(c, result), -133 if result is F32 else -21), kept)
    if result is F32:
        total = (F32 if kept > 23 else _FP8_SUM).round(total, "rz")
    total = result.decode(result.encode(total)) + 0.0  # a zero is always positive
    if special is not None:
        total = np.where(np.isfinite(special), total, special)
    return result.encode(total)


def _aligned_sum(a: tuple[Array, Array], b: tuple[Array, Array], c: Array, c_exponents: Array, kept: int) -> Array:
    """The exact sum of the cut terms, as float64."""
    batch, rows, columns = c.shape
    depth = a[0].shape[2]
    narrow = all(((np.abs(e) <= _FLOAT32_SAFE) | (e == _ZERO)).all() for e in (a[1], b[1]))
    real = np.float32 if narrow and c_exponents.max() <= 2 * _FLOAT32_SAFE else np.float64

    # NumPy is quick along a long last axis: lay the products out as (K, M, batch, N) or as (K, M, N, batch).
    batch_last = batch > columns
    order = (1, 2, 0) if batch_last else (1, 0, 2)
    left = [np.expand_dims(x.transpose(2, 1, 0).copy(), 2 if batch_last else 3) for x in (a[0].astype(real), a[1])]
    right = [x.transpose((2, 1, 0) if batch_last else (2, 0, 1)).copy()[:, None] for x in (b[0].astype(real), b[1])]
    top = c_exponents.transpose(order).copy()
    sums = np.empty(top.shape, np.int32 if depth << kept + 2 <= 1 << 31 else np.int64)  # a term is under 4 * 2**kept
    step = max(1, _PIECE // (depth * batch * columns))
    for start in range(0, rows, step):
        piece = slice(start, start + step)
        np.maximum(top[piece], (left[1][:, piece] + right[1]).max(axis=0), out=top[piece])
        products = left[0][:, piece] * right[0]
        shift = kept - top[piece].astype(np.int32)
        products *= np.ldexp(real(1), np.minimum(shift, 127) if real is np.float32 else shift)
        products.astype(np.int32).sum(axis=0, dtype=sums.dtype, out=sums[piece])

    back = np.argsort(order)
    unit = np.ldexp(1.0, top.transpose(back).astype(np.int32) - kept)
    return (sums.transpose(back) + np.trunc(c / unit)) * unit
