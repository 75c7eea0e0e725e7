"""Pictures of a GEMM's tiles and result, and a live view that recompiles the kernel."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from workbench import kernels, layout, runtime
from workbench.kernels import GemmConfig
from workbench.kernels.build import ceil_div
from workbench.kernels.common.tiles import Major
from workbench.profiling import Timings
from workbench.profiling.teaching import gemm_configs
from workbench.runtime.arrays.types import Array
from workbench.viz.charts.bars import counts, timings
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel, check_size
from workbench.viz.layouts.bank_maps import SWIZZLE_CHOICES
from workbench.viz.layouts.layout_maps import layout_panel
from workbench.viz.notes import facts
from workbench.viz.widgets.controls import LiveView, live

TILES = ((32, 32, 64), (64, 64, 64), (128, 64, 64), (128, 128, 64), (128, 256, 64), (128, 128, 32))
FORMS = {"mma.sync": "mma", "wgmma": "wgmma"}
COUNTS = ("instructions", "global_read_bytes", "shared_wavefronts")
SHOWN = 64  # rows and columns of each matrix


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


def gemm_result(config: GemmConfig, c: np.ndarray, exact: np.ndarray, major: Major = "K") -> Grid:
    """The first rows of A's tile in shared memory, and the first corner of the result and of its error."""
    tile = config.shared_tile("A", major).layout
    shown = layout.composition(tile, (min(config.tile[0], SHOWN), min(config.tile[2], SHOWN)))
    address = 2 * shown.offsets()
    fields = {"byte address": address, "bank": Field(layout.bank(address), "lanes")}
    got, exact = c[:SHOWN, :SHOWN].astype(np.float64), exact[:SHOWN, :SHOWN]
    cell = np.arange(got.size).reshape(got.shape)
    panel = partial(Panel, rows="m", cols="n", label="", cell=(4, 4))
    return Grid(
        layout_panel(
            shown,
            "A's tile in shared memory",
            fields,
            color="bank",
            rows="m",
            cols="k",
            blocks=None,
            label="",
            cell=(4, 4),
        ),
        panel("The result", {"C": Field(got, "diverging"), "_cell": cell}),
        panel("Its error", {"C - float64": Field(got - exact, "diverging"), "_cell": cell}),
        link="_cell",
        related="bank",
        columns=3,
        caption=f"Each shows at most the first {SHOWN} rows and columns.",
    )


def explore_gemm(a: Array, b: Array, tried: Sequence[tuple[int, int, int]] = ()) -> LiveView:
    """Compile and run `a @ b` with the tile, stages and swizzle that the reader picks, and chart the settings tried.

    On a GPU the chart has TFLOP/s beside cuBLAS, on a product large enough to fill the card. In the simulator it has
    counts. `tried` lists tiles that are in the chart from the start.
    """
    on_host = runtime.to_host(a, b)
    exact = on_host[0].astype(np.float64) @ on_host[1].astype(np.float64)
    counted: dict[str, dict[str, int]] = {}
    timed: dict[str, Timings] = {}

    @cache
    def trial(config: GemmConfig) -> tuple[np.ndarray, runtime.Run, dict[str, object], Major]:
        # A card that cannot run this form leaves it to the simulator, and the figures say so.
        x, y = (a, b) if runtime.chip(a).can_run(config.arch) else on_host
        with runtime.watch() as runs:
            c = runtime.to_host(kernels.gemm(x, y, config=config))
        run, plan = runs[-1], kernels.plan_gemm(x, y, config=config)
        if run.simulated:
            counted[str(config)] = {name: run.report.counts[name] for name in COUNTS}
        else:
            timed[str(config)] = gemm_configs.against_cublas({"ours": config}, 0.1)
        figures: dict[str, object] = {
            "threads a block": config.threads,
            "registers a thread": plan.kernel.resources.registers if plan.kernel else 0,
            "bytes of shared memory": config.shared_bytes,
            "largest error": np.abs(c - exact).max(),
            "largest element": np.abs(exact).max(),
        }
        return c, run, figures, plan.task.majors[0]

    def draw(
        kernel: str = "mma", tile: tuple[int, int, int] = TILES[1], stages: int = 2, swizzle: int = 128
    ) -> list[object]:
        config = GemmConfig(kernel, tile, stages, swizzle)  # type: ignore[arg-type]
        c, run, figures, major = trial(config)
        if run.simulated:
            chart = counts(counted, COUNTS, "The settings that you have tried", f"Counted in {run.where}.")
        else:
            chart = timings(timed, f"The settings that you have tried, at {gemm_configs.SIZE} cubed")
        return [facts(figures, run.where), gemm_result(config, c, exact, major), chart]

    for tile in tried:
        trial(GemmConfig("mma", tile, 2))
    return live(draw, kernel=FORMS, tile=TILES, stages=range(1, 9), swizzle=SWIZZLE_CHOICES)
