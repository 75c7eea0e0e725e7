"""What each name in C++ or CuTe DSL text builds, and what a chain `a o b o c` means."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.elements import TYPE_BITS
from ..core.layout import Layout
from ..core.swizzle import ComposedLayout, Pointer, Swizzle, smem_atom
from ..core.tuples import Basis, LayoutError, Tiler, clean, compact_strides, integer, leaves, text

POINTER_NAME = re.compile(r"_?(?:[a-z]+_)?ptr")
SPACES = ("smem", "gmem", "rmem", "tmem", "generic")
_RIGHT, _LEFT = "row-major", "column-major"
_C_TYPES = {"half_t": 16, "half": 16, "bfloat16_t": 16, "tfloat32_t": 32, "double": 64, "f8E4M3FN": 8, "f8E5M2": 8}
_C_TYPES |= {f"float_{name}_t": TYPE_BITS[name] for name in ("e4m3", "e5m2", "e2m1")}
_C_TYPES |= {f"{sign}int{bits}_t": bits for sign in ("", "u") for bits in (8, 16, 32, 64, 128)}


class ElementType(NamedTuple):
    bits: int


class SwizzledPointer(NamedTuple):
    """A pointer that carries a swizzle of byte addresses."""

    swizzle: Swizzle
    pointer: Pointer


#: The functions of the algebra that text may call. The algebra reads text, so it stands above, and enters them here.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
#: Names that stand alone.
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("Underscore", "X", "None")),
    **dict.fromkeys(("LayoutRight", "GenRowMajor"), _RIGHT),
    **dict.fromkeys(("LayoutLeft", "GenColMajor"), _LEFT),
    **{space: space for space in SPACES},
    **{name: ElementType(bits) for name, bits in (TYPE_BITS | _C_TYPES).items() if name != "int"},
    "smem_ptr_flag": Pointer(8),
}


def _layout(shape: Any, stride: Any = None, *more: Any) -> Layout:
    if isinstance(shape, Layout):
        return FUNCTIONS["make_layout"](*(part for part in (shape, stride, *more) if part is not None))
    if more:
        raise LayoutError("a layout has one shape and one stride; group several extents as in (4,8)")
    if stride == _RIGHT:
        stride = compact_strides(Layout(shape).shape, right=True)
    return Layout(shape, None if stride == _LEFT else stride)


def _basis(scale: Any, *path: Any) -> Any:
    path = tuple(integer(position, "a coordinate's position") for position in leaves(path))
    if isinstance(scale, Basis):
        scale, path = scale.scale, path + scale.path
    if not 0 < len(path) <= 8 or not all(0 <= position < 64 for position in path):
        raise LayoutError("a stride like 1@0 names positions from 0 to 63, at most 8 deep")
    return Basis(integer(scale, "a stride"), path)


def _pointer(*parts: Any) -> Pointer | SwizzledPointer:
    """CuTe DSL's `ptr<f16, smem, align<1024>, S<3,4,3>>`."""
    if not parts or not isinstance(parts[0], ElementType):
        raise LayoutError("a pointer starts with its element type")
    space = next((part for part in parts if isinstance(part, str) and part in SPACES), "generic")
    pointer = Pointer(parts[0].bits, space.replace("generic", ""))
    swizzle = next((part for part in parts if isinstance(part, Swizzle)), None)
    return SwizzledPointer(swizzle, pointer) if swizzle else pointer


def _gmma_atom(major: str, width: int, element: Any) -> ComposedLayout:
    if not isinstance(element, ElementType):
        raise LayoutError("a GMMA layout atom takes an element type, such as half_t")
    return smem_atom(major, width, element.bits)


def chain(*parts: Any) -> Any:
    """`a o b o c`, composed from the right."""
    *outer, result = parts
    if outer and not isinstance(result, Layout | ComposedLayout):
        raise LayoutError(f"a chain with 'o' ends in a layout, not in {text(result)}")
    while outer:
        part = outer.pop()
        if isinstance(part, Pointer) and outer and isinstance(outer[-1], Swizzle):
            part = SwizzledPointer(outer.pop(), part)
        result = _in_front(part, result)
    bare = isinstance(result, ComposedLayout) and not (result.swizzle or result.pointer or result.offset)
    return result.layout if bare else result


def _in_front(part: Any, inner: Layout | ComposedLayout) -> Any:
    if isinstance(part, Layout | ComposedLayout):
        return FUNCTIONS["composition"](part, inner)
    old = inner if isinstance(inner, ComposedLayout) else ComposedLayout(inner)
    if old.pointer:
        raise LayoutError("only a swizzle of its own may stand in front of a pointer")
    if isinstance(part, Pointer):
        return replace(old, pointer=part)
    if old.swizzle:
        raise LayoutError("only a plain pointer may stand in front of a swizzle")
    if isinstance(part, Swizzle | SwizzledPointer):
        if old.gives_coordinates:
            raise LayoutError("a swizzle acts on offsets, not on coordinates")
        if isinstance(part, Swizzle):
            return replace(old, swizzle=part)
        swizzle = part.swizzle.recast(8, part.pointer.bits)
        return replace(old, swizzle=swizzle, pointer=replace(part.pointer, swizzled=True))
    offset = clean(part, "the offset in a chain")
    if old.offset or not all(type(entry) is int for entry in leaves(offset)):
        raise LayoutError("a chain has one offset, made of integers")
    if offset and (type(offset) is tuple) != old.gives_coordinates:
        raise LayoutError(f"{text(offset)} cannot be added to the values of {old.layout}")
    return replace(old, offset=offset)


@functools.cache
def constructors() -> dict[str, Callable[..., Any]]:
    """Names that take arguments."""
    tuples = "Shape Stride Step Coord tuple Tuple make_shape make_stride make_coord make_tuple ArithTuple"
    return {
        **dict.fromkeys(tuples.split(), lambda *items: items),
        **dict.fromkeys(["Int", "C", "decltype", "counting_iter", "tensor", "align"], lambda value: value),
        **dict.fromkeys(["layout", "composed_layout"], lambda value: value),
        **dict.fromkeys(["Tile", "make_tile"], lambda *items: Tiler(items)),
        **dict.fromkeys(["Sw", "S", "Swizzle", "make_swizzle"], _swizzle),
        **dict.fromkeys(["ComposedLayout", "make_composed_layout"], _composed),
        **{
            f"Layout_{major}_{name}_Atom": functools.partial(_gmma_atom, major, width)
            for major in ("K", "MN")
            for name, width in (("INTER", 0), ("SW32", 32), ("SW64", 64), ("SW128", 128))
        },
        **FUNCTIONS,
        "composition": lambda a, b, c=None: FUNCTIONS["composition"](a, b) if c is None else chain(a, b, c),
        **dict.fromkeys(["Layout", "make_layout"], _layout),
        "ScaledBasis": _basis,
        "E": lambda *path: _basis(1, *path),
        "ptr": _pointer,
        "smem_ptr_flag_bits": lambda bits: Pointer(pointer_bits(bits)),
    }


def _swizzle(b: Any, m: Any, s: Any = None) -> Swizzle:
    return Swizzle(b, m, b if s is None else s)


def _composed(inner: Any, offset: Any, outer: Any) -> Any:
    return chain(inner, offset, outer)


def pointer_bits(bits: Any) -> int:
    if not 1 <= integer(bits, "an element's width") <= 1024:
        raise LayoutError(f"an element has 1 to 1024 bits, not {bits}")
    return int(bits)
