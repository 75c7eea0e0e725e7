"""What each name in C++ or CuTe DSL text builds, and what a chain `a o b o c` means."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from ..core.elements import TYPE_BITS
from ..core.layout import Layout, make_ordered_layout, row_major
from ..core.swizzle import ComposedLayout, Pointer, Swizzle, smem_atom
from ..core.tuples import Basis, IntTuple, LayoutError, Tiler, clean, integer, leaves, text

SPACES = ("smem", "gmem", "rmem", "tmem", "dsmem", "generic")
_RIGHT, _LEFT = "row-major", "column-major"
_C_TYPES = {"half_t": 16, "half": 16, "bfloat16_t": 16, "tfloat32_t": 32, "double": 64}
_C_TYPES |= {f"float_{name}_t": TYPE_BITS[name] for name in ("e4m3", "e5m2", "e2m1")}
_C_TYPES |= {f"{sign}int{bits}_t": bits for sign in ("", "u") for bits in (8, 16, 32, 64, 128)}


_DSL_TYPE = re.compile(r"(?:[su]?i|f)([1-9][0-9]{0,2})(?:E[0-9]M[0-9]\w*)?")  # MLIR's i1, ui8, f8E4M3FN


class ElementType(NamedTuple):
    bits: int


class SwizzledPointer(NamedTuple):
    """A pointer that carries a swizzle of byte addresses."""

    swizzle: Swizzle
    pointer: Pointer


#: The functions of the algebra that text may call. The algebra reads text, so it stands above, and enters them here.
FUNCTIONS: dict[str, Callable[..., object]] = {}
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("Underscore", "X", "None")),
    **dict.fromkeys(("LayoutRight", "GenRowMajor"), _RIGHT),
    **dict.fromkeys(("LayoutLeft", "GenColMajor"), _LEFT),
    **{space: space for space in SPACES},
    **{name: ElementType(bits) for name, bits in (TYPE_BITS | _C_TYPES).items() if name != "int"},
    "smem_ptr_flag": Pointer(1),
}


def constant(word: str) -> object:
    """What a name stands for by itself. Raises `KeyError` if nothing."""
    typed = _DSL_TYPE.fullmatch(word)
    return ElementType(int(typed[1])) if typed else _CONSTANTS[word]


def _layout(shape: IntTuple | Layout, stride: IntTuple | None = None, *more: Layout) -> object:
    if isinstance(shape, Layout):
        return FUNCTIONS["make_layout"](*(part for part in (shape, stride, *more) if part is not None))
    if more:
        raise LayoutError("a layout has one shape and one stride; group several extents as in (4,8)")
    return row_major(shape) if stride == _RIGHT else Layout(shape, None if stride == _LEFT else stride)


def _basis(scale: int | Basis, *positions: IntTuple) -> Basis:
    path = tuple(integer(position, "a coordinate's position") for position in leaves(positions))
    if isinstance(scale, Basis):
        path, scale = path + scale.path, scale.scale
    if not 0 < len(path) <= 8 or not all(0 <= position < 64 for position in path):
        raise LayoutError("a stride like 1@0 names positions from 0 to 63, at most 8 deep")
    return Basis(integer(scale, "a stride"), path)


def dsl_pointer(parts: Sequence[object], address: int | None = None) -> Pointer | SwizzledPointer:
    """CuTe DSL's `ptr<f16, smem, align<1024>, S<3,4,3>>`."""
    if not parts or not isinstance(parts[0], ElementType):
        raise LayoutError("a pointer starts with its element type")
    space = next((part for part in parts if isinstance(part, str) and part in SPACES), "generic")
    pointer = Pointer(parts[0].bits, space.replace("generic", ""), address)
    swizzle = next((part for part in parts if isinstance(part, Swizzle)), None)
    return SwizzledPointer(swizzle, pointer) if swizzle else pointer


def _gmma_atom(major: str, width: int, element: object) -> ComposedLayout:
    if not isinstance(element, ElementType):
        raise LayoutError("a GMMA layout atom takes an element type, such as half_t")
    return smem_atom(major, width, element.bits)


def chain(*parts: object) -> object:
    """`a o b o c`, composed from the right."""
    *outer, result = parts
    while outer:
        if not isinstance(result, Layout | ComposedLayout):
            raise LayoutError(f"a chain with 'o' ends in a layout, not in {text(result)}")
        part = outer.pop()
        if isinstance(part, Pointer | Fraction) and outer and isinstance(swizzle := outer[-1], Swizzle):
            outer.pop()
            part = SwizzledPointer(swizzle, part) if isinstance(part, Pointer) else swizzle.recast(int(8 / part), 1)
        if part != 0 and not isinstance(part, Fraction):  # the bits of sparse metadata, too few for a `Pointer`
            result = _in_front(part, result)
    return result


def _in_front(part: object, inner: Layout | ComposedLayout) -> object:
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
    if any(leaves(old.layout.stride)) and (type(offset) is tuple) != old.gives_coordinates:
        raise LayoutError(f"{text(offset)} cannot be added to the values of {old.layout}")
    return replace(old, offset=offset)


@functools.cache
def constructors() -> dict[str, Callable[..., object]]:
    """Names that take arguments."""
    tuples = "Shape Stride Step Coord tuple Tuple make_shape make_stride make_coord make_tuple ArithTuple"
    return {
        **dict.fromkeys(tuples.split(), lambda *items: items),
        **dict.fromkeys(["Int", "C", "decltype", "counting_iter", "tensor", "Tensor", "align"], lambda value: value),
        **dict.fromkeys(["layout", "composed_layout"], lambda value: value),
        **dict.fromkeys(["Tile", "make_tile"], lambda *items: Tiler(items)),
        **dict.fromkeys(
            ["Sw", "S", "Swizzle", "make_swizzle"], lambda b, m, s=None: Swizzle(b, m, b if s is None else s)
        ),
        **dict.fromkeys(
            ["ComposedLayout", "make_composed_layout"], lambda inner, offset, outer: chain(inner, offset, outer)
        ),
        **dict.fromkeys(["coord_tensor", "smem_desc_view"], lambda start, layout: chain(start, layout)),
        "memref": lambda *parts: chain(dsl_pointer(parts[:-1]), *parts[-1:]),
        **{
            f"Layout_{major}_{name}_Atom": functools.partial(_gmma_atom, major, width)
            for major in ("K", "MN")
            for name, width in (("INTER", 0), ("SW32", 32), ("SW64", 64), ("SW128", 128))
        },
        **FUNCTIONS,
        "composition": lambda a, b, c=None: FUNCTIONS["composition"](a, b) if c is None else chain(a, b, c),
        **dict.fromkeys(["Layout", "make_layout"], _layout),
        "make_ordered_layout": make_ordered_layout,
        "ScaledBasis": _basis,
        "E": lambda *path: _basis(1, *path),
        "ptr": lambda *parts: dsl_pointer(parts),
        "smem_ptr_flag_bits": lambda bits: Pointer(pointer_bits(bits)),
    }


def pointer_bits(bits: int) -> int:
    if not 1 <= integer(bits, "an element's width") <= 1024:
        raise LayoutError(f"an element has 1 to 1024 bits, not {bits}")
    return int(bits)
