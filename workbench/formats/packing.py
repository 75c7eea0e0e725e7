"""Where codes and scales lie in memory."""

import math

import numpy as np
from numpy.typing import ArrayLike

from workbench.formats.inputs import as_codes, unmasked

TILE_ROWS, TILE_COLUMNS = 128, 4
"""The scales in one 512-byte tile."""


def packed_bytes(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def groups(array: np.ndarray, size: int = 4) -> np.ndarray:
    """The last axis in groups of `size`, the last of them filled up with zeros. It may be a view."""
    if missing := -array.shape[-1] % size:
        array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)])
    return array.reshape(*array.shape[:-1], array.shape[-1] // size, size)


def _recut(array: np.ndarray, bits: int, new_bits: int, count: int) -> np.ndarray:
    """Read a row as one little-endian integer with fields of `bits`, and cut `count` fields of `new_bits` from it."""
    if bits == new_bits:
        return array[..., :count]
    group_bits = math.lcm(bits, new_bits)
    fields = groups(array, group_bits // bits)
    result = np.zeros((*fields.shape[:-1], group_bits // new_bits), np.uint8)
    for new in range(result.shape[-1]):
        for old in range(fields.shape[-1]):
            shift = old * bits - new * new_bits
            if -bits < shift < new_bits:
                result[..., new] |= fields[..., old] << shift if shift >= 0 else fields[..., old] >> -shift
    result &= 2**new_bits - 1
    return result.reshape(*array.shape[:-1], math.prod(result.shape[-2:]))[..., :count]


def pack(codes: ArrayLike, bits: int) -> np.ndarray:
    """Codes of 4, 6 or 8 bits side by side along the last axis, the first in the lowest bits. Spare bits are zero."""
    codes = as_codes(codes) & (2**bits - 1)
    return np.ascontiguousarray(_recut(codes, bits, 8, packed_bytes(codes.shape[-1], bits)))


def unpack(data: ArrayLike, bits: int, count: int | None = None) -> np.ndarray:
    """The first `count` codes of each row, one a byte."""
    data = as_codes(data)
    held = data.shape[-1] * 8 // bits
    if count is not None and not 0 <= count <= held:
        raise ValueError(f"A row of {data.shape[-1]:,} bytes holds {held:,} codes of {bits} bits, not {count:,}.")
    return _recut(data, 8, bits, held if count is None else count)


def tiled_offsets(rows: int, columns: int) -> np.ndarray:
    """Where each scale of a matrix lies in the tiled layout, which cuBLAS and CUTLASS read.

    Tiles of 128 x 4 follow each other row by row. Inside one, 16 bytes hold four rows that are 32 apart.
    """
    row, column = np.ogrid[:rows, :columns]
    tile = row // TILE_ROWS * -(-columns // TILE_COLUMNS) + column // TILE_COLUMNS
    return 512 * tile + 16 * (row % 32) + 4 * (row % TILE_ROWS // 32) + column % TILE_COLUMNS


def tiled_size(rows: int, columns: int) -> int:
    return -(-rows // TILE_ROWS) * -(-columns // TILE_COLUMNS) * TILE_ROWS * TILE_COLUMNS


def tile_scales(scales: ArrayLike) -> np.ndarray:
    """A matrix of scales in the tiled layout, flat, with zeros where the tiles overhang."""
    scales = unmasked(scales)
    if scales.ndim != 2:
        raise ValueError(f"The tiled layout is that of one matrix of scales, but the shape is {scales.shape}.")
    tiled = np.zeros(tiled_size(*scales.shape) * scales.itemsize, np.uint8).view(scales.dtype)
    tiled[tiled_offsets(*scales.shape)] = scales
    return tiled


def untile_scales(tiled: ArrayLike, rows: int, columns: int) -> np.ndarray:
    """The reverse of `tile_scales`."""
    tiled = unmasked(tiled).reshape(-1)
    if tiled.size != tiled_size(rows, columns):
        raise ValueError(f"{rows} x {columns} scales take {tiled_size(rows, columns):,} in tiles, not {tiled.size:,}.")
    return tiled[tiled_offsets(rows, columns)]
