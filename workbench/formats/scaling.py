"""From floats to codes and scales, and back. `quantize.cu` takes the same float32 steps, and gives the same bytes."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from workbench.formats.catalog import Format
from workbench.formats.elements import ELEMENTS, magnitudes
from workbench.formats.inputs import unmasked
from workbench.formats.packing import pack, unpack

SMALLEST_TENSOR_SCALE = 2.0**-120
"""Its reciprocal stays finite, even over the smallest scale of a block."""

_PIECE = 1 << 16  # elements worked on at a time, so that every step runs in the cache
_INFINITY = 0x7F800000

Parts = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]
"""The packed codes, the blocks' scales and the tensor's scale."""


def quantize(x: np.ndarray, format: Format, rule: str = "floor", tensor_scale: float | None = None) -> Parts:
    """Quantise along the last axis. Without a `tensor_scale`, a format that has one takes it from the data."""
    carry, matrices = format.carry(rule), as_matrices(x, format)
    data = np.empty(format.data_shape(matrices.shape), np.uint8)
    scales = np.empty(format.scales_shape(matrices.shape) if format.scale else 0, format.scale_dtype)
    whole = np.float32(1)
    if format.tensor_scaled:
        whole = _tensor_scale(matrices, format) if tensor_scale is None else np.float32(tensor_scale)

    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        for rows, scale_rows in pieces(matrices.shape, format):
            values = matrices[rows].astype(np.float32)
            if format.scale:
                largest = _block_maxima(values, format.block)
                scales[scale_rows], factors = block_scales(largest, format, carry, whole)
                values *= _spread(factors, format.block, values.shape)
                if (spoiled := largest >= _INFINITY).any():
                    values[_spread(spoiled, format.block, values.shape)] = 0
            elif format.tensor_scaled:
                values = np.where(np.isinf(values), np.float32("nan"), values * (1 / whole))
            data[rows] = pack(format.element.encode(values), format.element.bits)
    return (
        data.reshape(format.data_shape(x.shape)),
        scales.reshape(format.scales_shape(x.shape)) if format.scale else None,
        np.array(whole) if format.tensor_scaled else None,
    )


def dequantize(parts: Parts, format: Format, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Element times block scale times tensor scale, in float32 (or in float64, where it is exact), as `dtype`."""
    (data, scales, whole), result = parts, np.empty(shape, dtype)
    if whole is not None and unmasked(whole).size != 1:  # Each matrix of a stack has its own.
        for at in np.ndindex(shape[:-2]):
            result[at] = dequantize(
                (data[at], None if scales is None else scales[at], whole[at]), format, shape[-2:], dtype
            )
        return result
    matrices, data = as_matrices(result, format), as_matrices(data, format)
    scales = None if scales is None else as_matrices(scales, format)
    wide = np.dtype(np.float64 if result.itemsize == 8 else np.float32)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        for rows, scale_rows in pieces(matrices.shape, format):
            values = format.element.decode(unpack(data[rows], format.element.bits, shape[-1])).astype(wide, copy=False)
            if scales is not None:
                values *= _spread(scale_values(scales[scale_rows], format), format.block, values.shape)
            matrices[rows] = values if whole is None else values * whole.reshape(())
    return result


def scale_values(scales: np.ndarray, format: Format) -> np.ndarray:
    """What an array of scales means, as float32."""
    return ELEMENTS[format.scale].decode(scales) if format.scale in ELEMENTS else scales


def block_scales(bits: np.ndarray, format: Format, carry: int, whole: np.float32) -> tuple[np.ndarray, np.ndarray]:
    """From the bits of each block's largest magnitude: its scale as stored, and the factor for its elements."""
    finite, element = bits < _INFINITY, format.element
    largest = np.where(finite, bits, 0).view(np.float32)
    if format.scale == "ue8m0":
        codes = np.maximum(((largest.view(np.int32) + carry) >> 23) - element.largest_exponent, 0)
        return np.where(finite, codes, 255), ((254 - codes) << 23).view(np.float32)
    wanted = largest / np.float32(element.largest)
    if format.scale == "ue4m3":
        ue4m3 = ELEMENTS["ue4m3"]
        codes = ue4m3.encode(np.maximum(wanted / whole, np.float32(ue4m3.smallest_normal)))
        return np.where(finite, codes, ue4m3.nan_code), 1 / whole / ue4m3.decode(codes)
    scales = np.maximum(wanted, np.finfo(np.float32).smallest_normal)
    return np.where(finite, scales, np.float32("nan")), 1 / scales


def tensor_range(format: Format) -> float:
    """The largest value that a format holds when its tensor's scale is 1."""
    return format.element.largest * (ELEMENTS[format.scale].largest if format.scale else 1)


def tensor_scale_for(largest: np.float32, format: Format) -> np.float32:
    """The scale that brings a magnitude to the top of the format's range, or 1 if the format has none."""
    if not format.tensor_scaled:
        return np.float32(1)
    return max(largest / np.float32(tensor_range(format)), np.float32(SMALLEST_TENSOR_SCALE))


def _tensor_scale(matrices: np.ndarray, format: Format) -> np.float32:
    """The scale for the largest finite magnitude."""
    top = 0
    for rows, _ in pieces(matrices.shape, format):
        with np.errstate(over="ignore"):
            bits = magnitudes(matrices[rows].astype(np.float32, copy=False))
        largest = bits.max()
        top = max(top, largest if largest < _INFINITY else bits.max(where=bits < _INFINITY, initial=0))
    return tensor_scale_for(np.uint32(top).view(np.float32), format)


def _block_maxima(values: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    bits = magnitudes(values)
    for axis in (1, 0):
        if block[axis] > 1:
            bits = np.maximum.reduceat(bits, np.arange(0, bits.shape[axis], block[axis]), axis)
    return bits


def _spread(per_block: np.ndarray, block: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Each block's entry, at each of its elements."""
    for axis in (1, 0):
        if block[axis] > 1:
            per_block = per_block.repeat(min(block[axis], shape[axis]), axis)
    return per_block[: shape[0], : shape[1]]


def as_matrices(array: np.ndarray, format: Format) -> np.ndarray:
    """A stack of matrices: a single one, unless blocks have several rows and so must start afresh in each."""
    lead = max(array.ndim - 2, 0) if format.block[0] > 1 else 0
    return unmasked(array).reshape(math.prod(array.shape[:lead]), math.prod(array.shape[lead:-1]), array.shape[-1])


def pieces(shape: tuple[int, ...], format: Format) -> Iterator[tuple[tuple[int, slice], tuple[int, slice]]]:
    """The indices of a few whole rows of blocks at a time, among the elements and among the scales."""
    (count, rows, columns), height = shape, format.block[0]
    step = max(_PIECE // (height * columns or 1), 1)
    for matrix in range(count if rows and columns else 0):
        for first in range(0, -(-rows // height), step):
            yield (matrix, slice(first * height, (first + step) * height)), (matrix, slice(first, first + step))
