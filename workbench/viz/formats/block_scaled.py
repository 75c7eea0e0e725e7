"""SM120's block-scaled mma: containers, who supplies each scale, the scales in memory, and the GEMM's tiles."""

from collections.abc import Callable

import numpy as np

from workbench import formats
from workbench.kernels import Sm120Config
from workbench.kernels.ops.sm120.config import SHARED_BYTES, TILES, Sm120Design
from workbench.kernels.teaching import sm120_probes
from workbench.viz.formats.narrow_floats import bits_panel, parts_of
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, check_size, scattered
from workbench.viz.hopper import capacity
from workbench.viz.notes import facts
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live, slider

Arrangement = Callable[[np.ndarray], np.ndarray]


def containers() -> Grid:
    """One byte of an operand's register, for each type."""
    rows, padding = {}, ["padding"] * 2
    for name in ("e4m3", "e5m2", "e3m2", "e2m3", "e2m1"):
        parts = parts_of(formats.ELEMENTS[name])
        rows[f"k32, {name}"] = parts if len(parts) == 8 else (padding + parts + padding)[:8]
    rows["k64, two e2m1"] = 2 * parts_of(formats.ELEMENTS["e2m1"])
    letters = [["0" if part == "padding" else part[0] for part in row] for row in rows.values()]
    panel = bits_panel("", list(rows.values()), {"_letter": np.array(letters)}, row_names=list(rows), cell=(36, 28))
    return Grid(panel, caption="With k64, the low four bits are the element with the lower k.")


def scale_sources(kind: str = "mxf4", operand: str = "A", byte: int = 0, thread: int = 0) -> Grid:
    """Which lane and byte gives each scale of one mma, as the instruction itself tells."""
    lanes, bytes_, where = sm120_probes.find_scale_sources(kind, operand, byte, thread)
    (k, count, _), axis = sm120_probes.SCALED_KINDS[kind], "m" if operand == "A" else "n"
    blocks = [f"{start}-{start + k // count - 1}" for start in range(0, k, k // count)]
    row, block = np.mgrid[: len(lanes), :count]

    def fields(spread: Arrangement) -> Fields:
        return {
            "lane": Field(spread(lanes), "lanes"),
            "byte": spread(bytes_),
            axis: spread(row),
            "k": Field(spread(block), names=blocks),
            "_scale": spread(4 * lanes + bytes_),
        }

    def registers(in_quad: int) -> Panel:
        return Panel(
            f"Lane {in_quad} of each quad",
            fields(lambda values: scattered((32, 4), (lanes, bytes_), values)[in_quad::4]),
            label=f"{axis} {{{axis}}}",
            rows="lane",
            cols="byte",
            row_names=range(in_quad, 32, 4),
            cell=(38, 21),
        )

    scales = Panel(
        f"{operand}'s scales",
        fields(np.asarray),
        label="lane {lane}, byte {byte}",
        rows=axis,
        cols="k",
        col_names=blocks,
        cell=(130, 18),
    )
    caption = (
        f"{lanes.size} of the warp's 128 bytes are read, and each shows the {axis} that it scales. "
        f"Found by running the instruction on: {where}."
    )
    # The scales come last, so that the tip of one, which opens downward, hides no register.
    return Grid(*map(registers, range(4)), None, scales, link="_scale", related="lane", caption=caption)


def explore_scales() -> LiveView:
    """`scale_sources`, with the selectors to hand."""
    kinds, selectors = list(sm120_probes.SCALED_KINDS), [0, 1, 2, 3]
    return live(scale_sources, kind=kinds, operand=["A", "B"], byte=selectors, thread=selectors)


def scale_tiles(rows: int = 128, columns: int = 4) -> Grid:
    """A matrix of scales, and the tiles that hold it in memory, 16 bytes to a line."""
    if rows < 1 or columns < 1:
        raise ValueError(f"A matrix of scales has at least one row and one column, not {rows} and {columns}.")
    check_size(-(-rows // 128) * 128, -(-columns // 4) * 4)
    offsets, (row, column) = formats.tiled_offsets(rows, columns), np.indices((rows, columns))
    size = len(formats.tile_scales(row))

    def fields(arrange: Arrangement) -> Fields:
        bands = Field(arrange(row % 128 // 32), names=["0-31", "32-63", "64-95", "96-127"])
        return {"row mod 128": bands, "row": arrange(row), "column": arrange(column), "offset": arrange(offsets)}

    matrix = Panel(
        f"{rows} x {columns} scales",
        fields(np.asarray),
        label="",
        rows="row",
        cols="column",
        blocks=(32, 4),
        cell=(min(26, 150 / columns), 512 / rows),
    )
    memory = Panel(
        f"In memory: {size:,} bytes",
        fields(lambda values: np.ma.hstack([*scattered(size, offsets, values).reshape(-1, 32, 16)])),
        label="{row}",
        rows="line",
        cols="byte",
        col_names=[*range(16)] * (size // 512),
        blocks=(32, 4 if size == 512 else 16),
        cell=(min(32, 560 * 32 / size), 16),
    )
    caption = (
        "A tile is 32 lines of 16 bytes, and the next tile stands to its right. A byte shows its scale's row. "
        "Grey bytes are zeros that fill a tile up."
    )
    return Grid(memory, matrix, link="offset", related="row", caption=caption)


def explore_scale_tiles() -> LiveView:
    return live(scale_tiles, rows=slider([32, 100, 128, 130, 256]), columns=range(1, 13))


def sm120_tile(design: Sm120Design) -> list[object]:
    """A block's shared memory, its warps' parts of the tile, and what one step of K costs."""
    (tile_m, tile_n, tile_k), (warp_m, warp_n) = design.config.tile, design.part
    a, b, *_ = design.stage_parts.values()
    stage = [("A", a), ("B", b), ("scales", design.stage_bytes - a - b)]
    parts = [*stage * design.stages, *((name, size) for name, size in design.shared_parts.items() if name != "stages")]
    memory = capacity.shared_memory(parts, {**capacity.SHARED_COLORS, "scales": Fill.YELLOW}, SHARED_BYTES, 512)

    m, n = np.mgrid[0:tile_m:16, 0:tile_n:8]
    warp = 4 + m // warp_m * (tile_n // warp_n) + n // warp_n
    teams = [("Even tiles", warp), ("Odd tiles", warp + 4)] if design.config.pingpong else [("Every tile", warp)]
    tiles = [
        Panel(
            name,
            {"warp": Field(warps, "categories")},
            blocks=(warp_m // 16, warp_n // 8),
            cell=(18, 18),
            rows="m",
            cols="n",
            row_names=m[:, 0].tolist(),
            col_names=n[0].tolist(),
        )
        for name, warps in teams
    ]
    row_bytes = tile_k * design.container_bits // 8
    figures = {
        "kind": design.kind,
        "stages": design.stages,
        "accumulators a thread": design.accumulators,
        "mma for each ldmatrix": f"{(warp_m // 16) * (warp_n // 8) / ((warp_m + warp_n) // 16):.3g}",
        "bytes a row, in a stage": row_bytes,
        "the result leaves": "by TMA" if design.shared_parts["staging"] else "from registers",
    }
    caption = "A cell of a tile is the result of one mma, 16 x 8. Warps 0 to 3 are the producer's."
    return [facts(figures), Grid(memory, *tiles, related="warp", caption=caption)]


def explore_sm120() -> LiveView:
    """`sm120_tile`, for each pair of formats and each tile."""
    pairs = {name: (name, name) for name in ("e4m3", "mxfp8", "mxfp6", "mxfp4", "nvfp4")}
    pairs["mxfp8 by mxfp4"] = "mxfp8", "mxfp4"

    def show(
        formats: tuple[str, str] = pairs["mxfp8"], *, tile: tuple[int, int, int], ping_pong: bool, stages: int
    ) -> list[object]:
        return sm120_tile(Sm120Config(tile, ping_pong, stages or None).design(*formats))

    stages = {"default": 0, **{str(count): count for count in range(1, 6)}}
    return live(show, formats=pairs, tile=list(TILES), ping_pong=False, stages=stages)
