"""What the algebra accepts in place of a plain layout: text, shapes, swizzled layouts and tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.layout import Layout
from ..core.swizzle import ComposedLayout
from ..core.tuples import MAX_DEPTH, LayoutError, integer, text
from ..parsing.parser import parse


def as_layout(value: Any) -> Any:
    """Text or a shape as a layout. A layout, swizzled or not, and a tensor come back as they are."""
    if isinstance(value, str):
        value = parse(value)
    return value if isinstance(value, Layout) or hasattr(value, "with_layout") else Layout(value)


def plain(value: Any, role: str) -> Layout:
    """`value` as a shape and a stride, for an operation whose answer could not carry a swizzle or an offset."""
    layout = as_layout(value)
    if isinstance(layout, ComposedLayout) and not layout.offset and not (layout.swizzle and layout.swizzle.bits):
        layout = layout.layout
    if not isinstance(layout, Layout):
        raise LayoutError(f"{role} must be a plain shape:stride, which {layout} is not; its .layout is the part inside")
    if layout.gives_coordinates:
        raise LayoutError(f"{role} must give offsets, but {layout} gives coordinates")
    return layout


def inside(operation: Callable[..., Any], value: Any, *arguments: Any) -> Any:
    """Applies an operation to the plain layout inside `value`, and keeps the swizzle, offset or array around it."""
    value = as_layout(value)
    if isinstance(value, Layout):
        return operation(Layout(value.shape, value.stride), *arguments)
    return value.with_layout(operation(value.layout, *arguments))


def as_tiler(value: Any, depth: int = 0) -> Any:
    """A plain layout, a positive integer, `None` (leave the mode alone), or a plain tuple of these."""
    if type(value) is Layout or value is None:
        return value
    if type(value) is not int:
        if isinstance(value, str):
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


def by_mode(operation: Callable[[Layout, Any], Layout], layout: Layout, tiler: tuple[Any, ...]) -> tuple[list, list]:
    """Applies an operation to each mode and its entry of the tiler. The modes past the tiler's end stay as they are."""
    shapes, strides = (list(x) if type(x) is tuple else [x] for x in (layout.shape, layout.stride))
    if len(tiler) > len(shapes):
        raise LayoutError(f"the tiler {text(tiler)} has {len(tiler)} modes, but {layout} has only {len(shapes)}")
    for position, (mode, entry) in enumerate(zip(layout, tiler, strict=False)):
        try:
            result = operation(mode, entry)
        except LayoutError as error:
            raise LayoutError(f"in mode {position}: {error}") from None
        shapes[position], strides[position] = result.shape, result.stride
    return shapes, strides
