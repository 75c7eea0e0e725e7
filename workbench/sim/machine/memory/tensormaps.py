"""Tensor maps as the simulator encodes them. The hardware's 128 bytes are opaque, so ours have a form of their own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, runtime_checkable

import numpy as np

from workbench.sim.machine.threads import Array

SIZE = 128  # bytes in an encoded map, which is what a kernel's parameter must hold
SWIZZLES = (0, 32, 64, 128)  # in bytes, by their number in PTX and in the driver
UNITS = (16, 32, None, 64)  # that the 128-byte swizzle moves, by PTX's atomicity. The third also swaps halves of chunks
OOB_NAN = 0x7FF7  # what NaN fill puts in every two bytes
_MAGIC = b"\xb5m"
# A tiled map lies in the first 64 bytes, as the hardware's does: the CuTe DSL's kernels copy only those.
_FIELDS = np.dtype(
    [  # every list has the contiguous axis first
        ("address", "i8"),
        ("extents", "5u4"),
        ("strides", "(4,5)u1"),  # of the other axes, in 40 bits each
        ("box", "5u1"),  # each side less one
        ("steps", "u2"),  # the same, in 3 bits each
        *((name, "u1") for name in ("element", "rank", "swizzle", "packed", "nan_fill", "im2col", "atomicity")),
        ("magic", "S2"),
        ("pixels", "u2"),
        ("corners", "(2,3)i2"),
        ("spare", "V50"),
    ]
)
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int32": "s32", "int64": "s64"}
_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16")  # by their number in PTX
_STORED = (*_ELEMENTS, "tf32", "b4")


@dataclass(frozen=True)
class Traversal:
    """How a copy walks its array, where that is not plainly. Axes are in NumPy's order."""

    steps: tuple[int, ...] = ()  # the element stride of each axis; none if all are 1
    nan_fill: bool = False
    #: For im2col, the offsets of the lower and the upper corner on each axis of the image.
    corners: tuple[tuple[int, ...], ...] = ()


PLAIN = Traversal()


@runtime_checkable
class HostMap(Protocol):
    """A tensor map over a host array. `box` is in the array's own axis order, and `swizzle` in bytes.

    It may also have `packed`, 4 or 6: its bytes then hold elements of that many bits, and a load gives each 16 of them
    a 16-byte chunk of their own. A kernel's coordinates count those elements. And it may have a `traversal`.
    The box of an im2col map is (pixels, channels).
    """

    @property
    def array(self) -> Array: ...
    @property
    def box(self) -> tuple[int, ...]: ...
    @property
    def swizzle(self) -> int: ...


@dataclass(frozen=True)
class Tiling:
    """A decoded tensor map, with its axes in NumPy's order."""

    address: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    element: str  # a PTX type
    packed: int
    traversal: Traversal
    unit: int  # the bytes that its swizzle keeps together

    @property
    def itemsize(self) -> int:
        return self.strides[-1]


def encode(host_map: HostMap, address: int, element: str | None = None, unit: int = 16) -> bytes:
    """`element` is for the driver's types that NumPy lacks: "tf32" over float32, and "b4" for two to a byte.

    `unit` is the bytes that the swizzle keeps together.
    """
    array = host_map.array
    element = element or _PTX_TYPES.get(array.dtype.name, f"u{8 * array.itemsize}")
    packed, walk = getattr(host_map, "packed", 0), getattr(host_map, "traversal", PLAIN)

    fields = np.zeros((), _FIELDS)
    fields["magic"], fields["address"], fields["element"] = _MAGIC, address, _STORED.index(element)
    fields["rank"], fields["swizzle"], fields["packed"] = array.ndim, host_map.swizzle, packed
    fields["extents"][: array.ndim] = [min(side, 2**32 - 1) for side in array.shape[::-1]]  # as far as TMA counts
    for axis, stride in enumerate(array.strides[-2::-1]):
        fields["strides"][axis] = _stride_bytes(stride)
    fields["box"][: len(host_map.box)] = [(side - 1) % 256 for side in host_map.box[::-1]]
    fields["steps"] = sum(step - 1 << 3 * axis for axis, step in enumerate(walk.steps[::-1]))
    fields["nan_fill"], fields["atomicity"] = walk.nan_fill, UNITS.index(unit)
    if walk.corners:
        fields["im2col"], fields["pixels"] = True, host_map.box[0]
        fields["corners"][:, : array.ndim - 2] = np.array(walk.corners)[:, ::-1]
    return fields.tobytes()


def _stride_bytes(stride: int) -> list[int]:
    return list((stride % 2**40).to_bytes(5, "little"))


@lru_cache(maxsize=256)
def decode(raw: bytes) -> Tiling | None:
    """The map in these 128 bytes, or None if they hold none."""
    fields = np.frombuffer(raw, _FIELDS)[0]
    if fields["magic"] != _MAGIC or fields["element"] >= len(_STORED):
        return None
    rank, element = int(fields["rank"]), _STORED[fields["element"]]
    pitches = [int.from_bytes(stride.tobytes(), "little") for stride in fields["strides"]]
    lists = (
        fields["extents"].tolist(),
        [max(int(element.lstrip("bfstu")) // 8, 1), *pitches],
        [side + 1 for side in fields["box"].tolist()],
        [1, *((int(fields["steps"]) >> 3 * axis & 7) + 1 for axis in range(1, 5))],
    )
    extents, strides, box, steps = (tuple(values[:rank][::-1]) for values in lists)
    corners: tuple[tuple[int, ...], ...] = ()
    if fields["im2col"]:
        box = int(fields["pixels"]), box[-1]
        corners = tuple(map(tuple, fields["corners"][:, : rank - 2][:, ::-1].tolist()))
    unit = (UNITS[fields["atomicity"] & 3] if fields["swizzle"] == 128 else None) or 16
    walk = Traversal(steps if max(steps, default=1) > 1 else (), bool(fields["nan_fill"]), corners)
    address, swizzle, packed = (int(fields[name]) for name in ("address", "swizzle", "packed"))
    return Tiling(address, extents, strides, box, swizzle, element, packed, walk, unit)


def replace(raw: Array, field: str, axis: int, value: int) -> bool:
    """Change one field of an encoded map, as tensormap.replace names it. False for a value that is not modelled."""
    fields = raw.view(_FIELDS)[0]
    match field:
        case "global_address":
            fields["magic"], fields["address"] = _MAGIC, value
        case "rank" if value < 5:
            fields["rank"] = value + 1
        case "box_dim" if 1 <= value <= 256:
            fields["box"][axis] = value - 1
        case "global_dim":
            fields["extents"][axis] = value % 2**32
        case "global_stride" if axis < 4:
            fields["strides"][axis] = _stride_bytes(value)
        case "elemtype" if value < len(_ELEMENTS):
            fields["element"] = value
        case "swizzle_mode" if value < 4:
            fields["swizzle"] = SWIZZLES[value]
        case "element_stride" if 1 <= value <= 8 and (axis or value == 1):
            fields["steps"] = int(fields["steps"]) & ~(7 << 3 * axis) | value - 1 << 3 * axis
        case "fill_mode" if value < 2:
            fields["nan_fill"] = value
        case "swizzle_atomicity" if value < 4 and UNITS[value]:
            fields["atomicity"] = value
        case _:
            return (field, value) == ("interleave_layout", 0)
    return True
