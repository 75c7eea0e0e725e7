"""The sparse product's default launches: its candidates, and what the cost model must know of each."""

import contextlib
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from workbench.kernels.common import choices, cost
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.cost import Floats
from workbench.kernels.ops.sparse.config import SparseConfig
from workbench.runtime import H100, Chip

Shape = tuple[int, int, int]

_HEADS = 16  # how many of the best candidates are also tried as the first of two launches


class Launches(tuple[tuple[int, SparseConfig], ...]):
    """For each launch, how many rows of `x` it takes, and how."""

    def __str__(self) -> str:
        return "; ".join(f"{rows} rows by {config}" for rows, config in self)


def table_of(configs: Sequence[SparseConfig]) -> Floats:
    """A column for each configuration, of all that its work depends on."""
    return np.array([(*c.tile, *c.cluster, c.split_k, c.stage_count) for c in configs], float).T


def estimate(shape: Shape, table: Floats, sm_count: int = H100.sm_count) -> Floats:
    """The seconds of each configuration of the form "wgmma". A tile's rows are those of `w`."""
    (m, n, k), (rows, columns, depth, down, across, split, stages) = shape, table
    w_tiles, x_tiles = np.ceil(n / (rows * down)) * down, np.ceil(m / (columns * across)) * across
    w_rows, x_rows = n / w_tiles, m / x_tiles
    work = cost.Work(
        pieces=w_tiles * x_tiles * split,
        steps=np.ceil(np.ceil(k / depth) / split),
        memory_bytes=n * k * 9 / 8 + 2 * m * k + 2 * m * n,
        stages=stages,
        cluster=down * across * split,
        consumers=np.minimum(rows / 64, 2),
        wgmmas=[cost.Wgmmas(rows / 64 * depth / 32, columns, sparse=True)],
        waits=1,
        shared_bytes=rows * depth / 8,
        landed_bytes=depth * (w_rows * 9 / 8 + 2 * x_rows),
        fetched_bytes=depth * (w_rows / across + w_rows / 8 + 2 * x_rows / down),
        streamed_bytes=depth * w_rows * 9 / 8 / across * (x_tiles == across),
        stored_bytes=2 * rows * x_rows / split,
        exchanged_bytes=(split > 1) * 4 * rows * columns,
    )
    return cost.seconds(work, sm_count)


@functools.cache
def candidates() -> tuple[list[SparseConfig], Floats]:
    """The configurations that are worth trying, each with the longest step of K that leaves it enough stages."""
    found = []
    clusters = ((1, 1), 1), ((2, 1), 1), ((1, 2), 1), *(((1, 1), split_k) for split_k in (2, 4, 8))
    for rows, columns, (cluster, split_k) in itertools.product((64, 128, 256), (8, *range(16, 257, 16)), clusters):
        for depth, stages in (256, 4), (128, 3 if rows == 256 else 4), (64, 5):
            with contextlib.suppress(ConfigError):
                config = SparseConfig(tile=(rows, columns, depth), cluster=cluster, split_k=split_k)
                if config.stage_count >= stages:
                    found.append(config)
                    break
    return found, table_of(found)


def ranked(shape: Shape, count: int, sm_count: int = H100.sm_count) -> list[Launches]:
    """One launch, or two: a last wave that would leave many SMs idle goes to a launch of smaller tiles."""
    (m, n, k), (configs, table) = shape, candidates()
    alone = estimate(shape, table, sm_count)
    times, ways = [], []
    for rank, index in enumerate(alone.argsort(kind="stable")[: max(count, _HEADS)]):
        config = configs[index]
        times.append(alone[index])
        ways.append(Launches([(m, config)]))
        schedule, resident = config.schedule(*shape), int(cost.resident_clusters(config.cluster_size, sm_count))
        head = schedule.count // resident * resident // schedule.rows * config.tile[1] * config.cluster[1]
        if rank < _HEADS and config.split_k == 1 and 0 < head < m:
            tails = estimate((m - head, n, k), table, sm_count)
            times.append(estimate((head, n, k), table[:, [index]], sm_count)[0] + tails.min())
            ways.append(Launches([(head, config), (m - head, configs[tails.argmin()])]))
    return choices.least(np.array(times), count, ways.__getitem__)


def choose(shape: Shape, chip: Chip, scaled: bool = False) -> Launches:
    """The default launches of a product on this chip."""
    if scaled or not chip.can_run("sm_90a"):
        columns = min(max(1 << (shape[0] - 1).bit_length(), 8), 128)
        return Launches([(shape[0], SparseConfig("mma", (128 if columns == 128 else 64, columns, 64), stages=3))])
    return choices.choose(f"sparse {shape}", chip, lambda count: ranked(shape, count, chip.sm_count))
