"""The exercises of lesson 01. Each answer is a layout, through which the copy kernel reads a buffer."""

import numpy as np

from workbench import layout
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import probes
from workbench.layout import Tensor


def _reads(answer: layout.Layout | str, wanted: np.ndarray) -> str:
    """Gathers a buffer that holds its own offsets through the answer, and compares the result with `wanted`."""
    view, length = layout.as_layout(answer), int(wanted.max()) + 1
    expect(view.extents == wanted.shape, f"The modes of {view} have sizes {view.extents}, not {wanted.shape}.")
    source, result = Tensor(np.arange(length), view), np.zeros_like(wanted)
    expect(source.in_bounds().all(), f"{view} reaches outside the buffer, whose offsets are 0 to {length - 1}.")
    where = probes.copy(source, Tensor(result))
    for place in map(tuple, np.argwhere(result != wanted).tolist()):
        expect(False, f"For element {place} the kernel read offset {result[place]}, but it lies at {wanted[place]}.")
    return f"The kernel found all {wanted.size} elements. Ran on: {where}."


@exercise(
    "pitched-rows",
    hint="The shape counts elements and the stride counts memory. Padding changes only one of the four numbers.",
    stub="(4,6):(6,1)",
    solution="(4,6):(8,1)",
)
def _pitched_rows(answer: layout.Layout | str) -> str:
    return _reads(answer, np.arange(32).reshape(4, 8)[:, :6])


@exercise(
    "sliding-windows",
    hint="How far does the next window start from this one, and how far is the next sample? Strides may overlap.",
    stub="(5,4):(4,1)",
    solution="(5,4):(2,1)",
)
def _sliding_windows(answer: layout.Layout | str) -> str:
    return _reads(answer, np.lib.stride_tricks.sliding_window_view(np.arange(12), 4)[::2])


@exercise(
    "stored-by-tiles",
    hint="Split each mode into (place in a tile, which tile): the shape is ((2,2),(4,3)). A tile has 8 elements, "
    "and a row of tiles has 24.",
    stub="(4,12):(12,1)",
    solution="((2,2),(4,3)):((4,24),(1,8))",
)
def _stored_by_tiles(answer: layout.Layout | str) -> str:
    return _reads(answer, np.arange(48).reshape(2, 3, 2, 4).swapaxes(1, 2).reshape(4, 12))
