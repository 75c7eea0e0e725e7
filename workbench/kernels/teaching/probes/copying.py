"""Copies whose every address comes from a layout."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from workbench import layout
from workbench.kernels.build import bits_type, build, ceil_div
from workbench.kernels.teaching.launching import PORTABLE, launch
from workbench.layout import AnyLayout, ComposedLayout, Layout, LayoutError, Tensor, numbering
from workbench.layout.algebra.signatures import LayoutLike, TilerLike

THREADS = 256
MAX_ELEMENTS = 1 << 22


def layout_type(source: AnyLayout) -> str:
    """The layout as a type of `layout.cuh`."""
    if not isinstance(source, ComposedLayout):
        modes = [mode for mode in source.flat_modes if mode[0] > 1] or [(1, 0)]
        return f"Layout<{', '.join(f'{extent}, {stride}' for extent, stride in modes)}>"
    shifted = f"Shifted<{source.start + source.phase}, {layout_type(source.layout)}>"
    if (swizzle := source.swizzle) is None:
        return shifted
    return f"Shifted<{-source.phase}, Swizzled<{swizzle.bits}, {swizzle.base}, {swizzle.shift}, {shifted}>>"


def copy(source: Tensor, target: Tensor) -> str:
    """Sets `target[i] = source[i]` for every index, in a kernel compiled for the two layouts. Says where it ran."""
    if source.size != target.size:
        raise LayoutError(f"The source has {source.size:,} elements and the target {target.size:,}.")
    if source.buffer.dtype != target.buffer.dtype:
        raise TypeError(f"The source holds {source.buffer.dtype} and the target {target.buffer.dtype}.")
    _check_size(source.size)
    source.offsets()  # refuses a layout that leaves its buffer
    written = target.offsets()
    if (clash := np.flatnonzero(np.bincount(written.ravel()) > 1)).size:
        first, second, *_ = target.layout.coords_of(int(clash[0]))
        raise LayoutError(f"Coordinates {first} and {second} of the target share offset {clash[0]}: they would race.")

    types = {"Source": layout_type(source.layout), "Target": layout_type(target.layout)}
    constants: dict[str, int | str] = {"Element": bits_type(source.buffer.dtype), "SIZE": source.size, **types}
    kernel = build(Path(__file__).with_name("copy.cu"), "layout_copy", constants, PORTABLE, "layout_copy")
    # The kernel writes to a buffer of its own, so the two tensors may share theirs.
    bits = f"u{source.buffer.itemsize}"
    result = np.zeros(len(target.buffer), bits)
    where = launch(kernel, ceil_div(source.size, THREADS), THREADS, [source.buffer.copy().view(bits)], [result])
    target.buffer[written] = result.view(target.buffer.dtype)[written]
    return where


@dataclass(frozen=True)
class Gathered:
    """The offset that the kernel read for each coordinate, with one axis for each top-level mode."""

    offsets: np.ndarray
    where: str


def read_through(view: AnyLayout | str) -> Gathered:
    """Copies, through a layout, a buffer in which each element is its own offset."""
    view = layout.as_layout(view)
    _check_size(max(view.size, view.cosize))
    lowest = min(int(view.offsets().min()), 0)
    if lowest < 0:  # a negative stride walks back from the middle of its buffer
        composed = view if isinstance(view, ComposedLayout) else ComposedLayout(view)
        if composed.swizzle:
            raise LayoutError(f"{view} reaches offset {lowest}, in front of its buffer.")
        view = replace(composed, offset=composed.start - lowest)
    result = np.zeros(view.size, np.int32)
    where = copy(Tensor(np.arange(lowest, lowest + view.cosize, dtype=np.int32), view), Tensor(result))
    return Gathered(result.reshape(view.extents, order="F"), where)


@dataclass(frozen=True)
class Partition:
    """Who moved each element of a matrix, as arrays of the matrix's shape.

    `visits` counts the threads that moved an element, and `block` and `thread` name the highest of them. `outside`
    counts the accesses that hit no element. `work` is the layout (thread, value, block) that the kernel followed,
    and `predicted` the block and the thread that it gives each element.
    """

    work: Layout
    predicted: tuple[np.ndarray, np.ndarray]
    block: np.ndarray
    thread: np.ndarray
    visits: np.ndarray
    outside: int
    copied: bool
    where: str


def divide_work(matrix: Layout | str, tile: TilerLike, threads: LayoutLike) -> Layout:
    """A matrix as (thread, value, block): a block for each tile, and the layout `threads` repeated over a tile."""
    threads = numbering(threads, "The thread layout")
    one_tile, blocks = cast(Layout, layout.zipped_divide(matrix, tile))
    if one_tile.rank != threads.rank or any(np.remainder(one_tile.extents, threads.extents)):
        raise LayoutError(f"Threads in the shape {threads.extents} do not divide a tile of {one_tile.extents}.")
    positions, values = layout.zipped_divide(one_tile, threads.extents)
    return layout.make_layout(layout.composition(positions, layout.right_inverse(threads)), values, blocks)


def partition(matrix: AnyLayout | str, tile: TilerLike, threads: LayoutLike, guard: bool = True) -> Partition:
    """Copies a matrix tile by tile, as `divide_work` shares it out, and reports who moved each element.

    Without the `guard`, ragged tiles run over the edge. The buffers have room for that, so it is safe on a GPU too.
    """
    matrix = layout.as_layout(matrix)
    if not isinstance(matrix, Layout) or matrix.rank != 2 or matrix.gives_coordinates:
        raise LayoutError(f"The matrix must be a plain layout with two modes, not {matrix}.")
    work = divide_work(matrix, tile, threads)
    _check_size(max(work.size, work.cosize))
    offsets = matrix.offsets()
    if offsets.min() < 0 or work.offsets().min() < 0 or len(np.unique(offsets)) < matrix.size:
        raise LayoutError(f"Each element of the matrix needs an offset of its own, from 0 up, but {matrix} has not.")
    count, values, blocks = work.extents
    rows, columns = matrix.extents
    row, column = (divide_work(Layout((rows, columns), unit), tile, threads) for unit in ((1, 0), (0, 1)))
    constants = {"Data": layout_type(work), "Row": layout_type(row), "Column": layout_type(column)}
    sizes = {"ROWS": rows, "COLUMNS": columns, "THREADS": count, "VALUES": values, "GUARD": bool(guard)}
    kernel = build(
        Path(__file__).with_name("partition.cu"),
        "partitioned_copy",
        {**constants, **sizes},
        PORTABLE,
        "partitioned_copy",
    )

    source = np.arange(1, work.cosize + 1, dtype=np.int32)
    target, mover, visits = (np.zeros_like(source) for _ in range(3))
    where = launch(kernel, blocks, count, [source], [target, mover, visits])
    block, thread = np.divmod(mover[offsets], count)
    outside = int(visits.sum() - visits[offsets].sum())
    copied = np.array_equal(target[offsets], source[offsets])
    return Partition(
        work, _predict(row, column, (rows, columns)), block, thread, visits[offsets], outside, copied, where
    )


def _predict(row: Layout, column: Layout, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The block and the thread of each element, from the layouts that give its row and its column."""
    rows, columns = row.offsets(), column.offsets()
    inside = (rows < shape[0]) & (columns < shape[1])
    block, thread = np.full((2, *shape), -1)
    thread[rows[inside], columns[inside]], _, block[rows[inside], columns[inside]] = np.nonzero(inside)
    return block, thread


def _check_size(elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise LayoutError(f"A probe copies at most {MAX_ELEMENTS:,} elements, not {elements:,}.")
