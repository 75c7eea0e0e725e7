"""What a tile costs: an SM's registers and shared memory, the waves of a whole product, and the order of its tiles."""

import numpy as np

from workbench.kernels import GemmConfig
from workbench.kernels.build import ceil_div
from workbench.kernels.teaching import hopper
from workbench.kernels.teaching.hopper.budgets import SM_REGISTERS
from workbench.runtime import H100
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel, check_size
from workbench.viz.hopper import capacity
from workbench.viz.notes import Html, facts, note
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live, slider

MOST_WAVES = 24
REGISTER_COLORS = {
    "accumulators": Fill.GREEN,
    "the last tile's results": Fill.PURPLE,
    "addresses and the rest": Fill.YELLOW,
    "producer": Fill.BLUE,
}


def budget(
    config: GemmConfig | tuple[int, int, int], problem: tuple[int, int, int] = (4096,) * 3, **options: object
) -> Grid:
    """One block's share of an H100's SM, and the waves of an M x N x K `problem`. What does not fit is outlined.

    `config` is a `GemmConfig`, or a tile with its `options`: `viz.budget((128, 256, 64), stages=4)`.
    """
    return _picture(hopper.budget(config, problem, **options))


def _picture(found: hopper.Budget) -> Grid:
    config = found.config
    stage = list(config.stage_parts.items())
    shared = [*stage * config.stages, *((name, size) for name, size in found.shared.items() if name != "stages")]
    title = f"Registers: {sum(found.registers.values()):,} of {SM_REGISTERS:,}"
    fits = found.refusal or f"An SM holds {found.blocks_per_sm} block{'s' * (found.blocks_per_sm > 1)}."
    if config.cluster_size > 2 and not found.refusal:
        fits += (
            " The slots are an upper bound: a cluster must fit in one GPC, and the SMs that are left over stay idle."
        )
    registers = [("accumulators" if name == "sums" else name, count) for name, count in found.registers.items()]
    return Grid(
        capacity.bar(title, "registers", registers, REGISTER_COLORS, SM_REGISTERS, 256),
        None,
        capacity.shared_memory(shared, capacity.SHARED_COLORS, H100.shared_per_block),
        *([] if found.refusal else [None, _waves(found)]),
        title=str(config),
        caption=fits,
    )


def _waves(found: hopper.Budget) -> Panel:
    waves = np.array([*range(min(found.waves, MOST_WAVES) - 1), found.waves - 1])
    piece = waves[:, None] * found.slots + np.arange(found.slots)
    busy = piece < found.pieces
    fields = {
        "slot is": Field(busy, names=("idle", "busy"), colors=(Fill.GREY, Fill.GREEN)),
        "piece of work": Field(np.ma.array(piece, mask=~busy)),
    }
    skipped = f" (the first {MOST_WAVES - 1}, and the last)" * (found.waves > MOST_WAVES)
    return Panel(
        f"Waves: {found.pieces:,} pieces on {found.slots:,} slots take {found.waves:,}{skipped}",
        fields,
        label="",
        rows="",
        cols="",
        row_names=[f"{wave:3}" for wave in waves],
        cell=(capacity.WIDTH / found.slots, min(16, 200 / len(waves))),
    )


def explore_budget(problem: tuple[int, int, int] = (4096,) * 3) -> LiveView:
    """The budget of any wgmma tile, for a product whose sizes the reader types."""

    def draw(
        problem: str,
        tile_m: int = 128,
        tile_n: int = 256,
        tile_k: int = 64,
        stages: int = 4,
        store: str = "tma",
        pingpong: bool = False,
    ) -> list[Html | Grid]:
        options = {"stages": stages, "store": store, "pingpong": pingpong, "persistent": True}
        found = hopper.budget((tile_m, tile_n, tile_k), _sizes(problem), **options)
        figures = {
            "accumulators a thread": found.config.accumulators,
            "FLOP for each byte loaded": tile_m * tile_n / (tile_m + tile_n),
            "waves": found.pieces / found.slots,
            "share of the waves' room used": f"{found.useful:.0%}",
        }
        return [note(found.refusal, "bad") if found.refusal else facts(figures), _picture(found)]

    return live(
        draw,
        tile_m=[64, 128, 192, 256],
        tile_n=slider(range(16, 257, 16)),
        tile_k=[64, 128],
        stages=range(2, 9),
        store=["direct", "tma", "deferred"],
        pingpong=False,
        problem=" x ".join(map(str, problem)),
    )


def _sizes(text: str) -> tuple[int, int, int]:
    sizes = text.strip("()[] ").lower().translate(str.maketrans("x*,\N{MULTIPLICATION SIGN}", "    ")).split()
    if len(sizes) != 3 or not all(size.isdecimal() and len(size) <= 10 for size in sizes):
        raise ValueError(f"The problem is M x N x K, such as 4096 x 4096 x 4096, not {text!r:.60}.")
    m, n, k = map(int, sizes)
    return m, n, k


def tile_order(config: GemmConfig, m: int, n: int) -> Grid:
    """The tiles of an M x N result, coloured by the wave that makes them on an H100, with one block on each SM."""
    schedule, size = config.schedule(m, n, 1), config.cluster_size
    check_size(schedule.rows, schedule.columns)
    order = schedule.order()
    wave = order // (min(H100.sm_count, config.max_blocks or H100.sm_count) // size)
    height, width = (side * blocks for side, blocks in zip(config.tile, config.cluster, strict=False))
    if config.transposed:  # The kernel's rows are the result's columns.
        order, wave, height, width = order.T, wave.T, width, height
    rows, columns = (
        int(np.repeat((wave == 0).any(axis=axis), side)[:length].sum())
        for axis, side, length in ((1, height, m), (0, width, n))
    )
    scale = 300 / max(len(order) * height, order.shape[1] * width)
    notes = " A cell is a cluster's tile." * (size > 1) + " This is the first part of K." * (config.split_k > 1)
    return Grid(
        Panel(
            f"Bands of {config.band}",
            {"wave": Field(wave, "categories"), "order": order},
            label="{order}",
            rows="m",
            cols="n",
            cell=(scale * width, scale * height),
        ),
        related="wave",
        caption=f"The first wave reads {rows:,} rows of A and {columns:,} columns of B: "
        f"{ceil_div(2 * (rows + columns) * config.tile[2], 1024):,} KiB for each step of K.{notes}",
    )
