"""The driver's calls that make tensor maps. `wb.TensorMap` has the rules, and the simulator the 128 bytes."""

import ml_dtypes
import numpy as np

from workbench.frontends.programs.calls.table import Int, call
from workbench.frontends.programs.errors import Code, Lacking, Refused
from workbench.frontends.programs.session import Session
from workbench.runtime import TensorMap, TensorMapError
from workbench.sim import tensormaps

#: By CUtensorMapDataType. The last three have elements of 4, 4 and 6 bits.
_TYPES = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16, "f4", "f4", "f4", "u1", "u1", "u1")
_TF32, _DENSE_4, _BITS = (11, 12), 13, {13: 4, 14: 4, 15: 6}


def _refused(text: str) -> Refused:
    return Refused(Code.INVALID_VALUE, text, "tensor-map", "Keep to the rules that cuda.h gives for this call.")


def _encode(
    cuda: Session,
    out: int,
    kind: int,
    address: int,
    lists: tuple[int, int, int, int],
    box: tuple[int, ...],
    modes: tuple[int, int, int, int],
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None,
) -> None:
    """The driver's lists have the contiguous axis first, and NumPy's last."""
    (rank, extents_at, strides_at, steps_at), (interleave, swizzle, promotion, nan_fill) = lists, modes
    swizzle, unit = min(swizzle, 3), tensormaps.UNITS[max(swizzle - 3, 0)] if swizzle < 7 else None
    if interleave or not unit:
        raise Lacking(" with an interleaved layout" if interleave else " with a swizzle that flips 8 bytes")
    if not (0 <= kind < len(_TYPES) and 1 <= rank <= 5 and 0 <= promotion <= 3 and swizzle >= 0):
        raise _refused(f"is given a rank of {rank}, where 1 to 5 are allowed, or a number that is not of its enum.")
    dtype, bits = np.dtype(_TYPES[kind]), _BITS.get(kind, 8)
    (width, *outer), strides = cuda.take(extents_at, f"{rank}Q"), cuda.take(strides_at, f"{rank - 1}Q")
    if any(stride % 16 for stride in strides):
        raise _refused(f"is given the strides {strides}. They count bytes, and each must be a multiple of 16.")
    if width * bits % 8 or box[0] * bits % 8:
        raise _refused("is given rows that are not a whole number of bytes.")

    # The map may reach past its allocation, or have none yet. So the array is a description, and is never read.
    shape, steps = (*outer[::-1], width * bits // 8), (*cuda.take(steps_at, f"{rank}I")[:0:-1], 1)
    try:
        base = np.empty(512, np.uint8)[address % 256 :][:8].view(dtype)
        made = TensorMap(
            np.lib.stride_tricks.as_strided(base, shape, (*strides[::-1], dtype.itemsize)),
            (*box[:0:-1], box[0] * bits // 8),
            tensormaps.SWIZZLES[swizzle],
            packed=bits * (kind in _BITS and kind != _DENSE_4),
            element_strides=steps,
            nan_fill=bool(nan_fill),
            im2col=corners,
        )
    except (TensorMapError, ValueError, OverflowError) as error:
        raise _refused(f"is refused. With the contiguous axis last, as in a C array: {error}") from None
    element = "tf32" if kind in _TF32 else "b4" if kind == _DENSE_4 else None
    cuda.give(out, f"{tensormaps.SIZE}s", tensormaps.encode(made, address, element, unit))


@call()
def cuTensorMapEncodeTiled(
    cuda: Session, out: int, kind: Int, rank: Int, address: int, extents: int, strides: int, box: int, steps: int,
    interleave: Int, swizzle: Int, promotion: Int, nan_fill: Int,
) -> None:  # fmt: skip
    sides = cuda.take(box, f"{min(max(rank, 1), 5)}I")
    _encode(
        cuda, out, kind, address, (rank, extents, strides, steps), sides, (interleave, swizzle, promotion, nan_fill)
    )


@call()
def cuTensorMapEncodeIm2col(
    cuda: Session, out: int, kind: Int, rank: Int, address: int, extents: int, strides: int, lower: int, upper: int,
    channels: Int, pixels: Int, steps: int, interleave: Int, swizzle: Int, promotion: Int, nan_fill: Int,
) -> None:  # fmt: skip
    low, high = (cuda.take(corner, f"{min(max(rank - 2, 0), 3)}i")[::-1] for corner in (lower, upper))
    modes = interleave, swizzle, promotion, nan_fill
    _encode(cuda, out, kind, address, (rank, extents, strides, steps), (channels, pixels), modes, (low, high))


@call()
def cuTensorMapReplaceAddress(cuda: Session, tensor_map: int, address: int) -> None:
    if address % 16:
        raise _refused(f"is given an address that is {address % 16} past a multiple of 16.")
    raw = np.frombuffer(cuda.process.read(tensor_map, tensormaps.SIZE), np.uint8).copy()
    tensormaps.replace(raw, "global_address", 0, address)
    cuda.give(tensor_map, f"{tensormaps.SIZE}s", raw.tobytes())
