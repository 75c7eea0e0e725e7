"""The GEMM's default configuration: its candidates, and what the cost model must know of each.

Rows and columns are the kernel's, so a transposed configuration has the caller's N as its rows.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.kernels.common import choices, cost
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.cost import LINE, SECTOR, Floats
from workbench.kernels.common.tiles import Major
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.mma_choice import without_wgmma
from workbench.runtime import H100, Chip

MOST_STAGES = 12
SHORT_K = 512
"""Up to here, storing a tile takes about as long as making it."""
HALF_AN_SM = (H100.shared_per_block - 1024) // 2
"""The most shared memory with which two blocks fit an SM. The driver takes 1 KiB for each."""


@dataclass(frozen=True)
class Task:
    """What the cost of a product depends on."""

    m: int
    n: int
    k: int
    majors: tuple[Major, Major] = ("K", "K")
    alignments: tuple[int, int] = (128, 128)
    """The largest power of two, up to a cache line, that divides each operand's pitch in bytes."""
    out_itemsize: int = 2
    out_contiguous: Literal["row", "column"] | None = "row"
    out_aligned: bool = True
    """Whether TMA can store the result."""
    out_alignment: int = 128
    has_bias: bool = False
    epilogue_instructions: int = 0
    batch: int = 1


class Table(NamedTuple):
    """Configurations, with a column for each thing that their work depends on."""

    tile_m: Floats
    tile_n: Floats
    tile_k: Floats
    stages: Floats
    consumers: Floats
    blocks_per_sm: Floats
    pingpong: Floats
    deferred: Floats
    cluster_m: Floats
    cluster_n: Floats
    transposed: Floats
    split_k: Floats
    in_cluster: Floats
    keep_b: Floats

    @staticmethod
    def of(configs: Sequence[GemmConfig]) -> "Table":
        def row(c: GemmConfig) -> tuple[int, ...]:
            two_fit = c.consumers == 1 and c.accumulators <= 64 and c.shared_bytes <= HALF_AN_SM
            block = *c.tile, c.stages, c.consumers, 1 + two_fit, c.pingpong, c.store == "deferred"
            return *block, *c.cluster, c.transposed, c.split_k, c.reduce == "cluster", c.keep_b

        return Table(*np.array([row(config) for config in configs], float).T)

    @staticmethod
    def joined(tables: Sequence["Table"]) -> "Table":
        return Table(*map(np.concatenate, zip(*tables, strict=True)))

    def where(self, kept: NDArray[np.bool_], **changes: cost.Count) -> "Table":
        """The configurations that are `kept`, with some columns changed."""
        return Table(*((changes.get(name, column) + 0 * column)[kept] for name, column in self._asdict().items()))

    def either(self, plain: float, transposed: float) -> Floats:
        return np.where(self.transposed > 0, transposed, plain)

    def sides(self, task: Task) -> tuple[Floats, Floats]:
        """The rows and the columns."""
        return self.either(task.m, task.n), self.either(task.n, task.m)

    def along(self, task: Task) -> NDArray[np.bool_]:
        """Whether the result's rows are contiguous."""
        return self.either(task.out_contiguous == "row", task.out_contiguous == "column") > 0

    def clusters(self, task: Task) -> tuple[Floats, Floats]:
        """How many cover the rows, and the columns."""
        rows, columns = self.sides(task)
        return np.ceil(rows / (self.tile_m * self.cluster_m)), np.ceil(columns / (self.tile_n * self.cluster_n))


def _row_bytes(task: Task, t: Table, operand: int) -> Floats:
    """What one step of one row of an operand's tile costs TMA and L2, which serve a line or a part of one at a time."""
    side, sides = (t.tile_m, t.tile_n)[operand], (operand, 1 - operand)
    mn_major = t.either(*(task.majors[i] == "MN" for i in sides))
    piece = np.where(mn_major, np.gcd(2 * side.astype(int), LINE), LINE)  # a row of a box
    straddling = np.maximum(piece - t.either(*(task.alignments[i] for i in sides)), 0) / LINE
    return 2 * t.tile_k / piece * (1 + straddling) * LINE


def _lost_stages(task: Task, sm_count: int) -> float:
    """A busy memory answers later. From half of its bandwidth on, that is as if the ring had a stage less."""
    r = cost.rates()
    reading, multiplying = (task.m + task.n) / r["memory"], task.m * task.n / (r["wgmma"] * r["busy_clock"] * sm_count)
    return min(2 * reading / multiplying, 1)


def estimate(task: Task, t: Table, sm_count: int = H100.sm_count) -> Floats:
    """The seconds that each configuration of the table would take."""
    (rows, columns), (down, across), along = t.sides(task), t.clusters(task), t.along(task)
    steps = np.ceil(np.ceil(task.k / t.tile_k) / t.split_k)
    splits = np.ceil(np.ceil(task.k / t.tile_k) / steps)

    # With `keep_b` every column gets as many clusters, and the rest idle. Each loads B only on its ring's first lap.
    size = t.cluster_m * t.cluster_n
    resident = cost.resident_clusters(size, sm_count)
    tiles_each = np.ceil(down / np.maximum(resident // across, 1))
    loads_b = np.where(t.keep_b, np.minimum(t.stages / (steps * tiles_each), 1), 1)

    # A block fetches its share of each operand. Its mean tile has fewer rows than a whole one, if the last overhangs.
    a_rows, b_rows = rows / (down * t.cluster_m), columns / (across * t.cluster_n)
    a_share, b_share = 1 / t.cluster_n, loads_b / t.cluster_m
    of_a, of_b = a_rows * a_share * _row_bytes(task, t, 0), b_rows * b_share * _row_bytes(task, t, 1)

    # L2 limits a result that cannot give each SM the largest tile. Power limits a larger one, and multicast saves it.
    is_small = task.batch * task.m * task.n < sm_count * 128 * 256
    # A wave's tiles cover a square if they can. Those of a row read the same A, and those of a column the same B.
    at_once = np.maximum(resident / splits, 1)
    high = np.minimum(down, np.maximum(np.sqrt(at_once), at_once / across))
    wide = np.minimum(across, at_once / high)
    unmerged = of_a * cost.unmerged_share(wide, t.cluster_n > 1) + of_b * cost.unmerged_share(high, t.cluster_m > 1)

    # The blocks of a split either leave float32 sums for a second kernel, or each finish some of the tile's warps.
    partial = (splits > 1) & (t.in_cluster == 0)
    own = np.where(t.in_cluster, np.ceil(4 * t.consumers / splits) / (4 * t.consumers), 1)
    flips = task.out_contiguous is not None and task.out_itemsize == 2 and task.out_aligned
    staged = np.where(along | partial, t.tile_n % 16 == 0, flips)
    # A store has runs of a line, or flipped of a sector. One that starts within a sector touches one more.
    straddling = 1 + (task.out_alignment < SECTOR) * np.where(along, SECTOR / LINE, 1)
    element_bytes = np.where(staged, np.where(partial, 4, task.out_itemsize * straddling), SECTOR / 4)
    instructions = np.where(partial, 1, task.epilogue_instructions + 1 + 4 * (not task.out_aligned))
    lone = (t.consumers == 1) | (t.pingpong > 0)  # One warp by itself issues an instruction every other cycle.

    work = cost.Work(
        pieces=np.where(t.keep_b, tiles_each * resident, down * across * splits) * size,
        batch=task.batch,
        steps=steps,
        memory_bytes=2 * (task.m + task.n) * task.k + task.out_itemsize * straddling * task.m * task.n,
        stages=t.stages - _lost_stages(task, sm_count),
        cluster=size * np.where(t.in_cluster, splits, 1),
        blocks_per_sm=t.blocks_per_sm,
        consumers=np.where(t.pingpong, 1, t.consumers),
        wgmmas=[cost.Wgmmas(t.tile_m / 64 * t.tile_k / 16, t.tile_n)],
        landed_bytes=2 * t.tile_k * (a_rows + b_rows * loads_b),
        fetched_bytes=of_a + of_b,
        unmerged=unmerged / (of_a + of_b) if is_small else cost.Work.unmerged,
        streamed_bytes=2 * t.tile_k * (a_rows * a_share * (across == 1) + b_rows * b_share * (down == 1)),
        finish_cycles=cost.instruction_cycles(fma=t.tile_m * t.tile_n / 32 * instructions) * (1 + lone),
        stored_bytes=own * a_rows * b_rows * element_bytes,
        exchanged_bytes=t.in_cluster * own * (splits - 1) * 4 * t.tile_m * t.tile_n,
        pingpong=t.pingpong,
        deferred=t.deferred * (staged & ~partial & (task.out_itemsize == 2)),
    )
    # The second kernel reads eight sums at a time. An element that it stores by itself costs L2 as much as a line.
    reduced_bytes = task.batch * task.m * task.n * (4 * splits + np.where(along, SECTOR / 4, LINE))
    return cost.seconds(work, sm_count) + partial * cost.pass_seconds(reduced_bytes, np.ceil(splits / 8))


@functools.cache
def _blocks() -> list[GemmConfig]:
    """Every tile, with each way to store it that can pay, and as many stages as fit an SM, or half of one."""
    configs = []
    for m, n in itertools.product((64, 128, 192, 256), range(8, 257, 8)):
        if m > 128 and n < 32:
            continue
        ways: list[dict[str, object]] = [{}]
        ways += [{"tile": (m, n, 128)}] * (m + n <= 192)
        ways += [{"pingpong": True}] * (m <= 128 and n >= 64)
        ways += [{"store": "deferred"}] * (m * n >= 128 * 128)
        for way in ways:
            with contextlib.suppress(ConfigError):
                block = GemmConfig("wgmma", (m, n, 64), 2, transposed=True, persistent=True, store="tma").but(**way)
                configs.append(block.but(stages=block.pipeline.deepest(MOST_STAGES).stages))
                half = (HALF_AN_SM - (block.shared_bytes - 2 * block.stage_bytes)) // (block.stage_bytes + 16)
                if m + n <= 192 and not block.pingpong and half >= 3:
                    configs.append(block.but(stages=half))
    return configs


@functools.cache
def _clustered() -> Table:
    """Each block either way round, in each kind of cluster: one that shares its loads, or one that splits K."""
    t, tables = Table.of(_blocks()), []
    room_for_sums = t.stages * t.tile_k * (t.tile_m + t.tile_n) >= 4 * t.tile_m * t.tile_n  # two tiles of float32
    for transposed, unit in (0, 16), (1, 8):
        for m, n in (1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4):
            tables.append(t.where(t.tile_n % max(8 * m, unit) == 0, transposed=transposed, cluster_m=m, cluster_n=n))
        for parts in 2, 3, 4, 6, 8:
            fits = (t.tile_n % unit == 0) & (t.pingpong + t.deferred == 0) & room_for_sums
            tables.append(t.where(fits, transposed=transposed, split_k=parts, in_cluster=1))
    return Table.joined(tables)


def _suits(task: Task, t: Table) -> NDArray[np.bool_]:
    """Whether each configuration is free of the faults that the estimate does not count."""
    (rows, columns), (down, across) = t.sides(task), t.clusters(task)
    # A smaller tile would need more of them. One whose rows are whole lines is compared only with the like.
    unit = np.where(t.tile_n % 64, np.maximum(8 * t.cluster_m, t.either(16, 8)), 64)
    snug = (down * t.cluster_m * (t.tile_m - 64) < rows) & (across * t.cluster_n * (t.tile_n - unit) < columns)
    none_idle = ((t.cluster_m - 1) * t.tile_m < rows) & ((t.cluster_n - 1) * t.tile_n < columns)
    # A bias takes a register for every fourth column.
    held = t.tile_m * t.tile_n / 128 / np.where(t.pingpong, 1, t.consumers) * (1 + t.deferred / 2)
    no_spill = held + task.has_bias * (1 - t.transposed) * t.tile_n / 4 <= np.where(t.consumers == 3, 128, 208)
    # Where the result is most of the work, it goes in whole lines. Two tiles never each write a part of one sector.
    mostly_stores = task.k <= SHORT_K and task.m * task.n > (task.m + task.n) * task.k and bool(task.out_contiguous)
    stores_well = np.where(t.along(task), t.tile_n * task.out_itemsize % SECTOR == 0, not mostly_stores)
    return snug & none_idle & no_spill & stores_well


def candidates(task: Task, sm_count: int = H100.sm_count) -> Table:
    """The configurations that are compared for a task."""
    t = _clustered()
    t = t.where(_suits(task, t))
    (down, across), steps = t.clusters(task), np.ceil(task.k / t.tile_k)
    resident = cost.resident_clusters(t.cluster_m * t.cluster_n * t.split_k, sm_count, t.blocks_per_sm)
    fill, persistent = resident // (task.batch * down * across), t.in_cluster == 0
    # K is split only so far as to fill one wave, and to leave each part two steps.
    parts = np.minimum(fill, steps // 2)
    plain = t.where(persistent | (t.split_k <= parts))
    split = t.where(persistent & (parts > 1), split_k=parts)
    # B is kept where whole tiles fill a ring of three stages or more, and each cluster makes several of one column.
    stages, in_a_column = t.stages // steps * steps, resident // across
    keeps = persistent & (stages >= 3) & (in_a_column > 0) & (down > 2 * in_a_column) & (t.blocks_per_sm == 1)
    return Table.joined([plain, split, t.where(keeps & (task.batch == 1), keep_b=1, stages=stages)])


def config_at(t: Table, index: int, task: Task, sm_count: int = H100.sm_count) -> GemmConfig:
    c = {name: int(column[index]) for name, column in t._asdict().items()}
    config = GemmConfig().but(
        tile=(c["tile_m"], c["tile_n"], c["tile_k"]),
        cluster=(c["cluster_m"], c["cluster_n"]),
        store="deferred" if c["deferred"] else "tma",
        persistent=not c["in_cluster"],
        reduce="cluster" if c["in_cluster"] else "kernel",
        **{name: c[name] for name in ("stages", "split_k", "transposed", "pingpong", "keep_b")},
    )
    if config.keep_b:
        return config
    if task.k <= SHORT_K and config.stages > 4 and config.pipeline.staging_buffers < min(config.pipeline.staging[1], 2):
        config = config.but(stages=config.stages - 1)  # A second buffer for the result is worth more than that stage.
    return config.but(band=_band(config, task, sm_count))


def _band(config: GemmConfig, task: Task, sm_count: int) -> int:
    """A band's rows of A stay in L2 while all of B passes."""
    height, width = config.tile[0] * config.cluster[0], config.tile[1] * config.cluster[1]
    schedule = config.schedule(task.m, task.n, task.k)
    if schedule.columns == 1:
        return 1
    if 2 * task.n * task.k <= H100.l2_bytes // 8:  # Nothing is read twice, so the tiles follow the result's rows.
        return schedule.rows if config.transposed else 1
    if 2 * schedule.rows * height * task.k <= H100.l2_bytes // 4:  # All of A stays, and B passes once.
        return schedule.rows
    # The tiles of one wave cover a square, whose operands are the fewest.
    return choices.even_band(schedule.rows, math.sqrt(sm_count / config.cluster_size * width / height))


def ranked(task: Task, count: int, sm_count: int = H100.sm_count) -> list[GemmConfig]:
    """The `count` configurations with the least estimates, the best first."""
    table = candidates(task, sm_count)
    return choices.least(estimate(task, table, sm_count), count, lambda i: config_at(table, i, task, sm_count))


def choose(task: Task, chip: Chip) -> GemmConfig:
    """The default configuration of a product on this chip."""
    if task.m and task.n and task.k and task.batch and chip.can_run("sm_90a"):
        return choices.choose(f"gemm {task}", chip, lambda count: ranked(task, count, chip.sm_count))
    return without_wgmma(task.m, task.n, task.k, task.batch, chip)
