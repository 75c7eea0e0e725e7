"""The host's side of the stores in `include/store.cuh`."""

import math

import numpy as np

from workbench.kernels.plans import is_tma_ready
from workbench.runtime import ArrayInfo, TensorMap

NO_MAP = np.zeros((), [("opaque", np.uint64, 16)])[()]
"""The argument for a tensor map that the kernel never uses."""


def tma_can_store(out: ArrayInfo) -> bool:
    """TMA writes whole pieces of 16 bytes, so a row that ends inside one would overwrite what follows it."""
    return is_tma_ready(out) and out.shape[-1] * out.itemsize % 16 == 0


def can_store_together(out: ArrayInfo, count: int) -> bool:
    """Whether each `count` neighbours in a row can go out in one aligned store."""
    whole = math.gcd(*out.strides[:-1], out.shape[-1]) % count == 0
    return out.strides[-1] == 1 and whole and out.address % (count * out.itemsize) == 0


def store_team(flip: bool, blocks: int) -> int:
    """How many warps store together. Where `blocks` add up a tile, a warpgroup's warps end in different ones."""
    return 4 if flip and blocks == 1 else 1


def store_map(layers: ArrayInfo, width: int, flip: bool = False, team: int = 1) -> TensorMap:
    """The map for chunks of `width` columns of a stack of matrices. With `flip` they are column-major, and a `team`
    of so many warps stores together."""
    if flip:
        return TensorMap(layers.mT, (1, width, 16 * team), 32 * team)
    pitch = width * layers.itemsize
    return TensorMap(layers, (1, 16, width), pitch if pitch in (32, 64, 128) else 0)


def store_maps(layers: ArrayInfo, width: int, flip: bool = False, team: int = 1) -> list[object]:
    """The maps for a warp's `width` columns: that of whole chunks, and that of what is left."""
    chunk = 128 // layers.itemsize
    parts = chunk * (width >= chunk), width % chunk
    return [store_map(layers, part, flip, team) if part else NO_MAP for part in parts]
