"""A layout as source code. `str` gives CuTe's printed form, and `parse` reads all three back."""

from collections.abc import Callable

from .algebra.signatures import LayoutLike, TilerLike
from .algebra.tensor import Tensor
from .core.layout import Layout
from .core.swizzle import ComposedLayout, Swizzle
from .core.tuples import Basis, IntTuple, LayoutError, Tiler, clean, leaves
from .parsing.parser import parse


def to_cpp(value: LayoutLike | TilerLike | Swizzle) -> str:
    """A layout as a C++ type, with every integer static. A pointer's address is left out.

    >>> to_cpp("(4,48):(48,1)")
    'Layout<Shape<_4,Int<48>>, Stride<Int<48>,_1>>'
    """
    value = _read(value)
    if isinstance(value, Layout):
        return f"Layout<{_cpp_tuple(value.shape, 'Shape')}, {_cpp_tuple(value.stride, 'Stride')}>"
    if isinstance(value, Swizzle):
        return f"Swizzle<{value.bits},{value.base},{value.shift}>"
    if isinstance(value, Tiler):
        return f"Tile<{', '.join(map(to_cpp, value))}>"
    if value is None:
        return "Underscore"
    if not isinstance(value, ComposedLayout):
        return _cpp_tuple(value, "Shape")
    pointer = value.pointer
    if value.swizzle and pointer and pointer.swizzled and not value.offset and not value.phase:
        swizzle = to_cpp(value.swizzle.recast(pointer.bits, 8))
        return f"ComposedLayout<{swizzle}, smem_ptr_flag_bits<{pointer.bits}>, {to_cpp(value.layout)}>"
    return _composed(value, to_cpp, "ComposedLayout<{}, {}, {}>")


def to_dsl(value: LayoutLike | TilerLike | Swizzle) -> str:
    """A layout as an expression of the CuTe DSL. A swizzle is written as it acts on elements.

    >>> to_dsl("(4,8):(8,1)")
    'cute.make_layout((4, 8), stride=(8, 1))'
    """
    value = _read(value)
    if isinstance(value, Layout):
        return f"cute.make_layout({to_dsl(value.shape)}, stride={to_dsl(value.stride)})"
    if isinstance(value, Swizzle):
        return f"cute.make_swizzle({value.bits}, {value.base}, {value.shift})"
    if isinstance(value, ComposedLayout):
        return _composed(value, to_dsl, "cute.make_composed_layout({}, {}, {})")
    if isinstance(value, Basis):
        return f"cute.ScaledBasis({value.scale}, {list(value.path)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(to_dsl, value))}{',' if len(value) == 1 else ''})"
    return str(value)


def _read(value: object) -> Layout | ComposedLayout | Swizzle | Tiler | IntTuple | None:
    """Text as what it spells, a tensor as its layout, and a tuple that holds layouts as a tiler."""
    value = parse(value) if isinstance(value, str) else value.layout if isinstance(value, Tensor) else value
    if value is None or isinstance(value, Layout | ComposedLayout | Swizzle | Tiler):
        return value
    if isinstance(value, tuple) and any(leaf is None or isinstance(leaf, Layout) for leaf in leaves(tuple(value))):
        return Tiler(value)
    return clean(value, "a shape")


def _composed(value: ComposedLayout, write: Callable[[Layout | Swizzle | IntTuple], str], form: str) -> str:
    if not (value.swizzle or value.offset):
        return write(value.layout)
    if value.gives_coordinates:
        raise LayoutError(f"{value} is a tensor of coordinates; only its .layout can be written as a layout")
    if value.phase:
        raise LayoutError(f"the offsets of {value} depend on its address, which a layout cannot say")
    return form.format(write(value.swizzle or Swizzle(0, 0, 0)), write(value.offset), write(value.layout))


def _cpp_tuple(value: IntTuple | Basis, kind: str) -> str:
    if isinstance(value, tuple):
        return f"{kind}<{','.join(_cpp_tuple(item, kind) for item in value)}>"
    if isinstance(value, Basis):
        return f"ScaledBasis<{_cpp_tuple(value.scale, kind)},{','.join(map(str, value.path))}>"
    if not -(1 << 31) <= value < 1 << 31:
        return f"C<{value}ll>"
    has_alias = 0 <= value <= 10 or (0 < value <= 65536 and value & (value - 1) == 0)
    return f"_{value}" if has_alias else f"Int<{value}>"
