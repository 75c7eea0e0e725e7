"""The cost model of the sparse product: it estimates the time of each candidate on an H100, and takes the least.

`benchmarks/fit_cost.py` measures a sweep and fits `Rates` again.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.estimates import resident_clusters, slowest
from workbench.kernels.ops.sparse.config import SparseConfig
from workbench.runtime import Chip

Part = tuple[int, SparseConfig]
"""One launch: how many rows of `x` it takes, and how."""

_HEADS = 16  # how many of the best candidates are also tried as the first of two launches
_WORTH_A_LAUNCH = 1.02


class Rates(NamedTuple):
    """What each thing costs, in nanoseconds. They are fitted together, so none is a measurement by itself."""

    launch: float = 2270
    cluster: float = 658
    # One step of K, in one SM.
    wavefront: float = 0.123
    landed_byte: float = 0.0075
    lone_step: float = 0.377
    step: float = 58.7
    latency: float = 159
    fetched_byte: float = 0.00671
    missing_row: float = 2.24
    missing_w_row: float = 1.3
    # What all SMs share.
    l2_byte: float = 8.16e-05
    memory_byte: float = 0.000289
    reread_byte: float = 0.000506
    # The end of a tile.
    result: float = 0.165
    split: float = 1780
    split_result: float = 0.288


RATES = Rates()


def table_of(configs: Sequence[SparseConfig]) -> np.ndarray:
    """A column for each configuration, of all that the estimate reads."""
    return np.array([(*c.tile, *c.cluster, c.split_k, c.stage_count, c.stage_bytes) for c in configs], float).T


def estimate(m: int, n: int, k: int, table: np.ndarray, sm_count: int, r: Rates = RATES) -> np.ndarray:
    """The nanoseconds of each configuration."""
    rows, columns, depth, down, across, split, stages, stage_bytes = table
    steps, size = np.ceil(np.ceil(k / depth) / split), down * across * split
    clusters = np.ceil(n / (rows * down)) * np.ceil(m / (columns * across))
    waves = np.ceil(clusters / resident_clusters(size, sm_count))

    # wgmma's reads and TMA's writes take turns at shared memory. A lone warpgroup also idles between its steps.
    wavefronts = rows / 64 * depth / 32 * (16 + columns / 2 + 2)
    shared = wavefronts * r.wavefront + stage_bytes * r.landed_byte + np.where(rows == 64, r.lone_step, r.step)
    fetched_bytes = depth * (rows / across + rows / 8 + 2 * np.minimum(columns, m) / down)
    from_l2 = fetched_bytes * clusters * size / waves * r.l2_byte
    # TMA is slow to fill the rows past an edge with zeros. The busiest block meets those of w in one of its tiles.
    missing_x = np.minimum(-m % (columns * across), columns) / down
    missing_w = np.minimum(-n % (rows * down), rows) / across / waves
    loading = fetched_bytes * r.fetched_byte + (missing_x * r.missing_row + missing_w * r.missing_w_row) * depth / 64
    step = slowest(shared, from_l2, loading, r.latency / (stages - 1))

    ending = np.where(split > 1, r.split + rows * columns * r.split_result, rows * columns * r.result)
    memory = (n * k * 9 / 8 + 2.0 * m * k + 2.0 * m * n) * r.memory_byte
    memory += n * k * 9 / 8 * (m > columns * across) * r.reread_byte  # several clusters wait for the same part of w
    return r.launch + (size > 1) * r.cluster + slowest(waves * (steps * step + ending), memory)


@functools.cache
def candidates() -> tuple[list[SparseConfig], np.ndarray]:
    """The configurations that are worth trying, each with the longest step of K that leaves it enough stages."""
    found = []
    options: list[dict[str, Any]] = [{}, {"cluster": (2, 1)}, {"cluster": (1, 2)}, *({"split_k": s} for s in (2, 4, 8))]
    for rows, columns, option in itertools.product((64, 128, 256), (8, *range(16, 257, 16)), options):
        for depth, stages in (256, 4), (128, 3 if rows == 256 else 4), (64, 5):
            with contextlib.suppress(ConfigError):
                if (config := SparseConfig(tile=(rows, columns, depth), **option)).stage_count >= stages:
                    found.append(config)
                    break
    return found, table_of(found)


def choose(m: int, n: int, k: int, chip: Chip, scaled: bool = False) -> list[Part]:
    """One launch, or two: a last wave that would leave many SMs idle goes to a launch of smaller tiles."""
    if scaled or not chip.can_run("sm_90a"):
        columns = min(max(1 << (m - 1).bit_length(), 8), 128)
        return [(m, SparseConfig("mma", (128 if columns == 128 else 64, columns, 64), stages=3))]
    configs, table = candidates()
    times = estimate(m, n, k, table, chip.sm_count)
    best, parts = times.min(), [(m, configs[times.argmin()])]
    for config in (configs[index] for index in times.argsort()[:_HEADS]):
        schedule, resident = config.schedule(m, n, k), int(resident_clusters(config.cluster_size, chip.sm_count))
        head = schedule.count // resident * resident // schedule.rows * config.tile[1] * config.cluster[1]
        if config.split_k == 1 and 0 < head < m:
            tails = estimate(m - head, n, k, table, chip.sm_count)
            time = estimate(head, n, k, table_of([config]), chip.sm_count)[0] + tails.min()
            if time * _WORTH_A_LAUNCH < best:
                best, parts = time * _WORTH_A_LAUNCH, [(head, config), (m - head, configs[tails.argmin()])]
    return parts
