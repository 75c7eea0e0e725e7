"""The same memory, counted in wider or narrower elements."""

from dataclasses import replace

from ..core.layout import Layout, coord_text, unchecked
from ..core.swizzle import ComposedLayout
from ..core.tuples import LayoutError, integer, nest
from .operands import as_layout, plain
from .signatures import LayoutLike, LayoutOrTensor, same_kind


@same_kind
def upcast(layout: LayoutLike, factor: int) -> LayoutOrTensor:
    """The layout of the groups of `factor` neighbouring elements: its offsets are the old ones, floor-divided.

    >>> upcast("(4,16):(16,1)", 8)
    (4,2):(2,1)
    """
    layout, factor = as_layout(layout), _factor(factor)
    if isinstance(layout, ComposedLayout):
        return _recast_outside(layout, upcast(layout.layout, factor), 1, factor)
    layout = plain(layout, "the layout to upcast")
    extents, steps = [], []
    weight, within, corner = 1, 0, 0  # `corner` is the index that reaches furthest, `within`, inside one group
    for extent, step in layout.flat_modes:
        reach = abs(step)
        if reach % factor == 0:
            extents.append(extent)
            steps.append(step // factor)
        else:
            fitting = -(-factor // reach)  # the steps that stay inside one group
            if factor % reach and extent > fitting:
                raise _split(layout, factor, fitting * weight)
            within += (min(extent, fitting) - 1) * reach
            corner += (min(extent, fitting) - 1) * weight
            if within >= factor:
                raise _split(layout, factor, corner)
            extents.append(-(-extent // fitting))
            steps.append(1 if step > 0 else -1)
        weight *= extent
    return unchecked(nest(iter(extents), layout.shape), nest(iter(steps), layout.shape))


@same_kind
def downcast(layout: LayoutLike, factor: int) -> LayoutOrTensor:
    """The layout of the `factor` parts of each element. The contiguous mode grows, and the other strides.

    >>> downcast("(4,2):(2,1)", 8)
    (4,16):(16,1)
    """
    layout, factor = as_layout(layout), _factor(factor)
    if isinstance(layout, ComposedLayout):
        return _recast_outside(layout, downcast(layout.layout, factor), factor, 1)
    layout = plain(layout, "the layout to downcast")
    modes = [(extent, step * factor) for extent, step in layout.flat_modes]
    # Only one mode may grow, or the parts would be counted twice.
    contiguous = [i for i, (_, step) in enumerate(layout.flat_modes) if abs(step) == 1]
    if contiguous:
        grown = max(contiguous, key=lambda i: modes[i][0])
        modes[grown] = (modes[grown][0] * factor, layout.flat_modes[grown][1])
    elif factor > 1:
        raise LayoutError(f"{layout} has no mode of stride 1 to hold the {factor} parts of an element")
    extents, steps = zip(*modes, strict=True)
    return unchecked(nest(iter(extents), layout.shape), nest(iter(steps), layout.shape))


def _factor(factor: int) -> int:
    if integer(factor, "the factor") < 1:
        raise LayoutError(f"the factor must be at least 1, not {factor}")
    return int(factor)


def _split(layout: Layout, factor: int, index: int) -> LayoutError:
    return LayoutError(
        f"{layout} cannot be counted in groups of {factor}: coordinate {coord_text(layout, index)} has offset "
        f"{layout(index)}, which leaves its group without starting another in step"
    )


def _recast_outside(old: ComposedLayout, layout: Layout, old_units: int, new_units: int) -> ComposedLayout:
    """The offset, swizzle and pointer of `old`, for elements that are `new_units / old_units` as wide."""
    if old.gives_coordinates or old.start * old_units % new_units:
        raise LayoutError(f"{old} starts in the middle of a group of {new_units}")
    pointer = old.pointer
    if pointer:
        if pointer.bits % old_units:
            raise LayoutError(f"an element of {pointer.bits} bits has no {old_units} equal parts")
        pointer = replace(pointer, bits=pointer.bits * new_units // old_units)
    swizzle = old.swizzle and old.swizzle.recast(old_units, new_units)
    return ComposedLayout(layout, swizzle, old.start * old_units // new_units, pointer)
