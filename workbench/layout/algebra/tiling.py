"""Divides, which cut a layout into tiles, and products, which repeat a tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.layout import Layout, Mode, coord_text, from_modes, unchecked
from ..core.tuples import IntTuple, LayoutError, compact_strides, text, wrap
from .complements import gaps
from .compose import compose
from .operands import as_layout, as_tiler, by_mode, inside, plain
from .reshape import make_ordered_layout


def logical_divide(layout: Any, tiler: Any) -> Any:
    """`layout` as (position in a tile, which tile): its composition with the tiler and the tiler's complement.

    With a tuple of tilers, each mode is divided by its own. A ragged last tile reaches past the layout's end.

    >>> logical_divide("(128,64):(64,1)", (16, 16))
    ((16,8),(16,4)):((64,1024),(1,16))
    """
    if type(layout) is not Layout:
        return inside(logical_divide, layout, tiler)
    return _divide(layout, as_tiler(tiler))


def zipped_divide(layout: Any, tiler: Any) -> Any:
    """`logical_divide`, regrouped as ((tile modes), (rest modes))."""
    return _regrouped(layout, tiler, _divide, 0)


def tiled_divide(layout: Any, tiler: Any) -> Any:
    """`logical_divide`, regrouped as ((tile modes), rest modes...)."""
    return _regrouped(layout, tiler, _divide, 1)


def flat_divide(layout: Any, tiler: Any) -> Any:
    """`logical_divide`, regrouped as (tile modes..., rest modes...)."""
    return _regrouped(layout, tiler, _divide, 2)


def logical_product(block: Any, tiler: Any) -> Any:
    """(position in the block, which copy): one copy of `block` for each element of `tiler`, in the tiler's order.

    >>> logical_product("(2,5):(5,1)", 4)
    ((2,5),4):((5,1),10)
    """
    if type(block) is not Layout:
        return inside(logical_product, block, tiler)
    return _product(block, as_tiler(tiler))


def zipped_product(block: Any, tiler: Any) -> Any:
    """`logical_product`, regrouped as ((block modes), (copy modes))."""
    return _regrouped(block, tiler, _product, 0)


def tiled_product(block: Any, tiler: Any) -> Any:
    """`logical_product`, regrouped as ((block modes), copy modes...)."""
    return _regrouped(block, tiler, _product, 1)


def flat_product(block: Any, tiler: Any) -> Any:
    """`logical_product`, regrouped as (block modes..., copy modes...)."""
    return _regrouped(block, tiler, _product, 2)


def blocked_product(block: Any, tiler: Any) -> Any:
    """Copies of `block` side by side, arranged as `tiler`: each mode is (position in the block, which copy).

    >>> blocked_product("(2,5):(5,1)", "(3,4):(1,3)")
    ((2,3),(5,4)):((5,10),(1,30))
    """
    if type(block) is not Layout:
        return inside(blocked_product, block, tiler)
    own, copies = _ranked_product(block, tiler)
    return _interleave(own, copies)


def raked_product(block: Any, tiler: Any) -> Any:
    """Copies of `block` interleaved element by element: each mode is (which copy, position in the block)."""
    if type(block) is not Layout:
        return inside(raked_product, block, tiler)
    own, copies = _ranked_product(block, tiler)
    return _interleave(copies, own)


def tile_to_shape(block: Any, shape: Any, order: Any = None) -> Any:
    """`blocked_product` with as many copies as fill `shape`. They go along the modes in `order`, by default the first.

    >>> tile_to_shape("(8,64):(64,1)", (128, 64))
    ((8,16),(64,1)):((64,512),(1,0))
    """
    if type(block) is not Layout:
        return inside(tile_to_shape, block, shape, order)
    return blocked_product(block, copies_to_fill(block, shape, order))


def copies_to_fill(block: Layout, shape: Any, order: Any = None) -> Layout:
    """The arrangement of copies that `tile_to_shape` uses."""
    target, own = as_layout(shape).extents, block.extents
    if len(own) > len(target):
        raise LayoutError(f"the block {block} has more modes than the shape {text(target)}")
    own += (1,) * (len(target) - len(own))
    for mode, (wanted, extent) in enumerate(zip(target, own, strict=True)):
        if wanted % extent:
            raise LayoutError(f"in mode {mode}, the block's {extent} does not divide {wanted}, of shape {text(target)}")
    counts = tuple([wanted // extent for wanted, extent in zip(target, own, strict=True)])
    return unchecked(counts, compact_strides(counts)) if order is None else make_ordered_layout(counts, order)


def tile_starts(layout: Layout, tile: Layout) -> list[Mode]:
    """The modes of the tile's complement in `layout`: the index at which each tile starts."""
    filler, period, missed = gaps(tile)
    size = layout.size
    if missed is not None and missed < size:
        raise LayoutError(
            f"tiles of {tile} cannot cover {layout}: none can hold coordinate {coord_text(layout, missed)} "
            "without overlapping another"
        )
    if size > period:
        filler.append((-(-size // period), period))
    return filler


def copy_starts(block: Layout, tiler: Layout) -> list[Mode]:
    """The modes of the block's complement, with room for every copy that the tiler numbers."""
    filler, period, missed = gaps(block)
    count = tiler.cosize
    repeats = -(-block.size * count // period)
    if missed is not None:  # the block takes more room than its size, and CuTe's count would make copies overlap
        repeats = max(repeats, -(-count // from_modes(filler).size))
    if repeats > 1:
        filler.append((repeats, period))
    return filler or [(1, 0)]


def _divide(layout: Layout, tiler: Any) -> Layout:
    if type(tiler) is int:
        tiler = unchecked(tiler, 1 if tiler > 1 else 0)
    elif type(tiler) is not Layout:
        return layout if tiler is None else unchecked(*map(tuple, by_mode(_divide, layout, tiler)))
    rest = from_modes(tile_starts(layout, tiler))
    return unchecked(*compose(layout.flat_modes, (tiler.shape, rest.shape), (tiler.stride, rest.stride), layout))


def _product(block: Layout, tiler: Any) -> Layout:
    if type(tiler) is int:
        tiler = unchecked(tiler, 1 if tiler > 1 else 0)
    elif type(tiler) is not Layout:
        return block if tiler is None else unchecked(*map(tuple, by_mode(_product, block, tiler)))
    shape, stride = _copies(block, tiler)
    return unchecked((block.shape, shape), (block.stride, stride))


def _copies(block: Layout, tiler: Layout) -> tuple[IntTuple, IntTuple]:
    starts = copy_starts(block, tiler)
    try:
        return compose(starts, tiler.shape, tiler.stride)
    except LayoutError as error:
        raise LayoutError(f"copies of {block} start at its complement, and {error}") from None


def _ranked_product(block: Layout, tiler: Any) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The shapes and strides of the block and of its copies, padded with `1:0` to one rank."""
    if type(tiler) is not Layout:
        tiler = plain(tiler, "the arrangement of the copies")
    shape, stride = wrap(block.shape), wrap(block.stride)
    copies, steps = _copies(block, tiler)
    if type(tiler.shape) is not tuple:
        copies, steps = (copies,), (steps,)
    extra = len(shape) - len(copies)
    return (shape + (1,) * -extra, stride + (0,) * -extra), (copies + (1,) * extra, steps + (0,) * extra)


def _interleave(first: tuple[Any, Any], second: tuple[Any, Any]) -> Layout:
    return unchecked(tuple(zip(first[0], second[0], strict=True)), tuple(zip(first[1], second[1], strict=True)))


def _regrouped(layout: Any, tiler: Any, operation: Callable[[Layout, Any], Layout], unpacked: int) -> Any:
    """Gathers the tile modes and the rest modes of a divide or a product, then unpacks none, the second, or both."""
    if type(layout) is not Layout:
        return inside(_regrouped, layout, tiler, operation, unpacked)
    tiler = as_tiler(tiler)
    result = operation(layout, tiler)
    parts = []
    for tile, rest in (_unzip(result.shape, tiler), _unzip(result.stride, tiler)):
        parts.append((*(_unpack(tile) if unpacked == 2 else (tile,)), *(_unpack(rest) if unpacked else (rest,))))
    return unchecked(*parts)


def _unpack(modes: IntTuple) -> tuple[Any, ...]:
    """CuTe unpacks by slicing, which leaves a tuple of one mode as it is."""
    return modes if type(modes) is tuple and len(modes) > 1 else (modes,)


def _unzip(modes: IntTuple, tiler: Any) -> tuple[IntTuple, IntTuple]:
    if type(tiler) is not tuple:
        if tiler is None and len(wrap(modes)) != 2:
            raise LayoutError("`_` in the tiler of a zipped, tiled or flat operation needs a mode that is (tile, rest)")
        return modes[0], modes[1]
    tiles, rests = zip(*map(_unzip, modes, tiler), strict=True)
    return tiles, rests + modes[len(tiler) :]
