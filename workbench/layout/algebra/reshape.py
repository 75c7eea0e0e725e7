"""Operations that build, regroup or simplify a layout without changing which offsets it has."""

from __future__ import annotations

from typing import Any

from ..core.layout import Layout, Mode, from_modes, unchecked
from ..core.tuples import (
    IntTuple,
    LayoutError,
    clean,
    compact_strides,
    integer,
    leaves,
    nest,
    product,
    text,
    wrap,
)
from .operands import as_layout, as_tiler, by_mode, inside


def size(layout: Any) -> int:
    """The number of coordinates of a layout or a shape."""
    return int(as_layout(layout).size)


def cosize(layout: Any) -> int:
    """The length of the buffer that a layout needs."""
    return int(as_layout(layout).cosize)


def rank(layout: Any) -> int:
    """The number of top-level modes."""
    return int(as_layout(layout).rank)


def depth(layout: Any) -> int:
    """How deep the shape is nested: 0 for a plain integer."""
    return int(as_layout(layout).depth)


def make_layout(*parts: Any) -> Layout:
    """Layouts side by side as the modes of a new one; or, from a shape and a stride, `Layout(shape, stride)`."""
    parts = tuple(as_layout(part) if isinstance(part, str) else part for part in parts)
    if parts and all(isinstance(part, Layout) for part in parts):
        return Layout([part.shape for part in parts], [part.stride for part in parts])
    if not 1 <= len(parts) <= 2:
        raise LayoutError("make_layout takes a shape and a stride, or any number of plain layouts")
    return Layout(*parts)


def row_major(shape: IntTuple) -> Layout:
    """No gaps, with the rightmost mode contiguous: CuTe's `LayoutRight`, and C's order."""
    shape = Layout(shape).shape
    return unchecked(shape, compact_strides(shape, right=True))


def column_major(shape: IntTuple) -> Layout:
    """No gaps, with the leftmost mode contiguous: CuTe's `LayoutLeft`, and its default."""
    return Layout(shape)


def make_ordered_layout(shape: IntTuple, order: IntTuple) -> Layout:
    """No gaps, with the modes laid out from the lowest `order` to the highest.

    >>> make_ordered_layout((2, 3, 4), (1, 0, 2))
    (2,3,4):(3,1,6)
    """
    shape, order = Layout(shape).shape, clean(order, "the order")
    parts = _parts(shape, order)
    keys = [integer(key, "each entry of the order") for key in leaves(order)]
    strides: list[Any] = [None] * len(parts)
    step = 1
    for position in sorted(range(len(parts)), key=keys.__getitem__):
        strides[position] = [step * unit for unit in leaves(compact_strides(parts[position]))]
        step *= product(parts[position])
    return unchecked(shape, nest((stride for part in strides for stride in part), shape))


def _parts(shape: IntTuple, order: IntTuple) -> list[IntTuple]:
    """The part of `shape` under each integer of `order`."""
    if type(order) is not tuple:
        return [shape]
    if len(order) != len(wrap(shape)):
        raise LayoutError(f"the order {text(order)} does not fit shape {text(shape)}")
    return [part for pair in zip(wrap(shape), order, strict=True) for part in _parts(*pair)]


def merged(modes: list[Mode]) -> list[Mode]:
    """Drops modes of extent 1, and joins each mode that starts where the one before it ends."""
    result = []
    run, run_step = 1, 0
    for extent, step in modes:
        if extent == 1:
            continue
        if run == 1:
            run, run_step = extent, step
        elif run * run_step == step:
            run *= extent
        else:
            result.append((run, run_step))
            run, run_step = extent, step
    if run != 1:
        result.append((run, run_step))
    return result


def coalesce(layout: Any, profile: Any = None) -> Any:
    """The flat layout with the fewest modes that gives the same offset for every index.

    With a `profile` such as `(1, 1)`, each mode is coalesced by itself.

    >>> coalesce("(2,(1,6)):(1,(6,2))")
    12:1
    """
    if type(layout) is not Layout:
        return inside(coalesce, layout, profile)
    if profile is not None and type(profile := as_tiler(profile)) is tuple:
        return unchecked(*map(tuple, by_mode(coalesce, layout, profile)))
    return from_modes(merged(layout.flat_modes))


def filter_zeros(layout: Any) -> Any:
    """The layout with each mode of stride 0 cut to extent 1."""
    if type(layout) is not Layout:
        return inside(filter_zeros, layout)
    return unchecked(nest((extent if step else 1 for extent, step in layout.flat_modes), layout.shape), layout.stride)


def filter(layout: Any, profile: Any = None) -> Any:
    """`coalesce`, less the modes of stride 0: each broadcast element appears once."""
    return coalesce(filter_zeros(layout), profile)


def flatten(layout: Any) -> Any:
    """The same modes without nesting."""
    if type(layout) is not Layout:
        return inside(flatten, layout)
    return unchecked(*zip(*layout.flat_modes, strict=True)) if type(layout.shape) is tuple else layout


def select(layout: Any, *modes: int) -> Any:
    """The given top-level modes, in that order. `select(layout, 1, 0)` is the transpose."""
    if type(layout) is not Layout:
        return inside(select, layout, *modes)
    for mode in modes:
        if not -layout.rank <= integer(mode, "a mode") < layout.rank:
            raise LayoutError(f"{layout} has no mode {mode}")
    return make_layout(*(layout[mode] for mode in modes))


def group(layout: Any, begin: int, end: int) -> Any:
    """The top-level modes from `begin` up to `end`, nested into one."""
    if type(layout) is not Layout:
        return inside(group, layout, begin, end)
    if not 0 <= integer(begin, "a mode") < integer(end, "a mode") <= layout.rank:
        raise LayoutError(f"{layout} has no modes from {begin} up to {end}")
    return make_layout(*layout[:begin], layout[begin:end], *layout[end:])
