"""Tensor maps as the simulator encodes them. The hardware's 128 bytes are opaque, so ours need only be as long."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, runtime_checkable

import numpy as np

from workbench.sim.machine.threads import Array

SIZE = 128  # bytes in an encoded map, which is what a kernel's parameter must hold
SWIZZLES = (0, 32, 64, 128)  # in bytes, by their number in PTX and in the driver
OOB_NAN = 0x7FF7  # what NaN fill puts in every two bytes
_MAGIC = 0x746D6170
_FIELDS = np.dtype(
    {  # every list has the contiguous axis first
        "names": [
            *("magic", "element", "address", "extents", "strides", "box", "rank", "swizzle", "packed"),
            *("steps", "nan_fill", "im2col", "corners"),
        ],
        "formats": ["u4", "S4", "i8", "5i8", "5i8", "5u2", "u1", "u1", "u1", "5u1", "?", "?", "(2,3)i2"],
        "itemsize": SIZE,
    }
)
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int32": "s32", "int64": "s64"}
_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16")  # by their number in PTX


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

    @property
    def itemsize(self) -> int:
        return self.strides[-1]


def encode(host_map: HostMap, address: int, element: str | None = None) -> bytes:
    """`element` is for the driver's types that NumPy lacks: "tf32" over float32, and "b4" for two to a byte."""
    array = host_map.array
    element = element or _PTX_TYPES.get(array.dtype.name, f"u{8 * array.itemsize}")
    packed, walk = getattr(host_map, "packed", 0), getattr(host_map, "traversal", PLAIN)

    def padded(values: tuple[int, ...], length: int = 5) -> list[int]:
        return [*reversed(values), *[0] * (length - len(values))]

    lists = map(padded, (array.shape, (*array.strides[:-1], array.itemsize), host_map.box))
    corners = [padded(corner, 3) for corner in walk.corners or ((), ())]
    modes = padded(walk.steps), walk.nan_fill, bool(walk.corners), corners
    return np.array((_MAGIC, element, address, *lists, array.ndim, host_map.swizzle, packed, *modes), _FIELDS).tobytes()


@lru_cache(maxsize=256)
def decode(raw: bytes) -> Tiling | None:
    """The map in these 128 bytes, or None if they hold none."""
    fields = np.frombuffer(raw, _FIELDS)[0]
    if fields["magic"] != _MAGIC:
        return None
    extents, strides, box, steps = (
        tuple(fields[name][: fields["rank"]][::-1].tolist()) for name in ("extents", "strides", "box", "steps")
    )
    corners: tuple[tuple[int, ...], ...] = ()
    if fields["im2col"]:
        box, corners = box[-2:], tuple(map(tuple, fields["corners"][:, : len(extents) - 2][:, ::-1].tolist()))
    steps = (*(max(step, 1) for step in steps[:-1]), 1) if max(steps[:-1], default=1) > 1 else ()
    walk = Traversal(steps, bool(fields["nan_fill"]), corners)
    address, swizzle, packed = (int(fields[name]) for name in ("address", "swizzle", "packed"))
    return Tiling(address, extents, strides, box, swizzle, fields["element"].decode(), packed, walk)


def replace(raw: Array, field: str, axis: int, value: int) -> bool:
    """Change one field of an encoded map, as tensormap.replace names it. False for a value that is not modelled."""
    fields = raw.view(_FIELDS)[0]
    match field:
        case "global_address":
            fields["magic"], fields["address"] = _MAGIC, value
        case "rank" if value < 5:
            fields["rank"] = value + 1
        case "box_dim" | "global_dim":
            fields["box" if field == "box_dim" else "extents"][axis] = value
        case "global_stride" if axis < 4:
            fields["strides"][axis + 1] = value
        case "elemtype" if value < len(_ELEMENTS):
            fields["element"], fields["strides"][0] = _ELEMENTS[value], int(_ELEMENTS[value].lstrip("bfsu")) // 8
        case "swizzle_mode" if value < 4:
            fields["swizzle"] = SWIZZLES[value]
        case "element_stride" if 1 <= value <= 8 and (axis or value == 1):
            fields["steps"][axis] = value
        case "fill_mode" if value < 2:
            fields["nan_fill"] = value
        case _:
            return (field, value) in (("interleave_layout", 0), ("swizzle_atomicity", 0))
    return True
