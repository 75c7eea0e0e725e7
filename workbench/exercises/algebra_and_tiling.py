"""The exercises of lesson 02."""

import numpy as np

from workbench import layout
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import probes


@exercise(
    "fill-the-gaps",
    hint="The tile holds 0, 1, 8 and 9. Start a copy at the lowest offset that is still empty, again and again, "
    "and then write that list of starts as a layout.",
    stub="8:4",
    solution="(4,2):(2,16)",
)
def _fill_the_gaps(answer: layout.Layout | str) -> str:
    starts, tile = layout.as_layout(answer), layout.Layout((2, 2), (1, 8))
    expect(starts.size == 8, f"32 offsets take 8 copies of the tile, and {starts} starts {starts.size}.")
    taken: dict[int, int] = {}
    for start in starts.offsets().ravel(order="F").tolist():
        for offset in (start + tile.offsets().ravel(order="F")).tolist():
            expect(0 <= offset < 32, f"The copy that starts at {start} reaches offset {offset}, outside 0 to 31.")
            expect(offset not in taken, f"The copies that start at {taken.get(offset)} and {start} both hold {offset}.")
            taken[offset] = start
    return f"The copies hold each offset once. `complement` gives {layout.complement(tile, 32)}."


@exercise(
    "even-rows",
    hint="A by-mode tiler has a layout for each mode, which lists the rows, or the columns, of the first tile. "
    "Four rows, two apart, are `4:2`.",
    stub="<4:1,4:1>",
    solution="<4:2,4:1>",
)
def _even_rows(answer: str) -> str:
    run = probes.partition("(8,8):(8,1)", answer, (1, 1))
    row, column = np.indices((8, 8))
    for place in map(tuple, np.argwhere((run.block == 0) != ((row % 2 == 0) & (column < 4))).tolist()):
        moved = "also moved" if run.block[place] == 0 else "did not move"
        expect(False, f"Block 0 {moved} the element in row {place[0]}, column {place[1]}.")
    return (
        f"Block 0 took the left half of the even rows, and the divide found the other three tiles. Ran on: {run.where}."
    )


@exercise(
    "coalesced-warps",
    hint="The matrix is column-major, so neighbours in memory lie down a column. Neighbouring threads must too: "
    "give the thread layout 32 rows, and stride 1 along them.",
    stub="(4,32):(32,1)",
    solution="(32,4):(1,32)",
)
def _coalesced_warps(answer: layout.Layout | str) -> str:
    threads, matrix = layout.as_layout(answer), layout.Layout((64, 64))
    expect(threads.size == 128, f"The block has 128 threads, and {threads} has {threads.size}.")
    run = probes.partition(matrix, (32, 32), threads)
    # (warp, lane, value) of block 0, in sectors of eight floats.
    sectors = run.work.offsets()[:, :, 0].reshape(4, 32, -1) // 8
    worst = max(len(set(lanes)) for warp in sectors for lanes in warp.T.tolist())
    expect(worst == 4, f"A warp's load touches {worst} sectors of 32 bytes, where its 128 bytes would fit in 4.")
    expect(run.copied, "The kernel did not copy the matrix.")
    return f"Each load of a warp touches 4 sectors, and the kernel copied the matrix. Ran on: {run.where}."
