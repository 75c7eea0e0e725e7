"""The small kernels: one outer product, a transpose, and ZA read as tiles."""

import numpy as np

from workbench.kernels.ops.sme.binary import call, host_array
from workbench.runtime import LaunchError, arm
from workbench.runtime.arm.steps import ELEMENT_BYTES
from workbench.runtime.arrays.types import Array


def _side_bytes(svl: int | None, cpu: str | None) -> int:
    machine = arm.machine(svl, cpu)
    if not machine.svl:
        raise LaunchError(f"This kernel needs SME, and would run on {machine.where}.")
    return machine.svl // 8


def outer_product(a: Array, b: Array, svl: int | None = None, cpu: str | None = None) -> np.ndarray:
    """`np.outer(a, b)` by one FMOPA, for float32 vectors that each fit a register."""
    a, b = host_array(a, "a", 1), host_array(b, "b", 1)
    side = _side_bytes(svl, cpu) // 4
    if max(a.size, b.size) > side:
        raise LaunchError(f"At SVL {32 * side} a vector holds {side} floats, and these have {a.size} and {b.size}.")
    c = np.empty((a.size, b.size), np.float32)
    call("outer_product", (a, b, c, a.size, b.size), svl=svl, cpu=cpu)
    return c


def transpose(a: Array, svl: int | None = None, cpu: str | None = None) -> np.ndarray:
    """The transpose of a matrix of 4-byte elements, through a tile's horizontal and vertical slices."""
    a = host_array(a, "a", 2)
    if a.itemsize != 4:
        raise LaunchError(f"The transpose takes elements of 4 bytes, such as float32 or int32, not {a.dtype}.")
    _side_bytes(svl, cpu)
    out = np.empty(a.shape[::-1], a.dtype)
    call("transpose", (a.view(np.uint32), out.view(np.uint32), *a.shape), svl=svl, cpu=cpu)
    return out


def read_tiles(za: Array, element: str, cpu: str | None = None) -> np.ndarray:
    """Loads a square of bytes into ZA, and reads it back as the tiles of `element`: "B", "H", "S", "D" or "Q".

    The square's side gives the vector length. The result is bytes, of shape (tile, row, byte of the row).
    """
    za = host_array(za, "za", 2)
    if za.shape[0] != za.shape[1] or 8 * len(za) not in arm.LENGTHS:
        raise LaunchError(f"ZA is a square of 16, 32, 64, 128 or 256 bytes a side, not {za.shape}.")
    if str(element).lower() not in ELEMENT_BYTES:
        raise LaunchError(f"An element is 'B', 'H', 'S', 'D' or 'Q', not {element!r}.")
    size, side = ELEMENT_BYTES[element.lower()], _side_bytes(8 * len(za), cpu)
    out = np.empty((size, side // size, side), np.uint8)
    call("read_tiles", (za, out, size), svl=8 * side, cpu=cpu)
    return out
