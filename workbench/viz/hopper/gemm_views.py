"""Pictures of a GEMM's tiles, stages and swizzle, and a live view that recompiles the kernel."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from workbench import kernels, layout, runtime
from workbench.kernels import GemmConfig
from workbench.kernels.build import ceil_div
from workbench.kernels.common.tiles import Major
from workbench.kernels.teaching import hopper
from workbench.runtime import H100
from workbench.runtime.arrays.types import Array
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel, check_size
from workbench.viz.hopper.gemm_speeds import Tried
from workbench.viz.layouts.bank_maps import SWIZZLE_CHOICES
from workbench.viz.notes import Html, facts
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live

TILES = ((32, 32, 64), (64, 64, 64), (128, 64, 64), (128, 128, 64), (128, 256, 64), (128, 128, 32))
FORMS = {"mma.sync": "mma", "wgmma": "wgmma"}
SHOWN, CELL = 256, 32  # rows and columns of each matrix in a picture, and of one of its cells
SIDE, KIB = 168, 1024  # a panel's height in pixels; bytes


def tiling(config: GemmConfig, m: int, n: int, k: int) -> Grid:
    """A, B and C with a cell for each tile. Pointing at a block's tile of C picks out all that the block reads."""
    tile_m, tile_n, tile_k = config.tile
    if config.transposed:
        tile_m, tile_n = tile_n, tile_m
    rows, cols, steps = ceil_div(m, tile_m), ceil_div(n, tile_n), ceil_div(k, tile_k)
    check_size(rows, cols)
    (cluster_m, cluster_n), size = config.cluster, config.cluster_size
    schedule = config.schedule(m, n, k)
    ranks = np.tile(np.arange(size).reshape(cluster_m, cluster_n), (schedule.rows, schedule.columns))
    block = size * schedule.order().repeat(cluster_m, axis=0).repeat(cluster_n, axis=1) + ranks
    block = (block.T if config.transposed else block)[:rows, :cols]
    # Only where each block makes one whole tile is a tile's number that of a block.
    maker = "tile" if config.persistent or schedule.splits > 1 else "block"
    step = np.arange(steps)
    cell = (min(56, 240 / max(rows, cols, steps)),) * 2

    def operand(title: str, blocks: np.ndarray, step: np.ndarray, rows: str, cols: str) -> Panel:
        fields = {"step of K": Field(step, "categories"), maker: Field(blocks)}
        return Panel(title, fields, label="step\n{step of K}", cell=cell, rows=rows, cols=cols)

    makers = Field(block, colors=["#cfd6df"])
    return Grid(
        operand(f"A: {tile_m} x {tile_k} tiles", block[:, None, :], step[None, :], rows="M", cols="K"),
        operand(f"B: {tile_k} x {tile_n} tiles", block.T[None, :, :], step[:, None], rows="K", cols="N"),
        Panel(
            f"C: {tile_m} x {tile_n} tiles",
            {maker: makers},
            label=f"{maker}\n{{{maker}}}",
            rows="M",
            cols="N",
            cell=cell,
        ),
        related=maker,
        caption="Point at a tile of C to see what its block reads, or at a tile of A or B to see who reads it.",
    )


def decisions(config: GemmConfig, major: Major = "K") -> Grid:
    """A panel for each of the tile, the stages and the swizzle: what it changes. `major` is how A lies in memory."""
    blocks, room = hopper.budget(config).blocks_per_sm, H100.shared_per_sm // (config.shared_bytes + KIB)
    caption = f"Shared memory has room for {room} blocks, but the SM's registers or threads run out first."
    panels = _strips(config), _stages(config, blocks), _rows(config, major)
    return Grid(*panels, related=["bank", "block"], caption=caption * (room > blocks))


def _strips(config: GemmConfig) -> Panel:
    """A stands to the left of C and B above it, so that a block's strips of them point at its tile."""
    tile_m, tile_n, _ = config.tile
    count = SHOWN // CELL
    index = np.r_[np.arange(count), -1, np.arange(count)]  # within its matrix; a gap parts the matrices
    row, col = np.meshgrid(CELL * index, CELL * index, indexing="ij")
    lower, right = np.indices(row.shape) > count
    in_rows, in_cols = lower & (row < tile_m), right & (col < tile_n)
    others = np.where(lower & right, 4 + (row // tile_m + col // tile_n) % 2, 3)
    part = np.select([in_rows & in_cols, in_rows & ~right, in_cols & ~lower], [2, 0, 1], others)
    part = np.ma.array(part, mask=(row < 0) | (col < 0) | ~(lower | right))
    names = ("its rows of A", "its columns of B", "its tile of C", "not read by it", "even tiles", "odd tiles")
    colors = (Fill.YELLOW, Fill.PINK, Fill.ORANGE, "#e9e2d0", "#cfd6df", "#aeb7c4")
    return Panel(
        f"Tile: A is read {SHOWN // tile_n}x, and B {SHOWN // tile_m}x",
        {"one block": Field(part, names=names, colors=colors)},
        label="",
        rows="",
        cols=f"A (left), B, C: {SHOWN} x {SHOWN}",
        row_names=[""] * len(index),
        col_names=[""] * len(index),
        cell=(SIDE / len(index),) * 2,
    )


def _stages(config: GemmConfig, blocks: int) -> Panel:
    """An H100's shared memory, a KiB to a cell."""
    block, within = np.divmod(KIB * np.arange(H100.shared_per_sm // KIB), config.shared_bytes // KIB * KIB + KIB)
    stage = within // sum(config.stage_parts.values())
    use = np.select([block >= blocks, stage >= config.stages, stage == 0], [4, 3, 0], 1 + stage % 2)
    names = ("stage in use", "even stage, filling", "odd stage, filling", "reserved", "free")
    fields = {
        "shared memory": Field(
            use.reshape(12, -1), names=names, colors=(Fill.GREEN, Fill.BLUE, Fill.SKY, "#6b7280", "#eceef1")
        ),
        "block": Field(np.ma.masked_greater_equal(block, blocks).reshape(12, -1)),
        "stage": Field(np.ma.array(stage, mask=use > 2).reshape(12, -1)),
    }
    return Panel(
        f"Stages: an SM holds {blocks} block{'s' * (blocks > 1)}",
        fields,
        label="",
        rows="",
        cols="an H100 SM's shared memory, 1 KiB a cell",
        row_names=[""] * 12,
        col_names=[""] * (len(use) // 12),
        cell=(SIDE / 12,) * 2,
    )


def _rows(config: GemmConfig, major: Major) -> Panel:
    """The tensor cores are fed the same 16 bytes of eight rows at once."""
    offsets = config.shared_tile("A", major).layout.offsets()
    address = 2 * (offsets if major == "K" else offsets.T)[:8, :64:8]
    bank = layout.bank(address)
    passes = np.bincount(bank[:, 0]).max()
    return Panel(
        f"Swizzle: 8 rows take {passes} pass{'es' * int(passes > 1)}",
        {"bank": Field(bank, "lanes"), "byte address": address},
        label="{bank}",
        rows="row of A's tile",
        cols="first bank of each 16 bytes",
        col_names=[""] * address.shape[1],
        marked=np.arange(address.shape[1]) == 0,
        cell=(26, SIDE / 8),
    )


def explore_gemm(a: Array, b: Array, tried: Sequence[tuple[int, int, int]] = ()) -> LiveView:
    """Compile and run `a @ b` with the tile, stages and swizzle that the reader picks, and chart the settings tried.

    The chart has TFLOP/s beside cuBLAS, on a product large enough to fill the card. They are measured on a GPU, and
    otherwise predicted, beside any recording. `tried` lists tiles that are in the chart from the start.
    """
    on_host = runtime.to_host(a, b)
    exact = on_host[0].astype(np.float64) @ on_host[1].astype(np.float64)
    chart = Tried(rows=6, peer=True)

    @cache
    def trial(config: GemmConfig) -> tuple[Html, Grid]:
        # A card that cannot run this form leaves it to the simulator, and the figures say so.
        x, y = (a, b) if runtime.chip(a).can_run(config.arch) else on_host
        with runtime.watch() as runs:
            c = runtime.to_host(kernels.gemm(x, y, config=config))
        plan = kernels.plan_gemm(x, y, config=config)
        used = plan.kernel.resources if plan.kernel else None
        figures: dict[str, object] = {
            "threads a block": config.threads,
            "registers a thread" + ", estimated" * bool(used and used.estimated): used.registers if used else 0,
            "bytes of shared memory": config.shared_bytes,
            "largest error": np.abs(c - exact).max(),
            "largest element": np.abs(exact).max(),
        }
        return facts(figures, runs[-1].where), decisions(config, plan.task.majors[0])

    def draw(
        kernel: str = "mma", tile: tuple[int, int, int] = TILES[1], stages: int = 3, swizzle: int = 128
    ) -> Iterator[list[object]]:
        config = GemmConfig(kernel, tile, stages, swizzle)  # type: ignore[arg-type]
        figures, picture = trial(config)
        return chart.above(config, str(config), picture, figures)

    for config in (GemmConfig("mma", tile, 3) for tile in tried):
        chart.show(config, str(config))
    return live(draw, kernel=FORMS, tile=TILES, stages=range(1, 9), swizzle=SWIZZLE_CHOICES)
