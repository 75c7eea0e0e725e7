"""Operations that build, regroup or simplify a layout without changing which offsets it has."""

from ..core.layout import Layout, Mode, from_modes, unchecked
from ..core.tuples import LayoutError, integer, nest
from .operands import as_layout, as_tiler, by_mode, inside
from .signatures import LayoutLike, LayoutOrTensor, TilerLike, same_kind


def size(layout: LayoutLike) -> int:
    """The number of coordinates of a layout or a shape."""
    return as_layout(layout).size


def cosize(layout: LayoutLike) -> int:
    """The length of the buffer that a layout needs."""
    return as_layout(layout).cosize


def rank(layout: LayoutLike) -> int:
    """The number of top-level modes."""
    return as_layout(layout).rank


def depth(layout: LayoutLike) -> int:
    """How deep the shape is nested: 0 for a plain integer."""
    return as_layout(layout).depth


def make_layout(*parts: LayoutLike) -> Layout:
    """Layouts side by side as the modes of a new one; or, from a shape and a stride, `Layout(shape, stride)`."""
    parts = tuple(as_layout(part) if isinstance(part, str) else part for part in parts)
    if parts and len(modes := [part for part in parts if isinstance(part, Layout)]) == len(parts):
        return Layout([mode.shape for mode in modes], [mode.stride for mode in modes])
    if not 1 <= len(parts) <= 2:
        raise LayoutError("make_layout takes a shape and a stride, or any number of plain layouts")
    return Layout(*parts)  # type: ignore[arg-type]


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


@same_kind
def coalesce(layout: LayoutLike, profile: TilerLike = None) -> LayoutOrTensor:
    """The flat layout with the fewest modes that gives the same offset for every index.

    With a `profile` such as `(1, 1)`, each mode is coalesced by itself.

    >>> coalesce("(2,(1,6)):(1,(6,2))")
    12:1
    """
    if type(layout) is not Layout:
        return inside(coalesce, layout, profile)
    if profile is not None and isinstance(entries := as_tiler(profile), tuple):
        return by_mode(coalesce, layout, entries)
    return from_modes(merged(layout.flat_modes))


@same_kind
def filter_zeros(layout: LayoutLike) -> LayoutOrTensor:
    """The layout with each mode of stride 0 cut to extent 1."""
    if type(layout) is not Layout:
        return inside(filter_zeros, layout)
    return unchecked(nest((extent if step else 1 for extent, step in layout.flat_modes), layout.shape), layout.stride)


@same_kind
def filter(layout: LayoutLike, profile: TilerLike = None) -> LayoutOrTensor:
    """`coalesce`, less the modes of stride 0: each broadcast element appears once."""
    return coalesce(filter_zeros(layout), profile)


@same_kind
def flatten(layout: LayoutLike) -> LayoutOrTensor:
    """The same modes without nesting."""
    if type(layout) is not Layout:
        return inside(flatten, layout)
    return unchecked(*zip(*layout.flat_modes, strict=True)) if type(layout.shape) is tuple else layout


@same_kind
def select(layout: LayoutLike, *modes: int) -> LayoutOrTensor:
    """The given top-level modes, in that order. `select(layout, 1, 0)` is the transpose."""
    if type(layout) is not Layout:
        return inside(select, layout, *modes)
    for mode in modes:
        if not -layout.rank <= integer(mode, "a mode") < layout.rank:
            raise LayoutError(f"{layout} has no mode {mode}")
    return make_layout(*(layout[mode] for mode in modes))


@same_kind
def group(layout: LayoutLike, begin: int, end: int) -> LayoutOrTensor:
    """The top-level modes from `begin` up to `end`, nested into one."""
    if type(layout) is not Layout:
        return inside(group, layout, begin, end)
    if not 0 <= integer(begin, "a mode") < integer(end, "a mode") <= layout.rank:
        raise LayoutError(f"{layout} has no modes from {begin} up to {end}")
    return make_layout(*layout[:begin], layout[begin:end], *layout[end:])
