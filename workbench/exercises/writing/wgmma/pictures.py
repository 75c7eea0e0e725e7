"""What goes where in the Hopper GEMMs."""

import numpy as np

from workbench.exercises.writing.drawing import PLAIN, held_by, kinds, strip, swizzled_chunks
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel


def one_wgmma() -> Grid:
    row, chunk = swizzled_chunks(16)
    fields: Fields = {"slice": kinds(chunk // 2), "first k": 8 * chunk, "last k": 8 * chunk + 7}
    tile = Panel(
        "A tile in shared memory",
        fields,
        label="{first k}-{last k}",
        rows="a row's bytes start at",
        row_names=(128 * row[:, 0]).tolist(),
        cols="bytes into the row",
        col_names=range(0, 128, 16),
        blocks=(8, 8),
        cell=(48, 19),
    )
    return Grid(
        tile,
        related="slice",
        caption="The first 16 of 64 rows. A cell is 16 bytes, and shows its values of k. One wgmma reads one colour. "
        "Its descriptor starts where that colour is in row 0, and gives the distance between the groups of 8 rows.",
    )


def turns() -> Grid:
    turn = np.arange(10)[None]
    lap = turn // 4

    def row(title: str, label: str, **fields: np.ndarray) -> tuple[Panel, None]:
        return strip(title, {"stage": kinds(turn % 4), **fields, "_turn": turn}, label, "turn", 66)

    return Grid(
        *row("The producer waits, then loads", "empty {stage}\nparity {parity}", parity=1 - lap % 2),
        *row("A consumer waits, then multiplies", "full {stage}\nparity {parity}", parity=lap % 2),
        *row("Once those wgmmas are done, each consumer warp arrives", "empty {stage}"),
        link="_turn",
        caption="Ten turns on four stages. The arrivals of one turn let the producer pass four turns later.",
    )


def persistent() -> Grid:
    row, column = np.indices((10, 5))
    first = row // 8 * 8
    index = first * 5 + column * np.minimum(8, 10 - first) + row - first
    fields: Fields = {"block": kinds(index % 6), "tile": index}
    return Grid(
        Panel("The tiles of C", fields, label="{tile}", rows="tile.x", cols="tile.y", blocks=(8, 5), cell=(52, 24)),
        related="block",
        caption="Fifty tiles in the order of tile_at, on a chip with six SMs. A block takes every sixth number.",
    )


def multicast() -> Grid:
    def stage(rank: int) -> Panel:
        rows = ["A, from its own top", "B, from left", "B, from left + 128"]
        fields: Fields = {"fetched by block": kinds([[rank], [0], [1]]), "rows": Field(np.array(rows)[:, None])}
        offsets = [0, 16384, 32768]
        title = f"A stage of block {rank}"
        return Panel(
            title, fields, label="{rows}", rows="bytes", row_names=offsets, cols="", col_names=[""], cell=(190, 56)
        )

    return Grid(
        stage(0),
        stage(1),
        related="fetched by block",
        caption="Each cell is 128 rows of 128 bytes. A block asks for two of them, and receives three.",
    )


def tma_epilogue() -> Grid:
    piece = np.arange(16)[None]
    fields: Fields = {"buffer": kinds(piece // 4 % 2), "first": 8 * piece, "last": 8 * piece + 7}
    title, columns = "A lane's accumulators, for the warp's 256 columns", range(0, 256, 16)
    accumulators = strip(title, fields, "{first}-\n{last}", "from column", 44, columns)
    row, chunk = swizzled_chunks(16)
    fields = {"stmatrix": kinds(chunk // 2), "lane": row + chunk % 2 * 16, "first column": 8 * chunk}
    buffer = Panel(
        "A buffer: the lane that gives each address",
        fields,
        label="{lane}",
        cols="bytes into the row",
        col_names=range(0, 128, 16),
        cell=(36, 17),
    )
    held = held_by(16, 16)
    fields = {**PLAIN, "accumulator": held["value"], "held by lane": held["lane"]}
    one = Panel("One stmatrix: the accumulator", fields, label="{accumulator}", blocks=(8, 8), cell=(17, 17))
    return Grid(
        *accumulators,
        one,
        buffer,
        related="held by lane",
        caption="A box is 64 columns, and takes four stmatrix instructions. A cell of the buffer is 16 bytes.",
    )


def fast_gemm() -> Grid:
    def parts(names: list[str], owners: list[int]) -> dict[str, Field]:
        return {"role": Field(owners, names=("the producer", "the consumers")), "part": Field(names)}

    memory = parts([*(f"stage {stage}" for stage in range(4)), "C's buffers"], [0, 0, 0, 0, 1])
    warps = parts(["rows 0-63", "rows 64-127", "the loads"], [1, 1, 0])
    return Grid(
        *strip("Shared memory", memory, "{part}", "KiB", 110, [48, 48, 48, 48, 32]),
        *strip("Each warp's work", warps, "{part}", "warps", 110, ["0-3", "4-7", "8"]),
        caption="One design that is fast enough, with a tile of 128 x 256. An H100 gives a block at most 227 KiB. "
        "A consumer thread has 128 accumulators.",
    )


def split_k() -> Grid:
    return Grid(
        *strip("a and b", {"block": kinds(np.arange(10) % 4)}, "block {block}", "step of K", 62),
        *strip("partials", {"block": kinds(np.arange(4))}, "64 x 64", "block", 90),
        *strip("c", {"block": kinds([[[0, 1, 2, 3]]])}, "their sum", "", 90, [""]),
        related="block",
        caption="Four blocks share ten steps. Whichever block finishes last adds the four partial tiles.",
    )
