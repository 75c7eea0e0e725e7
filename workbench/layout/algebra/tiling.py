"""Divides, which cut a layout into tiles, and products, which repeat a tile."""

from collections.abc import Callable

from ..core.layout import Layout, Mode, coord_text, from_modes, make_ordered_layout, unchecked
from ..core.tuples import IntTuple, IntTupleLike, LayoutError, compact_strides, text, wrap
from .compose import compose
from .inverses import gaps
from .operands import as_layout, as_tiler, by_mode, inside, plain
from .signatures import LayoutLike, LayoutOrTensor, PlainTiler, TilerLike, same_kind

_Modes = tuple[tuple[IntTuple, ...], tuple[IntTuple, ...]]  # the shapes and the strides of top-level modes


@same_kind
def logical_divide(layout: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`layout` as (position in a tile, which tile): its composition with the tiler and the tiler's complement.

    With a tuple of tilers, each mode is divided by its own. A ragged last tile reaches past the layout's end.

    >>> logical_divide("(128,64):(64,1)", (16, 16))
    ((16,8),(16,4)):((64,1024),(1,16))
    """
    if type(layout) is not Layout:
        return inside(logical_divide, layout, tiler)
    return _divide(layout, as_tiler(tiler))


@same_kind
def zipped_divide(layout: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_divide`, regrouped as ((tile modes), (rest modes))."""
    return _regrouped(layout, tiler, _divide, 0)


@same_kind
def tiled_divide(layout: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_divide`, regrouped as ((tile modes), rest modes...)."""
    return _regrouped(layout, tiler, _divide, 1)


@same_kind
def flat_divide(layout: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_divide`, regrouped as (tile modes..., rest modes...)."""
    return _regrouped(layout, tiler, _divide, 2)


@same_kind
def logical_product(block: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """(position in the block, which copy): one copy of `block` for each element of `tiler`, in the tiler's order.

    >>> logical_product("(2,5):(5,1)", 4)
    ((2,5),4):((5,1),10)
    """
    if type(block) is not Layout:
        return inside(logical_product, block, tiler)
    return _product(block, as_tiler(tiler))


@same_kind
def zipped_product(block: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_product`, regrouped as ((block modes), (copy modes))."""
    return _regrouped(block, tiler, _product, 0)


@same_kind
def tiled_product(block: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_product`, regrouped as ((block modes), copy modes...)."""
    return _regrouped(block, tiler, _product, 1)


@same_kind
def flat_product(block: LayoutLike, tiler: TilerLike) -> LayoutOrTensor:
    """`logical_product`, regrouped as (block modes..., copy modes...)."""
    return _regrouped(block, tiler, _product, 2)


@same_kind
def blocked_product(block: LayoutLike, tiler: LayoutLike) -> LayoutOrTensor:
    """Copies of `block` side by side, arranged as `tiler`: each mode is (position in the block, which copy).

    >>> blocked_product("(2,5):(5,1)", "(3,4):(1,3)")
    ((2,3),(5,4)):((5,10),(1,30))
    """
    if type(block) is not Layout:
        return inside(blocked_product, block, tiler)
    return _interleave(*_ranked_product(block, tiler))


@same_kind
def raked_product(block: LayoutLike, tiler: LayoutLike) -> LayoutOrTensor:
    """Copies of `block` interleaved element by element: each mode is (which copy, position in the block)."""
    if type(block) is not Layout:
        return inside(raked_product, block, tiler)
    return _interleave(*_ranked_product(block, tiler)[::-1])


@same_kind
def tile_to_shape(block: LayoutLike, shape: LayoutLike, order: IntTupleLike | None = None) -> LayoutOrTensor:
    """`blocked_product` with as many copies as fill `shape`. They go along the modes in `order`, by default the first.

    >>> tile_to_shape("(8,64):(64,1)", (128, 64))
    ((8,16),(64,1)):((64,512),(1,0))
    """
    if type(block) is not Layout:
        return inside(tile_to_shape, block, shape, order)
    return blocked_product(block, copies_to_fill(block, shape, order))


def copies_to_fill(block: Layout, shape: LayoutLike, order: IntTupleLike | None = None) -> Layout:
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


def _divide(layout: Layout, tiler: PlainTiler) -> Layout:
    if type(tiler) is int:
        tiler = unchecked(tiler, 1 if tiler > 1 else 0)
    elif type(tiler) is not Layout:
        return by_mode(_divide, layout, tiler) if isinstance(tiler, tuple) else layout
    rest = from_modes(tile_starts(layout, tiler))
    return unchecked(*compose(layout.flat_modes, (tiler.shape, rest.shape), (tiler.stride, rest.stride), layout))


def _product(block: Layout, tiler: PlainTiler) -> Layout:
    if type(tiler) is int:
        tiler = unchecked(tiler, 1 if tiler > 1 else 0)
    elif type(tiler) is not Layout:
        return by_mode(_product, block, tiler) if isinstance(tiler, tuple) else block
    shape, stride = _copies(block, tiler)
    return unchecked((block.shape, shape), (block.stride, stride))


def _copies(block: Layout, tiler: Layout) -> tuple[IntTuple, IntTuple]:
    starts = copy_starts(block, tiler)
    try:
        return compose(starts, tiler.shape, tiler.stride)
    except LayoutError as error:
        raise LayoutError(f"copies of {block} start at its complement, and {error}") from None


def _ranked_product(block: Layout, tiler: LayoutLike) -> tuple[_Modes, _Modes]:
    """The shapes and strides of the block and of its copies, padded with `1:0` to one rank."""
    if type(tiler) is not Layout:
        tiler = plain(tiler, "the arrangement of the copies")
    shape, stride = wrap(block.shape), wrap(block.stride)
    copies, steps = _copies(block, tiler)
    if type(tiler.shape) is not tuple or type(copies) is not tuple or type(steps) is not tuple:
        copies, steps = (copies,), (steps,)
    extra = len(shape) - len(copies)
    return (shape + (1,) * -extra, stride + (0,) * -extra), (copies + (1,) * extra, steps + (0,) * extra)


def _interleave(first: _Modes, second: _Modes) -> Layout:
    return unchecked(tuple(zip(first[0], second[0], strict=True)), tuple(zip(first[1], second[1], strict=True)))


def _regrouped(
    layout: LayoutLike, tiler: TilerLike, operation: Callable[[Layout, PlainTiler], Layout], unpacked: int
) -> LayoutOrTensor:
    """Gathers the tile modes and the rest modes of a divide or a product, then unpacks none, the second, or both."""
    if type(layout) is not Layout:
        return inside(_regrouped, layout, tiler, operation, unpacked)
    checked = as_tiler(tiler)
    result = operation(layout, checked)
    parts = []
    for tile, rest in (_unzip(result.shape, checked), _unzip(result.stride, checked)):
        parts.append((*(_unpack(tile) if unpacked == 2 else (tile,)), *(_unpack(rest) if unpacked else (rest,))))
    return unchecked(*parts)


def _unpack(modes: IntTuple) -> tuple[IntTuple, ...]:
    """CuTe unpacks by slicing, which leaves a tuple of one mode as it is."""
    return modes if type(modes) is tuple and len(modes) > 1 else (modes,)


def _unzip(modes: IntTuple, tiler: PlainTiler) -> tuple[IntTuple, IntTuple]:
    if not isinstance(modes, tuple) or not isinstance(tiler, tuple):
        if not isinstance(modes, tuple) or len(modes) != 2:
            raise LayoutError("`_` in the tiler of a zipped, tiled or flat operation needs a mode that is (tile, rest)")
        return modes[0], modes[1]
    tiles, rests = zip(*map(_unzip, modes, tiler), strict=True)
    return tiles, rests + modes[len(tiler) :]
