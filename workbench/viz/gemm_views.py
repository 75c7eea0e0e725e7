"""Pictures of a GEMM's tiles and result, and a live view that recompiles the kernel."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from workbench import kernels, layout, runtime
from workbench.kernels import GemmConfig
from workbench.profiling import Timings, races
from workbench.viz.bank_maps import SWIZZLE_CHOICES
from workbench.viz.bars import counts, timings
from workbench.viz.controls import LiveView, live
from workbench.viz.grid import Grid
from workbench.viz.layout_maps import layout_panel
from workbench.viz.notes import facts
from workbench.viz.panel import Field, Panel

TILES = ((32, 32, 64), (64, 64, 64), (128, 64, 64), (128, 128, 64), (128, 256, 64), (128, 128, 32))
FORMS = {"mma.sync": "mma", "wgmma": "wgmma"}
COUNTS = ("instructions", "global_read_bytes", "shared_wavefronts")
SHOWN = 64  # rows and columns of each matrix


def tiling(config: GemmConfig, m: int, n: int, k: int) -> Grid:
    """A, B and C with a cell for each tile. Pointing at a block's tile of C picks out all that the block reads."""
    rows, cols, steps = (-(-size // side) for size, side in zip((m, n, k), config.tile, strict=True))
    block = np.arange(rows * cols).reshape(rows, cols)
    step = np.arange(steps)
    cell = (min(56, 240 / max(rows, cols, steps)),) * 2

    def operand(title: str, blocks: np.ndarray, step: np.ndarray, **axes: Any) -> Panel:
        fields: dict[str, Any] = {"step of K": Field(step, "categories"), "block": blocks}
        return Panel(title, fields, label="step\n{step of K}", cell=cell, **axes)

    tile_m, tile_n, tile_k = config.tile
    makers = Field(block, colors=["#cfd6df"])
    return Grid(
        operand(f"A: {tile_m} x {tile_k} tiles", block[:, None, :], step[None, :], rows="M", cols="K"),
        operand(f"B: {tile_k} x {tile_n} tiles", block.T[None, :, :], step[:, None], rows="K", cols="N"),
        Panel(
            f"C: {tile_m} x {tile_n} tiles", {"block": makers}, label="block\n{block}", rows="M", cols="N", cell=cell
        ),
        related="block",
        caption="Point at a tile of C to see what its block reads, or at a tile of A or B to see who reads it.",
    )


def gemm_result(config: GemmConfig, c: np.ndarray, exact: np.ndarray) -> Grid:
    """The first rows of A's tile in shared memory, and the first corner of the result and of its error."""
    tile = config.shared_tile("A").layout
    shown = layout.composition(tile, (min(config.tile[0], SHOWN), config.tile[2]))
    address = 2 * shown.offsets()
    fields = {"byte address": address, "bank": Field(layout.bank(address), "lanes")}
    got, exact = c[:SHOWN, :SHOWN].astype(np.float64), exact[:SHOWN, :SHOWN]
    size: dict[str, Any] = {"label": "", "cell": (4, 4)}
    cell = np.arange(got.size).reshape(got.shape)
    axes: dict[str, Any] = {"rows": "m", "cols": "n"}
    return Grid(
        layout_panel(shown, "A's tile in shared memory", fields, color="bank", rows="m", cols="k", blocks=None, **size),
        Panel("The result", {"C": Field(got, "diverging"), "_cell": cell}, **axes, **size),
        Panel("Its error", {"C - float64": Field(got - exact, "diverging"), "_cell": cell}, **axes, **size),
        link="_cell",
        related="bank",
        columns=3,
        caption=f"Each shows at most the first {SHOWN} rows and columns.",
    )


def explore_gemm(a: Any, b: Any, tried: Sequence[tuple[int, int, int]] = ()) -> LiveView:
    """Compile and run `a @ b` with the tile, stages and swizzle that the reader picks, and chart the settings tried.

    On a GPU the chart has TFLOP/s beside cuBLAS, on a product large enough to fill the card. In the simulator it has
    counts. `tried` lists tiles that are in the chart from the start.
    """
    on_host = runtime.to_host(a, b)
    exact = on_host[0].astype(np.float64) @ on_host[1].astype(np.float64)
    history: dict[str, Any] = {}

    @cache
    def trial(config: GemmConfig) -> tuple[np.ndarray, runtime.Run, dict[str, object]]:
        # A card that cannot run this form leaves it to the simulator, and the figures say so.
        x, y = (a, b) if runtime.chip(a).can_run(config.arch) else on_host
        with runtime.watch() as runs:
            c = runtime.to_host(kernels.gemm(x, y, config=config))
        run, kernel = runs[-1], kernels.plan_gemm(x, y, config=config).kernel
        if run.simulated:
            history[str(config)] = {name: run.report.counts[name] for name in COUNTS}
        else:
            history[str(config)] = races.against_cublas({"ours": config}, 0.1)
        figures: dict[str, object] = {
            "threads a block": config.threads,
            "registers a thread": kernel.resources.registers if kernel else 0,
            "bytes of shared memory": config.shared_bytes,
            "largest error": np.abs(c - exact).max(),
            "largest element": np.abs(exact).max(),
        }
        return c, run, figures

    def draw(kernel: str = "mma", tile: tuple[int, int, int] = TILES[1], stages: int = 2, swizzle: int = 128) -> list:
        config = GemmConfig(kernel, tile, stages, swizzle)  # type: ignore[arg-type]
        c, run, figures = trial(config)
        alike = {name: result for name, result in history.items() if isinstance(result, Timings) != run.simulated}
        if run.simulated:
            chart = counts(alike, COUNTS, "The settings that you have tried", f"Counted in {run.where}.")
        else:
            chart = timings(alike, f"The settings that you have tried, at {races.SIZE} cubed")
        return [facts(figures, run.where), gemm_result(config, c, exact), chart]

    for tile in tried:
        trial(GemmConfig("mma", tile, 2))
    return live(draw, kernel=FORMS, tile=TILES, stages=range(1, 9), swizzle=SWIZZLE_CHOICES)
