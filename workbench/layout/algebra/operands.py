"""What the algebra accepts in place of a plain layout: text, shapes, swizzled layouts and tensors."""

from collections.abc import Callable
from typing import TypeVar, cast

from ..core.elements import Element
from ..core.layout import Layout, unchecked
from ..core.swizzle import ComposedLayout, OverLayout
from ..core.tuples import MAX_DEPTH, LayoutError, integer, text, wrap
from ..parsing.dsl import from_dsl
from ..parsing.parser import needs_element, parse
from .signatures import LayoutLike, LayoutOrTensor, PlainTiler, same_kind

_T = TypeVar("_T")


@same_kind
def as_layout(value: LayoutLike) -> LayoutOrTensor:
    """Text or a shape as a layout. A layout, swizzled or not, and a tensor come back as they are."""
    found = parse(given) if isinstance(given := from_dsl(value), str) else value
    return found if isinstance(found, Layout | OverLayout) else Layout(found)  # type: ignore[arg-type]


@same_kind
def as_tile(value: LayoutLike, element: Element | None = None) -> LayoutOrTensor:
    """As `as_layout`, for a tile in memory: where the text's swizzle is meant for a pointer, it is put on one."""
    if not needs_element(value):
        return as_layout(value)
    if element is None:
        raise LayoutError(
            "give the element type: CuTe DSL prints this layout without it, and a tensor swizzles its bytes. To say it "
            "in the text, put smem_ptr[16b](unset) for the 0. To swizzle the offsets themselves, write Sw for S"
        )
    return cast(ComposedLayout, parse(str(value), pointer_to=element))


def plain(value: LayoutLike, role: str) -> Layout:
    """`value` as a shape and a stride, for an operation whose answer could not carry a swizzle or an offset."""
    layout = as_layout(value)
    if isinstance(layout, ComposedLayout) and not layout.offset and not (layout.swizzle and layout.swizzle.bits):
        layout = layout.layout
    if not isinstance(layout, Layout):
        raise LayoutError(f"{role} must be a plain shape:stride, which {layout} is not; its .layout is the part inside")
    if layout.gives_coordinates:
        raise LayoutError(f"{role} must give offsets, but {layout} gives coordinates")
    return layout


def inside(operation: Callable[..., LayoutOrTensor], value: LayoutLike, *arguments: object) -> LayoutOrTensor:
    """Applies an operation to the plain layout inside `value`, and keeps the swizzle, offset or array around it."""
    value = as_layout(value)
    if isinstance(value, Layout):
        return operation(Layout(value.shape, value.stride), *arguments)
    return value.with_layout(operation(value.layout, *arguments))  # type: ignore[arg-type]


def as_tiler(value: object, depth: int = 0) -> PlainTiler:
    """A plain layout, a positive integer, `None` (leave the mode alone), or a plain tuple of these."""
    if type(value) is Layout or value is None:
        return value
    if type(value) is not int:
        if isinstance(value := from_dsl(value), str):
            return as_tiler(parse(value), depth)
        if isinstance(value, tuple | list):
            if not value or depth == MAX_DEPTH:
                raise LayoutError(f"a tiler has at least one mode, and is nested at most {MAX_DEPTH} deep")
            return tuple([as_tiler(item, depth + 1) for item in value])
        if isinstance(value, Layout | ComposedLayout):
            layout = plain(value, "a tiler")
            return Layout(layout.shape, layout.stride)
        value = integer(value, "a tiler that is not a layout or a tuple")
    if value < 1:
        raise LayoutError(f"a tile has at least one element, not {value}")
    return value


def by_mode(operation: Callable[[Layout, _T], Layout], layout: Layout, tiler: tuple[_T, ...]) -> Layout:
    """Applies an operation to each mode and its entry of the tiler. The modes past the tiler's end stay as they are."""
    shapes, strides = list(wrap(layout.shape)), list(wrap(layout.stride))
    if len(tiler) > len(shapes):
        raise LayoutError(f"the tiler {text(tiler)} has {len(tiler)} modes, but {layout} has only {len(shapes)}")
    for position, (mode, entry) in enumerate(zip(layout, tiler, strict=False)):
        try:
            result = operation(mode, entry)
        except LayoutError as error:
            raise LayoutError(f"in mode {position}: {error}") from None
        shapes[position], strides[position] = result.shape, result.stride
    return unchecked(tuple(shapes), tuple(strides))
