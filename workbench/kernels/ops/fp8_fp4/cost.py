"""The cost model of both kernels: it estimates the time of every candidate on an H100, and takes the least.

`benchmarks/fit_cost.py` measures a sweep and fits the rates again.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.estimates import even_band, slowest
from workbench.kernels.ops.fp8_fp4.config import Fp4Config, Fp8Config
from workbench.runtime import H100

Config = TypeVar("Config", Fp8Config, Fp4Config)
Shape = tuple[int, int, int]

SPLITS = (1, 2, 3, 4, 6, 8)
USABLE = np.array([0, 132, 132, 111, 120, 105, 96, 105, 112]) / 132
"""The share of the SMs that clusters of each size are sure to fill. Each stays inside one group of SMs."""


class Rates(NamedTuple):
    """Nanoseconds for each."""

    launch: float
    multiply_add: float
    weight: float
    """What a weight takes of an SM, however small the batch: decoding, or the narrowest wgmma."""
    lone_step: float
    lone_weight: float
    lone_multiply_add: float
    """These three are one warpgroup's own time, which a second on the same SM can overlap."""
    sm_byte: float
    missing_row: float
    """A row of x past the batch, which TMA fills with zeros."""
    crowding: float
    """A factor. Where two blocks fit an SM, some SMs get two while others still finish the launch before."""
    overlap: float
    """A factor. Such a block's start and end partly hide behind the other's loop."""
    cluster: float
    l2_byte: float
    memory_byte: float
    latency: float
    tile: float
    result: float
    split: float
    split_result: float


RATES: dict[type, Rates] = {
    Fp8Config: Rates(
        launch=2010,
        multiply_add=0.000175,
        weight=0.0166,
        lone_step=44.3,
        lone_weight=0.000531,
        lone_multiply_add=4.42e-05,
        sm_byte=0.00153,
        missing_row=1.55,
        crowding=0.3,
        overlap=0.5,
        cluster=890,
        l2_byte=0.000133,
        memory_byte=7.21e-05,
        latency=1840,
        tile=1710,
        result=0.00267,
        split=668,
        split_result=0.628,
    ),
    Fp4Config: Rates(
        launch=1030,
        multiply_add=0.000191,
        weight=0.0231,
        lone_step=6.65,
        lone_weight=0.0225,
        lone_multiply_add=0.000326,
        sm_byte=0.0181,
        missing_row=2.9,
        crowding=0.207,
        overlap=0.352,
        cluster=725,
        l2_byte=0.000118,
        memory_byte=0.000313,
        latency=1090,
        tile=1500,
        result=0.339,
        split=689,
        split_result=0.296,
    ),
}


class Table(NamedTuple):
    """Configurations, a column for each thing that the estimate reads."""

    tile_m: np.ndarray
    tile_n: np.ndarray
    tile_k: np.ndarray
    stages: np.ndarray
    split_k: np.ndarray
    consumers: np.ndarray
    sharers: np.ndarray
    """The blocks that share their tile of w."""
    blocks_per_sm: np.ndarray

    @staticmethod
    def of(configs: Sequence[Fp8Config | Fp4Config]) -> "Table":
        rows = [(*c.tile, c.stages, c.split_k, c.consumers, c.cluster[0], c.blocks_per_sm) for c in configs]
        return Table(*np.array(rows, float).T)


def estimate(
    kind: type, shape: Shape, t: Table, sm_count: int = H100.sm_count, rates: Rates | None = None
) -> np.ndarray:
    """The nanoseconds that each configuration of the table would take."""
    (m, n, k), r = shape, rates or RATES[kind]
    x_bytes, w_bytes = (1, 1) if kind is Fp8Config else (2, 17 / 32)

    # How many blocks there are, how many of them the busiest SM gets, and in how many waves.
    all_steps = np.ceil(k / t.tile_k)
    steps = np.ceil(all_steps / t.split_k)
    splits = np.ceil(all_steps / steps)
    blocks = np.ceil(m / (t.tile_m * t.sharers)) * t.sharers * np.ceil(n / t.tile_n) * splits
    cluster = splits * t.sharers
    room = np.floor(sm_count * USABLE[cluster.astype(int)] * t.blocks_per_sm / cluster) * cluster
    load, waves = np.ceil(blocks * t.blocks_per_sm / np.maximum(room, 1)), np.ceil(blocks / np.maximum(room, 1))

    # One step of K: as a share of its SM, and for a block that has the SM to itself.
    weights, x_rows = t.tile_n * t.tile_k, np.minimum(t.tile_m, m)
    x_tile, w_tile = x_rows * t.tile_k * x_bytes, weights * w_bytes
    missing = np.minimum(-m % (t.tile_m * t.sharers), t.tile_m) * ((kind is Fp8Config) | (m > t.tile_m))
    loading = (x_tile + w_tile) * r.sm_byte + missing * r.missing_row
    shared = slowest(weights * t.tile_m * r.multiply_add, weights * r.weight, loading)
    own = r.lone_step + weights / t.consumers * (r.lone_weight + t.tile_m * r.lone_multiply_add)
    alone = slowest(own, r.latency / (t.stages - 1))

    from_l2 = blocks * steps * (x_tile + w_tile / t.sharers) * r.l2_byte
    from_memory = ((m * x_bytes + n * w_bytes) * k + 2 * m * n) * r.memory_byte
    results = x_rows * t.tile_n
    finish = r.tile + np.where(splits > 1, r.split + results * r.split_result, results * r.result)
    crowded = load + (t.blocks_per_sm - 1) * r.crowding
    loop = slowest(crowded * steps * shared, waves * steps * alone, from_l2, from_memory)
    return loop + (r.launch + (cluster > 1) * r.cluster + waves * finish) / (1 + (t.blocks_per_sm - 1) * r.overlap)


def _deepest(kind: type[Config], most: int, **fields: Any) -> list[Config]:
    """The configuration with as many stages as fit, up to `most`; none if not even 3 do."""
    for stages in range(most, 2, -1):
        with contextlib.suppress(ConfigError):
            return [kind(stages=stages, **fields)]
    return []


@functools.cache
def candidates(kind: type) -> tuple[tuple[Any, ...], Table]:
    """The configurations that `choose` compares, and their table."""
    configs: list[Any] = []
    if kind is Fp8Config:
        for tile in itertools.product((64, 128), (32, 64, 128, 256), (128,)):
            configs += _deepest(Fp8Config, 12, tile=tile, cluster=(2, 1))
            configs += [config for split in SPLITS for config in _deepest(Fp8Config, 12, tile=tile, split_k=split)]
    else:
        # Memory is quickest with about 64 KiB of weights on their way to each SM. More only crowd its queues.
        for tile_m, (tile_n, consumers, stages), split in itertools.product(
            (8, 16, 32, 48, 64, 96, 128), ((64, 1, 4), (128, 2, 4), (256, 2, 3)), SPLITS
        ):
            tile, most = ((tile_m, tile_n, 256), stages) if tile_m <= 64 else ((tile_m, tile_n, 128), 5)
            configs += _deepest(Fp4Config, most, tile=tile, consumers=consumers, split_k=split)
    return tuple(configs), Table.of(configs)


def ranked(kind: type[Config], shape: Shape, count: int, sm_count: int = H100.sm_count) -> list[Config]:
    """The `count` configurations with the least estimates, each with the band that makes a wave's tiles a square."""
    configs, table = candidates(cast(type, kind))
    chosen = []
    for index in np.argsort(estimate(kind, shape, table, sm_count), kind="stable")[:count]:
        config = configs[index]
        rows = config.schedule(*shape).rows
        square = math.sqrt(sm_count * config.tile[1] / config.tile[0]) / config.cluster[0]
        chosen.append(config.but(band=even_band(rows, square)))
    return chosen


def choose(kind: type[Config], shape: Shape, sm_count: int = H100.sm_count) -> Config:
    """The default configuration of an M x N x K product."""
    return ranked(kind, shape, 1, sm_count)[0]
