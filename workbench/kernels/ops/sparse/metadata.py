"""Where a sparse matrix's codes lie in memory: in the order in which the lanes of a warp give them to the instruction.

A piece of 16 rows by 64 elements has 256 codes, and so one 32-bit word for each lane. The pieces follow each other
row by row. mma.sp and wgmma take the same words.
"""

import functools

import numpy as np

from workbench import layout
from workbench.formats import sparsity
from workbench.kernels.build import ceil_div

ROWS, DEPTH = 16, 64
"""The sides of a piece. Two e2m1 in a byte count as one element."""

INSTRUCTIONS = {
    2: "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.bf16.bf16.f32",
    1: "mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.f32.e4m3.e4m3.f32",
}
"""An instruction that reads the words, for elements of each size in bytes."""


@functools.cache
def positions(itemsize: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the lowest bit of each of a piece's 16 x 16 codes. They come from the atom table."""
    atom = layout.atom(INSTRUCTIONS[itemsize])
    assert isinstance(atom, layout.MmaAtom)
    by_selector = [atom.metadata_bits(selector) for selector in range(DEPTH // atom.shape_mnk[2])]
    lanes, bits = (np.hstack(parts) for parts in zip(*by_selector, strict=True))
    lanes.flags.writeable = bits.flags.writeable = False
    return lanes, bits


def shape_for(rows: int, elements: int) -> tuple[int, int, int]:
    """The shape of the metadata: pieces down, pieces along K, and lanes."""
    return ceil_div(rows, ROWS), ceil_div(elements, DEPTH), 32


def pack(codes: np.ndarray, itemsize: int) -> np.ndarray:
    """From a code for each four elements of each row to the words, as int32. Overhanging pieces get the filler."""
    down, across, _ = shape = shape_for(len(codes), 4 * codes.shape[1])
    whole = np.full((16 * down, 16 * across), sparsity.FILLER, np.uint8)
    whole[: len(codes), : codes.shape[1]] = codes
    pieces = whole.reshape(down, 16, across, 16).swapaxes(1, 2).reshape(down, across, 256)
    nibbles = pieces.take(np.argsort(_nibble_of_code(itemsize)), axis=2)
    return np.ascontiguousarray(nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(np.int32).reshape(shape)


def unpack(words: np.ndarray, itemsize: int) -> np.ndarray:
    """The reverse of `pack`, for whole pieces."""
    (down, across, _), octets = words.shape, np.ascontiguousarray(words).view(np.uint8)
    nibbles = np.stack([octets & 15, octets >> 4], axis=-1).reshape(down, across, 256)
    pieces = nibbles.take(_nibble_of_code(itemsize), axis=2).reshape(down, across, 16, 16)
    return pieces.swapaxes(1, 2).reshape(16 * down, 16 * across)


def _nibble_of_code(itemsize: int) -> np.ndarray:
    lanes, bits = positions(itemsize)
    return (8 * lanes + bits // 4).ravel()
