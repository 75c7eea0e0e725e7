"""The cost model: it estimates the time of every candidate configuration on an H100, and takes the least.

The estimate is made of things that one can count: steps of K, waves of tiles, lines from L2, bytes from memory.
`Rates` holds what each costs. `benchmarks/fit_cost.py` measures a sweep and fits them again.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.kernels.common import choices
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.estimates import even_band, resident_clusters, slowest
from workbench.kernels.common.tiles import Major
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.mma_choice import without_wgmma
from workbench.runtime import H100, Chip

MOST_STAGES = 12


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


class Rates(NamedTuple):
    """What each thing costs, in nanoseconds. They are fitted together, so none is a measurement by itself."""

    launch: float = 1310
    wide_cluster: float = 15.1
    cluster: float = 8.43
    first_line: float = 1.48
    # One step of K, in one SM. A line is 128 bytes.
    multiply_add: float = 0.000286
    shared_byte: float = 0.00208
    step: float = 151
    wgmma: float = 0.554
    latency: float = 989
    landed_line: float = 0.786
    crowding_line: float = 0.0684
    multicast_line: float = 0.57
    fetched_line: float = 0.885
    zero_line: float = 0.736
    crowded_row: float = 0.613
    narrow_line: float = 1.52
    line_aligned_16: float = 1.85
    line_aligned_32: float = 1.25
    line_aligned_64: float = 0.926
    # What all SMs share.
    l2_line: float = 9.32e-05
    l2_line_of_a: float = 0.0189
    memory_byte: float = 0.000309
    reread_byte: float = 0.000123
    short_read_byte: float = 1.32e-06
    # Totals over the whole launch. They stand for the power limit, under which more work means a lower clock.
    energy_multiply_add: float = 1.61e-07
    energy_padding: float = 5.4e-06
    energy_shared_byte: float = 2.55e-05
    energy_line: float = 0.00668
    # One tile's epilogue.
    tile: float = 29.5
    kept_tile: float = 3.99
    turn: float = 9.4
    staged_byte: float = 0.024
    straddling_byte: float = 0.00342
    deferred_straddling_byte: float = 0.0153
    staged_element: float = 0.000637
    chunk: float = 61.1
    copied_element: float = 0.0585
    scattered_element: float = 0.23
    instruction: float = 0.00466
    bias_column: float = 0.953
    hindering_line: float = 0.049
    spilled_register: float = 84.5
    # What plain stores cost the whole chip, where no loop can hide it.
    all_copied_element: float = 0.000155
    all_scattered_element: float = 0.00115
    # Split-K's second kernel.
    reduction: float = 1660
    split: float = 181
    reduced_scattered_element: float = 0.0112
    partial_byte: float = 0.000385


RATES = Rates()


class Table(NamedTuple):
    """Configurations, with a column for each thing that the estimate reads."""

    tile_m: np.ndarray
    tile_n: np.ndarray
    tile_k: np.ndarray
    stages: np.ndarray
    cluster_m: np.ndarray
    cluster_n: np.ndarray
    accumulators: np.ndarray
    pingpong: np.ndarray
    transposed: np.ndarray
    staged: np.ndarray
    deferred: np.ndarray
    split_k: np.ndarray
    keep_b: np.ndarray

    @staticmethod
    def of(configs: Sequence[GemmConfig]) -> "Table":
        def row(c: GemmConfig) -> tuple[int, ...]:
            flags = c.pingpong, c.transposed, c.store != "direct", c.store == "deferred"
            return *c.tile, c.stages, *c.cluster, c.accumulators, *flags, c.split_k, c.keep_b

        return Table(*np.array([row(config) for config in configs], float).T)

    def either(self, plain: float, transposed: float) -> np.ndarray:
        return np.where(self.transposed > 0, transposed, plain)


class _Work:
    """How each configuration cuts a task up. Rows and columns are the kernel's."""

    def __init__(self, task: Task, t: Table, sm_count: int) -> None:
        self.rows, self.columns = t.either(task.m, task.n), t.either(task.n, task.m)
        self.down = np.ceil(self.rows / (t.tile_m * t.cluster_m))
        self.across = np.ceil(self.columns / (t.tile_n * t.cluster_n))
        self.steps = np.ceil(np.ceil(task.k / t.tile_k) / t.split_k)
        self.splits = np.ceil(np.ceil(task.k / t.tile_k) / self.steps)
        size = t.cluster_m * t.cluster_n
        self.resident = resident_clusters(size, sm_count)
        columns_each = np.maximum(self.resident // self.across, 1)
        self.resident = np.where(t.keep_b > 0, columns_each * self.across, self.resident)
        pieces = task.batch * self.down * self.across * self.splits
        self.waves = np.ceil(pieces / self.resident)
        self.tiles = pieces * size
        self.blocks = self.tiles / self.waves
        self.loads_b = np.where(t.keep_b > 0, np.minimum(t.stages / (self.steps * self.waves), 1), 1)
        """The share of the steps that load B."""


def _fetch(task: Task, t: Table, work: _Work, r: Rates) -> tuple[np.ndarray, np.ndarray]:
    """The lines that a block fetches in one step, and the time that its TMA unit takes over them."""
    straddle = {16: r.line_aligned_16, 32: r.line_aligned_32, 64: r.line_aligned_64, 128: 0.0}
    all_lines, time = np.zeros_like(t.tile_m), np.zeros_like(t.tile_m)
    for operand, side, sharers, length, tiles, cluster in (
        (0, t.tile_m, t.cluster_n, work.rows, work.down, t.cluster_m),
        (1, t.tile_n, t.cluster_m, work.columns, work.across, t.cluster_n),
    ):
        lines = side / sharers * t.tile_k / 64 * (work.loads_b if operand else 1)
        # A row that lies across two lines costs more. So does an MN-major tile whose panels are narrower than one.
        extra = t.either(straddle[task.alignments[operand]], straddle[task.alignments[1 - operand]])
        mn_major = t.either(task.majors[operand] == "MN", task.majors[1 - operand] == "MN")
        extra = extra + mn_major * (64 / np.gcd(side.astype(int), 64) - 1) * r.narrow_line
        # Rows past the edge are filled with zeros, slowly. The busiest block meets them in some of its tiles.
        overhang = np.minimum(tiles * cluster * side - length, side / sharers) * t.tile_k / 64
        time += lines * (r.fetched_line + extra) + overhang * r.zero_line / np.minimum(tiles, work.waves)
        # The k of a short MN-major operand lie in the same few lines, for which all blocks queue.
        time += mn_major * t.tile_k * work.blocks / (tiles * sharers) / length * r.crowded_row
        all_lines += lines * length / (tiles * cluster * side)
    return all_lines, time


def _store(task: Task, t: Table, work: _Work, r: Rates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times to write one tile and to compute its epilogue, and what all stores cost the chip besides."""
    whole = work.splits == 1
    elements = np.minimum(t.tile_m, work.rows) * np.minimum(t.tile_n, work.columns)
    along = t.either(task.out_contiguous == "row", task.out_contiguous == "column")
    itemsize = np.where(whole, task.out_itemsize, 4)
    # Rows that start inside a sector leave halves of sectors, which cost more the longer they wait for the rest.
    straddling = whole * (task.out_alignment < 32) * (r.straddling_byte + t.deferred * r.deferred_straddling_byte)
    by_tma = itemsize * (r.staged_byte + straddling) + (itemsize != 2) * r.staged_element
    copied = r.copied_element * np.ceil(t.tile_n / 32) * 32 / t.tile_n  # a warp copies 32 columns at a time
    staged = np.where(~whole | task.out_aligned, by_tma, copied)
    each = np.where((along | ~whole) & (t.staged > 0), staged, r.scattered_element)
    chunks = t.accumulators * 2 / t.tile_n * np.ceil(t.tile_n * itemsize / 128)
    scattered = np.where(whole, r.all_scattered_element, r.reduced_scattered_element)
    everywhere = np.where(along, whole * (not task.out_aligned) * r.all_copied_element, scattered)
    # The bias takes a register for every fourth column, and what does not fit goes to local memory.
    spilled = np.maximum(t.accumulators + t.tile_n / 4 - np.where(t.tile_m == 192, 128, 204), 0) * task.has_bias
    finish = t.tile_m * t.tile_n * task.epilogue_instructions * r.instruction + spilled * r.spilled_register
    finish += task.has_bias * t.tile_n * r.bias_column
    return elements * each + chunks * r.chunk, whole * finish, task.m * task.n * everywhere


def estimate(task: Task, t: Table, sm_count: int = H100.sm_count, r: Rates = RATES) -> np.ndarray:
    """The nanoseconds that each persistent wgmma configuration of the table would take."""
    work = _Work(task, t, sm_count)

    # One step of K: the tensor cores, their reads of shared memory, and the loads that feed them, all at once.
    multiply_adds = t.tile_m * t.tile_n * t.tile_k
    shared_bytes = t.tile_m / 64 * (64 + t.tile_n) * t.tile_k * 2
    b_rows = t.tile_n * work.loads_b
    multicast = t.tile_m * (t.cluster_n > 1) + b_rows * (t.cluster_m > 1)
    lines, fetch = _fetch(task, t, work, r)
    landed = (t.tile_m + b_rows) * t.tile_k / 64
    step = landed * r.crowding_line + slowest(
        multiply_adds * r.multiply_add,
        shared_bytes * r.shared_byte,
        r.step + t.accumulators * 2 / t.tile_n * t.tile_k / 16 * r.wgmma,
        fetch,
        landed * r.landed_line + multicast * r.multicast_line * t.tile_k / 64,
        work.blocks * (lines * r.l2_line + t.tile_m / t.cluster_n * t.tile_k / 64 * r.l2_line_of_a),
        r.latency / (t.stages - 1),
    )

    # A block's tiles. Ping-pong hides each epilogue but the last behind a loop; a deferred store hides the writing.
    loop, (write, finish, stores) = work.steps * step, _store(task, t, work, r)
    defers = (t.deferred > 0) & (work.splits == 1) & (task.out_itemsize == 2 and task.out_aligned)
    period = np.where(defers, slowest(loop, write), loop + write) + finish + r.tile
    hindered = write + 2 * finish + r.tile + work.steps * landed * r.hindering_line  # it shares memory with the loads
    period = np.where(t.pingpong > 0, slowest(loop + r.turn, hindered), period)
    in_sm = (work.waves - 1) * (period + t.keep_b * r.kept_tile) + loop + write + finish * (1 + t.pingpong)

    # The whole chip: the memory's bandwidth, and the power limit.
    read = 2 * (task.m + task.n) * task.k * (r.memory_byte + (t.tile_k == 64) * r.short_read_byte)
    read += 2 * task.k * (work.rows * (work.across > 1) + work.columns * (work.down > 1)) * r.reread_byte
    memory = read + task.out_itemsize * task.m * task.n * r.memory_byte
    steps, useful = work.tiles * work.steps, float(task.m * task.n * task.k)
    energy = useful * r.energy_multiply_add + (steps * multiply_adds - useful) * r.energy_padding
    energy += steps * (shared_bytes * r.energy_shared_byte + lines * r.energy_line)

    reduction = (work.splits > 1) * (r.reduction + work.splits * (r.split + 4 * task.m * task.n * r.partial_byte))
    size = t.cluster_m * t.cluster_n
    start = r.launch + (size > 1) * r.cluster + (size > 2) * r.wide_cluster + lines * r.first_line
    return start + slowest(in_sm, memory, energy) + stores + reduction


def deepest(tile: tuple[int, int, int], **options: Any) -> GemmConfig:
    """The persistent configuration with this tile and as many stages as fit."""
    config = GemmConfig(tile=tile, stages=2, persistent=True, **options)
    return config.but(stages=config.pipeline.deepest(MOST_STAGES).stages)


@functools.cache
def _candidates() -> tuple[list[GemmConfig], Table]:
    """Every tile with every way to share and to store it that can pay, before `transposed` and `split_k`."""
    configs = []
    clusters = (1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)
    for m, n, cluster in itertools.product((64, 128, 192, 256), (8, *range(16, 257, 16)), clusters):
        if n < 32 and (m > 128 or cluster != (1, 1)):
            continue
        ways: list[tuple[int, str, bool]] = [(64, "tma" if n > 8 else "direct", False)]
        ways += [(128, ways[0][1], False)] * (m + n <= 192)
        ways += [(64, "tma", True)] * (m <= 128 and n >= 64)
        ways += [(64, "deferred", False)] * (m * n >= 128 * 128 and n % 64 == 0)
        for k, store, pingpong in ways:
            with contextlib.suppress(ConfigError):
                configs.append(deepest((m, n, k), cluster=cluster, store=store, pingpong=pingpong))
    return configs, Table.of(configs)


def _with_band(config: GemmConfig, task: Task, sm_count: int) -> GemmConfig:
    """`config` with the band that makes the tiles of one wave cover a square, whose operands are the fewest."""
    height, width = config.tile[0] * config.cluster[0], config.tile[1] * config.cluster[1]
    schedule = config.schedule(task.m, task.n, task.k)
    square = math.sqrt(sm_count / config.cluster_size * width / height)
    # A band's rows of A stay in L2 while all of B passes. Where all of A fits with room to spare, B passes once.
    all_fits = 2 * schedule.rows * height * task.k <= H100.l2_bytes // 4
    band = schedule.rows if all_fits else even_band(schedule.rows, square)
    return config.but(band=band if schedule.columns > 1 else 1)


def ranked(
    task: Task, count: int, sm_count: int = H100.sm_count, rates: Rates = RATES
) -> list[tuple[GemmConfig, float]]:
    """The `count` configurations with the least estimates, each with its estimate in seconds."""
    configs, plain = _candidates()
    # Each candidate either way round; unsplit, or split so as to fill half a wave, one wave or two.
    tables = []
    for transposed in (0, 1):
        table = plain._replace(transposed=plain.transposed + transposed)
        work = _Work(task, table, sm_count)
        fill = work.resident / (task.batch * work.down * work.across)
        for split_k in (0 * fill, fill / 2, fill, 2 * fill):
            tables.append(table._replace(split_k=np.clip(np.floor(split_k), 1, np.maximum(work.steps // 2, 1))))
        # Or keeping B, where whole tiles fill a ring of three stages or more, and every column gets a cluster.
        stages = table.stages // work.steps * work.steps
        keeps = (stages >= 3) & (work.across <= work.resident) & (fill < 1) & (task.batch == 1)
        tables.append(table._replace(keep_b=keeps * 1.0, stages=np.where(keeps, stages, table.stages)))
    table = Table(*map(np.concatenate, zip(*tables, strict=True)))
    times = estimate(task, table, sm_count, rates)
    # Two tiles must not each write half of a 32-byte sector, as 8-bit results would from some widths.
    times[(table.staged > 0) & (table.split_k == 1) & (table.tile_n * task.out_itemsize % 32 > 0)] = np.inf

    best: dict[GemmConfig, float] = {}
    for i in np.argsort(times, kind="stable"):
        fields = {name: int(getattr(table, name)[i]) for name in ("stages", "split_k", "transposed", "keep_b")}
        config = configs[i % len(configs)].but(**fields)
        best.setdefault(config if config.keep_b else _with_band(config, task, sm_count), times[i] / 1e9)
        if len(best) == count:
            break
    return list(best.items())


def choose(task: Task, chip: Chip) -> GemmConfig:
    """The default configuration of a product on this chip."""
    if task.m and task.n and task.k and chip.can_run("sm_90a"):
        return choices.choose(str(task), chip, lambda count: [best for best, _ in ranked(task, count, chip.sm_count)])
    return without_wgmma(task.m, task.n, task.k, task.batch, chip)
