"""A NumPy array seen through a layout, and the parts of it that a block or a thread takes."""

from __future__ import annotations

from types import EllipsisType
from typing import TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.layout import Layout, reach_below
from ..core.swizzle import AnyLayout, ComposedLayout, OverLayout, slice_of
from ..core.tuples import Coord, IntTupleLike, LayoutError, integer, text, wrap
from .operands import as_layout, as_tiler, plain
from .signatures import Bare, LayoutLike, LayoutOrTensor, TilerLike
from .tiling import zipped_divide

_T = TypeVar("_T")


class Tensor(OverLayout):
    """An array's memory, seen through a layout. Nothing is copied: writes through any view reach the array.

    With a layout, `array` is the buffer, taken in memory order. Without one, the layout is the array's own.
    As in CuTe, a tensor may reach past its buffer (a ragged tile does); reading or writing there is an error.

    >>> t = Tensor(np.arange(12), "(3,4):(1,3)")
    >>> int(t[2, 1]), t[:, 1].numpy().tolist()
    (5, [3, 4, 5])
    """

    __slots__ = ("buffer", "layout")

    def __init__(self, array: ArrayLike, layout: LayoutLike | None = None) -> None:
        array = np.asarray(array)
        if layout is None:
            array, layout = _own_layout(array)
        elif array.ndim != 1:
            if not (array.flags.c_contiguous or array.flags.f_contiguous):
                raise LayoutError(
                    "a buffer must be contiguous or have one axis; Tensor(array) keeps an array's strides"
                )
            array = array.ravel(order="K")
        self.buffer: np.ndarray = array
        if isinstance(layout := as_layout(layout), Tensor) or layout.gives_coordinates:
            raise LayoutError(f"a tensor needs a layout that gives offsets, not {layout}")
        self.layout = layout

    @property
    def cosize(self) -> int:
        return self.layout.cosize

    def with_layout(self, layout: LayoutLike) -> Tensor:
        """The same buffer through another layout."""
        return Tensor(self.buffer, layout)

    def in_bounds(self) -> np.ndarray:
        """Which coordinates lie inside the buffer."""
        offsets = self.layout.offsets()
        return (offsets >= 0) & (offsets < len(self.buffer))

    def numpy(self) -> np.ndarray:
        """A copy of the elements, with one axis for each top-level mode."""
        return self.buffer[self.offsets()]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor's elements are gathered, so they cannot be had without a copy")
        return np.asarray(self.numpy(), dtype)

    @overload
    def __getitem__(self, coord: IntTupleLike) -> np.generic: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, coord: Coord | EllipsisType) -> Tensor: ...
    def __getitem__(self, coord: Coord | EllipsisType) -> np.generic | Tensor:
        """An element; with `:` or `None` in the coordinate, a tensor over the free modes."""
        found = slice_of(self.layout, None if isinstance(coord, EllipsisType) else coord)
        return self.buffer[self._inside(found, coord)] if isinstance(found, int) else self.with_layout(found)

    def __setitem__(self, coord: Coord | EllipsisType, value: ArrayLike) -> None:
        found = slice_of(self.layout, None if isinstance(coord, EllipsisType) else coord)
        where = self._inside(found, coord) if isinstance(found, int) else self.with_layout(found).offsets()
        self.buffer[where] = value

    def offsets(self) -> np.ndarray:
        """The offset of every element. One outside the buffer is an error."""
        offsets = self.layout.offsets()
        if offsets.min() < 0 or offsets.max() >= len(self.buffer):
            coord = tuple(np.argwhere(~self.in_bounds())[0].tolist())
            self._inside(int(offsets[coord]), coord)
        return offsets

    def _inside(self, offset: int, coord: object) -> int:
        if not 0 <= offset < len(self.buffer):
            raise LayoutError(f"coordinate {text(coord)} has offset {offset}, outside a buffer of {len(self.buffer)}")
        return offset

    def __repr__(self) -> str:
        return f"{self.buffer.dtype}[{len(self.buffer)}] o {self.layout}"


def _own_layout(array: np.ndarray) -> tuple[np.ndarray, AnyLayout]:
    """The stretch of memory that a strided array spans, and the array's layout in it."""
    array = np.atleast_1d(array)
    if any(stride % array.itemsize for stride in array.strides):
        raise LayoutError(f"the strides {array.strides} are not whole elements of {array.itemsize} bytes")
    layout = Layout(array.shape, [stride // array.itemsize for stride in array.strides])
    lowest = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    buffer = np.lib.stride_tricks.as_strided(lowest, (layout.cosize,), (array.itemsize,))
    start = reach_below(layout)
    return buffer, ComposedLayout(layout, offset=start) if start else layout


@overload
def local_tile(tensor: Tensor, tiler: TilerLike, coord: Coord, proj: Coord = None) -> Tensor: ...
@overload
def local_tile(tensor: Bare, tiler: TilerLike, coord: Coord, proj: Coord = None) -> AnyLayout: ...
def local_tile(tensor: LayoutLike, tiler: TilerLike, coord: Coord, proj: Coord = None) -> LayoutOrTensor:
    """The tile at `coord`, as a block takes it. A `None` in `coord` keeps all the tiles along that mode.

    `proj` has a 1 for each mode of the tiler and of `coord` that applies, and `None` for the others. A layout comes
    back with the offset at which the tile starts.

    >>> local_tile("(8,8):(8,1)", (4, 4), (1, 0))
    32 o (4,4):(8,1)
    """
    tiles = zipped_divide(tensor, _project(as_tiler(tiler), proj))
    coord = _project(coord, proj)
    tile, rest = (len(wrap(shape)) for shape in wrap(tiles.shape))
    if isinstance(coord, tuple | list):
        coord = (*coord, *[None] * (rest - len(coord)))
    return _take(tiles, (_free(tile), coord))


@overload
def local_partition(tensor: Tensor, threads: LayoutLike, index: int, proj: Coord = None) -> Tensor: ...
@overload
def local_partition(tensor: Bare, threads: LayoutLike, index: int, proj: Coord = None) -> AnyLayout: ...
def local_partition(tensor: LayoutLike, threads: LayoutLike, index: int, proj: Coord = None) -> LayoutOrTensor:
    """What thread `index` takes when the layout `threads`, from a coordinate to a thread, is repeated over a tensor.

    >>> local_partition("(8,8):(8,1)", "(2,4):(4,1)", 5)
    9 o (4,2):(16,4)
    """
    threads = plain(threads, "the thread layout")
    found = threads[:].coords_of(integer(index, "a thread"))
    if not found:
        raise LayoutError(f"the thread layout {threads} has no thread {index}")
    tiles = zipped_divide(tensor, _project(threads.extents, proj))
    return _take(tiles, (_project(found[0], proj), _free(len(wrap(wrap(tiles.shape)[1])))))


def _free(rank: int) -> Coord:
    return (None,) * rank if rank > 1 else None


def _take(tensor: LayoutOrTensor, coord: Coord) -> LayoutOrTensor:
    return cast(LayoutOrTensor, tensor[coord] if isinstance(tensor, Tensor) else slice_of(tensor, coord))


def _project(modes: _T, proj: Coord) -> _T:
    if proj is None:
        return modes
    if not isinstance(modes, tuple | list) or not isinstance(proj, tuple | list) or len(modes) != len(proj):
        raise LayoutError(f"the projection {text(proj)} does not fit {text(modes)}")
    return cast(_T, tuple(mode for mode, keep in zip(modes, proj, strict=True) if keep is not None))
