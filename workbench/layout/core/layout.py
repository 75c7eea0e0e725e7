"""`Layout`: a function from coordinates to offsets, written shape:stride."""

from __future__ import annotations

from collections.abc import Iterator
from typing import overload

import numpy as np

from .tuples import (
    MAX_DEPTH,
    MAX_ELEMENTS,
    MAX_INTEGER,
    Basis,
    Coord,
    IntTuple,
    IntTupleLike,
    LayoutError,
    add,
    clean,
    compact_strides,
    idx2crd,
    integer,
    leaves,
    nest,
    product,
    text,
    wrap,
)

MAX_MODES = 1024
MAX_MATCHES = 1 << 18

#: One flat mode: (extent, stride).
Mode = tuple[int, int]
_Part = tuple[IntTuple, IntTuple]  # the shape and the stride of a mode that may be nested


class Displayed:
    """Hands the object to `viz`, which is imported only when a notebook asks for a picture."""

    __slots__ = ()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, object]:
        from workbench import viz

        return viz.mimebundle(self)


class Layout(Displayed):
    """A map from coordinates to offsets: their dot product with `stride`, which is nested as `shape` is.

    Without a stride the layout is column-major. Treat a layout as a value: no operation changes one.

    >>> tile = Layout((4, 8), (8, 1))
    >>> tile(2, 3), tile(14)        # an index counts coordinates, the leftmost fastest
    (19, 19)
    >>> print(tile(None, 3))        # None keeps a mode, as `_` does in CuTe
    (4):(8)
    """

    __slots__ = ("_flat", "shape", "stride")
    shape: IntTuple
    stride: IntTuple
    _flat: list[Mode] | None

    def __init__(self, shape: IntTupleLike, stride: IntTupleLike | None = None) -> None:
        flat: list[Mode] = []
        if not _pair_up(shape, stride, flat) or len(flat) > MAX_MODES:
            shape, stride, flat = _tidied(shape, stride)
        self.shape, self.stride, self._flat = shape, stride, flat  # type: ignore[assignment]

    @property
    def flat_modes(self) -> list[Mode]:
        """(extent, stride) of each innermost mode, left to right."""
        flat = self._flat
        if flat is None:
            flat = []
            if not _pair_up(self.shape, self.stride, flat, room=2 * MAX_DEPTH):  # the algebra deepens its operands
                raise LayoutError(
                    f"the algebra has nested this layout more than {2 * MAX_DEPTH} deep: flatten it sooner"
                )
            self._flat = flat
        return flat

    @property
    def size(self) -> int:
        """The number of coordinates."""
        count = 1
        for extent, _ in self.flat_modes:
            count *= extent
        return count

    @property
    def cosize(self) -> int:
        """The length of the span from the lowest offset to the highest: the buffer that the layout needs."""
        span = 1
        for extent, step in self.flat_modes:
            if type(step) is not int:
                raise no_offsets(self)
            span += (extent - 1) * abs(step)
        return span

    @property
    def rank(self) -> int:
        return len(wrap(self.shape))

    @property
    def depth(self) -> int:
        return 1 + max(mode.depth for mode in self) if type(self.shape) is tuple else 0

    @property
    def extents(self) -> tuple[int, ...]:
        """The size of each top-level mode: the shape of `offsets()`."""
        return tuple(map(product, wrap(self.shape)))

    @property
    def gives_coordinates(self) -> bool:
        """Whether the strides are like `1@0`, so that the layout's values are coordinates and not offsets."""
        for _, step in self.flat_modes:  # noqa: SIM110 (a generator would double the time of a call)
            if type(step) is Basis:
                return True
        return False

    @overload
    def __call__(self, *coord: IntTupleLike) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *coord: Coord) -> Layout: ...
    def __call__(self, *coord: Coord) -> IntTuple | Layout:
        """The offset at an index or a coordinate; with `None` in the coordinate, the layout of the free modes."""
        kept, offset = self.slice_and_offset(coord[0] if len(coord) == 1 else coord)
        return offset if kept is None else kept

    def slice_and_offset(self, coord: Coord) -> tuple[Layout | None, IntTuple]:
        """The layout of the modes where `coord` has `None` (if any), and the offset of the others."""
        kept: list[_Part] = []
        offset: IntTuple = 0
        if not self.gives_coordinates:
            offset = _locate(coord, self.shape, self.stride, kept)
        else:
            _locate(coord, self.shape, self.stride, kept, measure=False)
            for path in dict.fromkeys(getattr(step, "path", ()) for _, step in self.flat_modes if step):
                entry: IntTuple = _locate(coord, self.shape, self._component(path).stride, [])
                for position in reversed(path):
                    entry = (*[0] * position, entry)
                offset = add(offset, entry)
        if not kept:
            return None, offset
        return (self if is_free(coord) else unchecked(*zip(*kept, strict=True))), offset

    def offsets(self) -> np.ndarray:
        """Every offset, as an int64 array with one axis for each top-level mode."""
        if self.size > MAX_ELEMENTS:
            raise LayoutError(f"{self} has {self.size:,} elements; at most {MAX_ELEMENTS:,} are listed. Take a tile")
        if self.cosize > MAX_INTEGER:
            raise LayoutError(f"the offsets of {self} do not fit in 64 bits")
        result = np.zeros((), np.int64)
        for mode in self:
            line = np.zeros(1, np.int64)
            for extent, step in mode.flat_modes:
                if extent > 1:
                    line = np.add.outer(np.arange(extent, dtype=np.int64) * step, line).ravel()
            result = np.add.outer(result, line)
        return result

    def coordinates(self, like: IntTuple | None = None) -> np.ndarray:
        """For strides like `1@0`: as `offsets()`, with one more axis for the entries of the (flattened) coordinate.

        `like` is a coordinate whose nesting the result follows, where that has entries which no stride steps.
        """
        paths = _paths(self(0) if like is None else like)
        return np.stack([self._component(path).offsets() for path in paths], axis=-1)

    def _component(self, path: tuple[int, ...]) -> Layout:
        """The layout of one entry of the coordinates. The empty path stands for plain offsets."""
        steps = (getattr(s, "scale", s) if getattr(s, "path", ()) == path else 0 for _, s in self.flat_modes)
        return unchecked(self.shape, nest(steps, self.shape))

    def coords_of(self, offset: int) -> list[IntTuple]:
        """Every coordinate that has this offset, with one integer for each top-level mode."""
        if self.gives_coordinates:
            raise no_offsets(self)
        # Choose a digit for each mode, the largest stride first, among those that the smaller modes can make up for.
        weights = leaves(compact_strides(self.shape))
        modes = sorted(zip(self.flat_modes, weights, strict=True), key=lambda mode: -abs(mode[0][1]))
        reach = self.cosize - 1
        partial = [(integer(offset, "an offset") + reach_below(self), 0)]  # (the offset still to make, the index)
        for (extent, step), weight in modes:
            length = abs(step)
            reach -= (extent - 1) * length
            choices = [
                range(max(-((reach - rest) // length), 0), min(rest // length + 1, extent)) if step else range(extent)
                for rest, _ in partial
            ]
            if sum(choice.stop - choice.start for choice in choices) > MAX_MATCHES:
                raise LayoutError(f"more than {MAX_MATCHES:,} coordinates of {self} may have offset {offset}")
            partial = [
                (rest - digit * length, index + weight * (digit if step >= 0 else extent - 1 - digit))
                for (rest, index), choice in zip(partial, choices, strict=True)
                for digit in choice
            ]
        coarse = self.extents if type(self.shape) is tuple else self.shape
        return sorted(idx2crd(index, coarse) for rest, index in partial if rest == 0)

    def __getitem__(self, index: int | slice) -> Layout:
        """A top-level mode, or a run of them."""
        return unchecked(wrap(self.shape)[index], wrap(self.stride)[index])

    def __iter__(self) -> Iterator[Layout]:
        return map(unchecked, wrap(self.shape), wrap(self.stride))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        return bool(self.shape == other.shape and self.stride == other.stride)

    def __hash__(self) -> int:
        return hash((self.shape, self.stride))

    def __repr__(self) -> str:
        return f"{text(self.shape)}:{text(self.stride)}"


def row_major(shape: IntTupleLike) -> Layout:
    """A layout without gaps, with the rightmost mode contiguous: CuTe's `LayoutRight`, and C's order."""
    shape = Layout(shape).shape
    return unchecked(shape, compact_strides(shape, right=True))


def column_major(shape: IntTupleLike) -> Layout:
    """A layout without gaps, with the leftmost mode contiguous: CuTe's `LayoutLeft`, and its default."""
    return Layout(shape)


def make_ordered_layout(shape: IntTupleLike, order: IntTupleLike) -> Layout:
    """A layout without gaps, with the modes laid out from the lowest `order` to the highest.

    >>> make_ordered_layout((2, 3, 4), (1, 0, 2))
    (2,3,4):(3,1,6)
    """
    shape, order = Layout(shape).shape, clean(order, "the order")
    parts = _parts(shape, order)
    keys = [integer(key, "each entry of the order") for key in leaves(order)]
    strides: list[list[int]] = [[]] * len(parts)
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


def crd2idx(coord: IntTupleLike, shape: IntTupleLike, stride: IntTupleLike | None = None) -> int:
    """The index of a coordinate in `shape`; with `stride`, its offset.

    >>> crd2idx(((1, 0), 1), ((2, 2), 3))
    5
    """
    return Layout(shape, stride)(coord)


def unchecked(shape: IntTuple, stride: IntTuple) -> Layout:
    """A layout from parts that are known to be well formed, as the algebra's own are."""
    result = object.__new__(Layout)
    result.shape, result.stride, result._flat = shape, stride, None
    return result


def from_modes(modes: list[Mode]) -> Layout:
    """A flat layout: `1:0` for no modes, and no parentheses around one."""
    if len(modes) > 1:
        return unchecked(*zip(*modes, strict=True))
    return unchecked(*modes[0]) if modes else unchecked(1, 0)


def reach_below(layout: Layout) -> int:
    """How far below 0 the layout's negative strides take its offsets."""
    return sum((extent - 1) * -step for extent, step in layout.flat_modes if step < 0)


def no_offsets(layout: object) -> LayoutError:
    return LayoutError(f"{layout} gives coordinates, not offsets; see its coordinates()")


def coord_text(layout: Layout, index: int) -> str:
    """An index as messages name it: a coordinate with one integer for each top-level mode."""
    return text(idx2crd(index, layout.extents)) if layout.rank > 1 else str(index)


def is_free(coord: Coord) -> bool:
    """Whether a coordinate says "keep this mode": `None`, or the `:` of an index expression."""
    return coord is None or (type(coord) is slice and coord == slice(None))


def _pair_up(shape: object, stride: object, flat: list[Mode], room: int = MAX_DEPTH) -> bool:
    """Appends the flat modes. False unless both are plain integers, nested alike and at most `room` deep."""
    if type(shape) is int:
        flat.append((shape, stride))  # type: ignore[arg-type]
        return shape > 0 and (type(stride) is int or type(stride) is Basis)
    if type(shape) is not tuple or type(stride) is not tuple or len(shape) != len(stride) or not (shape and room):
        return False
    for position, extent in enumerate(shape):
        step = stride[position]
        if type(extent) is int and type(step) is int and extent > 0:
            flat.append((extent, step))
        elif not _pair_up(extent, step, flat, room - 1):
            return False
    return True


def _tidied(shape: object, stride: object) -> tuple[IntTuple, IntTuple, list[Mode]]:
    """Shape, stride and flat modes from lists, NumPy integers or a shape alone; or an error that says what is wrong."""
    shape = clean(shape, "the shape")
    extents = leaves(shape)
    if len(extents) > MAX_MODES:
        raise LayoutError(f"a layout may have at most {MAX_MODES} modes")
    for extent in extents:
        if type(extent) is not int or extent < 1:
            raise LayoutError(f"each extent of a shape must be an integer of at least 1, not {extent}")
    stride = compact_strides(shape) if stride is None else clean(stride, "the stride")
    flat: list[Mode] = []
    if not _pair_up(shape, stride, flat):
        if "()" in text(shape):
            raise LayoutError("a shape may not hold an empty tuple")
        raise LayoutError(f"shape {text(shape)} and stride {text(stride)} are not nested alike")
    return shape, stride, flat


def _locate(coord: Coord, shape: IntTuple, stride: IntTuple, kept: list[_Part], measure: bool = True) -> int:
    """The offset of a coordinate's fixed entries (if asked to `measure` it). The free modes go into `kept`."""
    if type(coord) is not int:
        if isinstance(coord, (tuple, list)):
            shapes, strides = wrap(shape), wrap(stride)
            if len(coord) != len(shapes):
                raise LayoutError(f"coordinate {text(tuple(coord))} does not fit shape {text(shape)}")
            offset = 0
            for position, part in enumerate(coord):
                offset += _locate(part, shapes[position], strides[position], kept, measure)
            return offset
        if is_free(coord):
            kept.append((shape, stride))
            return 0
        coord = integer(coord, "a coordinate")
    if not measure:
        return 0
    rest, offset = _spend(coord, shape, stride)
    if rest:
        raise LayoutError(f"coordinate {coord} is outside shape {text(shape)}, which has 0 to {product(shape) - 1}")
    return offset


def _spend(index: int, shape: IntTuple, stride: IntTuple) -> tuple[int, int]:
    """Spreads an index over a mode, leftmost first. Gives what is left of it, and the offset."""
    if isinstance(shape, int):
        return index // shape, index % shape * stride  # type: ignore[return-value]
    offset = 0
    for position, extent in enumerate(shape):
        step: int = stride[position]  # type: ignore[index, assignment]
        if type(extent) is int:
            offset += index % extent * step
            index //= extent
        else:
            index, part = _spend(index, extent, step)
            offset += part
    return index, offset


def _paths(coord: IntTuple, prefix: tuple[int, ...] = ()) -> list[tuple[int, ...]]:
    if type(coord) is not tuple:
        return [prefix]
    return [path for position, entry in enumerate(coord) for path in _paths(entry, (*prefix, position))]
