"""Tensor maps in the hardware's own form, which the DSL's host code writes without asking the driver.

The form is not documented. These are the fields that the DSL's compiled code fills, and any other bit is refused.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.runtime import LaunchError
from workbench.sim import tensormaps

_FIELDS = np.dtype(
    [
        ("address", "u8"),
        ("modes", "u4"),
        ("strides", "4u4"),  # in units of 16 bytes, from the second axis on
        ("upper_strides", "u4"),  # four more bits of each
        ("extents", "5u4"),  # each less one, as are the steps and the box
        ("steps", "u2"),  # three bits an axis
        ("spare", "u1"),
        ("box", "5u1"),
        ("rest", "68u1"),
    ]
)
_RANK, _TYPE, _SWIZZLE, _NAN_FILL, _TF32, _UNIT_32 = 4, 7, 13, 15, 16, 19  # where each starts in `modes`
_KNOWN_MODES = 0b10_1111_1110_0111_1111_0010  # those, L2's promotion, and two flags that change no result
_TYPES = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f4", "f8", ml_dtypes.bfloat16, "u1", "u1", "u1")
_DENSE_4, _BITS = 11, {11: 4, 12: 4, 13: 6}


@dataclass(frozen=True)
class _Map:
    array: np.ndarray  # only its shape, strides and type
    box: tuple[int, ...]
    swizzle: int
    packed: int
    traversal: tensormaps.Traversal


def for_simulator(raw: np.ndarray) -> None:
    """Rewrite a map, whose address is already the simulator's, in the simulator's form."""
    fields = raw.view(_FIELDS)[0]
    modes, address = int(fields["modes"]), int(fields["address"])
    rank, kind = (modes >> _RANK & 7) + 1, modes >> _TYPE & 15
    if modes & ~_KNOWN_MODES or rank > 5 or kind >= len(_TYPES) or fields["spare"]:
        raise LaunchError(
            f"The simulator cannot read this tensor map, whose modes are {modes:#x}. Of the CuTe DSL's maps it knows "
            "the tiled ones, without interleaving, and with a swizzle in atoms of 16 or 32 bytes."
        )
    dtype, bits, upper = np.dtype(_TYPES[kind]), _BITS.get(kind, 8), int(fields["upper_strides"])
    strides = [16 * (low | (upper >> 4 * i & 15) << 32) for i, low in enumerate(fields["strides"].tolist())]
    shape, box = ([side + 1 for side in fields[name][:rank].tolist()][::-1] for name in ("extents", "box"))
    shape[-1], box[-1] = shape[-1] * bits // 8, box[-1] * bits // 8
    steps = tuple((int(fields["steps"]) >> 3 * i & 7) + 1 for i in reversed(range(rank)))
    described = _Map(
        as_strided(np.empty(1, dtype), shape, [dtype.itemsize, *strides][:rank][::-1]),
        tuple(box),
        tensormaps.SWIZZLES[modes >> _SWIZZLE & 3],
        bits * (kind > _DENSE_4),
        tensormaps.Traversal(steps, bool(modes >> _NAN_FILL & 1)),
    )
    element = "b4" if kind == _DENSE_4 else "tf32" if modes >> _TF32 & 1 else None
    raw[:] = np.frombuffer(tensormaps.encode(described, address, element, 16 << (modes >> _UNIT_32 & 1)), np.uint8)
