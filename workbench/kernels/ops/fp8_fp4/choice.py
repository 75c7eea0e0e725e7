"""The default configurations of the FP8 and 4-bit kernels: their candidates, and what the cost model must know."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.kernels.common import choices, cost
from workbench.kernels.common.configs import ConfigError, crossed
from workbench.kernels.common.cost import Floats
from workbench.kernels.ops.fp8_fp4.config import Fp4Config, Fp8Config
from workbench.runtime import H100, Chip

Config = Fp8Config | Fp4Config

_SPLITS = (1, 2, 3, 4, 6, 8)
_CROWDED = 1 / 4
"""The share of launches with room to spare in which two blocks had one SM, by `%smid` on an H100: 11 of 48."""


class Task(NamedTuple):
    """What the cost of a product depends on."""

    m: int
    n: int
    k: int
    block: int
    """In FP8, the rows of w that share a scale: 1 or 128. With 4 bits, the weights of a row that do: 16 or 32."""

    @property
    def is_fp8(self) -> bool:
        return self.block in (1, 128)

    def __str__(self) -> str:
        return f"{'FP8' if self.is_fp8 else '4-bit'} {crossed(self[:3])} in blocks of {self.block}"


class Table(NamedTuple):
    """Configurations, with a column for each thing that their work depends on."""

    tile_m: Floats
    tile_n: Floats
    tile_k: Floats
    cluster_m: Floats
    cluster_n: Floats
    stages: Floats
    split_k: Floats
    consumers: Floats
    blocks_per_sm: Floats

    @staticmethod
    def of(configs: Sequence[Config]) -> "Table":
        rows = [(*c.tile, *c.cluster, c.stages, c.split_k, c.consumers, c.blocks_per_sm) for c in configs]
        return Table(*np.array(rows, float).T)


def _fp8_step(t: Table, block: int) -> tuple[cost.Wgmmas, cost.Count]:
    """The wgmmas, and the cycles of promotion. A warp has about 20 further instructions, and in a tile that straddles
    w's blocks it picks a factor for each part."""
    piece, rows = np.where(t.tile_n == 256, 128, t.tile_n), np.maximum(t.tile_m, 64)
    picks = (128 % piece > 0) * 2 * t.tile_n / np.gcd(t.tile_n.astype(int), 128)
    promotion = cost.instruction_cycles(fma=rows * t.tile_n / 32 * (1 + (block == 1)), integer=rows / 16 * (20 + picks))
    return cost.Wgmmas(4 * rows / 64 * t.tile_n / piece, piece), promotion


def _fp4_step(t: Table, block: int) -> tuple[cost.Wgmmas, cost.Count]:
    """The wgmmas, and the cycles of decoding. For each wgmma, every lane of four warps decodes a word. The counts
    include the scales and the loop."""
    count, in_order = t.tile_n / 64 * t.tile_k / 16, t.tile_k == 64
    decoding = cost.instruction_cycles(fma=4 * count * 10, integer=4 * count * np.where(in_order, 18, 11))
    # A wgmma needs as long to read its registers as to multiply them by 26 columns.
    return cost.Wgmmas(count, np.maximum(t.tile_m, 26), a_in_registers=True), decoding


def estimate(task: Task, t: Table, sm_count: int = H100.sm_count) -> Floats:
    """The seconds that each configuration of the table would take."""
    m, n, k, block = task
    x_bytes, w_bytes = (1, 1) if task.is_fp8 else (2, 1 / 2 + 1 / block)
    wgmmas, other = (_fp8_step if task.is_fp8 else _fp4_step)(t, block)
    down, across = np.ceil(m / (t.tile_m * t.cluster_m)), np.ceil(n / (t.tile_n * t.cluster_n))
    run = np.where(t.tile_k == 64, 4, 1)  # a split is a multiple of so many steps
    steps = np.minimum(np.ceil(k / t.tile_k / t.split_k / run) * run, np.ceil(k / t.tile_k))
    splits = np.ceil(k / t.tile_k / steps)
    cluster = splits * t.cluster_m * t.cluster_n
    x_tile, w_tile = m / (down * t.cluster_m) * t.tile_k * x_bytes, t.tile_n * t.tile_k * w_bytes
    results = t.tile_m * t.tile_n
    work = cost.Work(
        pieces=down * across * cluster,
        steps=steps,
        memory_bytes=(m * x_bytes + n * w_bytes) * k + 2 * m * n,
        stages=t.stages,
        cluster=cluster,
        blocks_per_sm=t.blocks_per_sm,
        consumers=t.consumers,
        wgmmas=[wgmmas],
        # One consumer's instructions run slowly beside another's wgmmas, so that their times nearly add up.
        other_cycles=other + (t.consumers > 1) * wgmmas.cycles,
        waits=wgmmas.count / (4 if task.is_fp8 else 2) / t.consumers,
        landed_bytes=x_tile + w_tile,
        fetched_bytes=x_tile / t.cluster_n + w_tile / t.cluster_m,
        stored_bytes=2 * np.minimum(t.tile_m, m) * t.tile_n / splits,
        exchanged_bytes=4 * results * (splits - 1) / splits,
    )
    # A launch that leaves room on every SM lets the next one's first loads overlap its own end. But the GPU may then
    # put two of the next one's blocks on one SM, and leave another empty.
    slots = work.pieces / (cost.resident_clusters(cluster, sm_count) * cluster)
    seconds = cost.seconds(work, sm_count)
    crowded = dataclasses.replace(work, other_cycles=2 * work.other_cycles, consumers=2 * t.consumers)
    overlap = cost.rates()["memory_latency"] / cost.rates()["clock"]
    gain = (slots <= t.blocks_per_sm - 1) * (overlap - _CROWDED * (cost.seconds(crowded, sm_count) - seconds))
    # A split is for filling the chip, and multicast for blocks with several tiles. Elsewhere they only cost.
    useless = np.where(splits > 1, work.pieces > sm_count * t.blocks_per_sm, (cluster > 1) & (slots <= 1))
    if not task.is_fp8:  # Two small blocks on an SM each load and arrange x. One of twice the width does so once.
        useless |= (t.blocks_per_sm > 1) & (slots > 1)
    return np.where(useless, np.inf, seconds - gain)


def _deepest(make: Callable[..., Config], most: int, blocks_per_sm: int = 1) -> Iterator[Config]:
    """`make(stages=...)` with as many stages as fit, from 3 to `most`."""
    for stages in range(most, 2, -1):
        with contextlib.suppress(ConfigError):
            config = make(stages=stages)
            if config.blocks_per_sm >= blocks_per_sm and (config.tile[0] <= 32 or config.pipeline.staging_buffers):
                yield config
                return


def _fp8_blocks() -> Iterator[Config]:
    """There is no 64x64: it reads L2 so often that it was the slower wherever the model liked it."""
    for tile in [*itertools.product((16, 32, 48), (32, 48, 64)), (64, 32), (64, 48)]:
        yield from _deepest(functools.partial(Fp8Config, (*tile, 128)), 12, blocks_per_sm=2)
    for tile in [(128, 64), (192, 64), *itertools.product((64, 128, 192), (96, 128, 160, 256))]:
        yield from _deepest(functools.partial(Fp8Config, (*tile, 128)), 8)


def _fp4_blocks() -> Iterator[Config]:
    """Memory is quickest with about 64 KiB of weights on their way to each SM. With more it serves the SMs unevenly,
    and those that fall behind cannot decode fast enough to catch up."""
    for tile_m, (consumers, stages) in itertools.product(range(8, 65, 8), {2: 6, 3: 4, 4: 3, 5: 3}.items()):
        make = functools.partial(Fp4Config, (tile_m, 64 * consumers, 256), consumers=consumers)
        yield from dict.fromkeys([*_deepest(make, 4, blocks_per_sm=2), *_deepest(make, stages)])
    for tile_n, consumers, tallest in (128, 2, 256), (192, 3, 192), (256, 2, 160):  # Taller ones would spill.
        for tile_m in range(48, tallest + 1, 8):
            make = functools.partial(Fp4Config, (tile_m, tile_n, 64), consumers=consumers)
            yield from _deepest(make, 8 if tile_m <= 128 else 4)


@functools.cache
def candidates(is_fp8: bool) -> tuple[Sequence[Config], Table]:
    """The configurations that `choose` compares, and their table."""
    configs = []
    for block in _fp8_blocks() if is_fp8 else _fp4_blocks():
        for split in _SPLITS if block.consumers < 5 else [1]:  # Five are for widths that no other tile divides well.
            with contextlib.suppress(ConfigError):  # The partial sums of the largest tiles may not fit.
                configs.append(block.but(split_k=split))
        if block.tile[0] >= 128 and block.tile[0] % 16 == 0:
            configs.append(block.but(cluster=(1, 2)))
        if is_fp8 and block.tile[:2] == (128, 256):
            configs.append(block.but(cluster=(2, 1)))
    return configs, Table.of(configs)


def ranked(task: Task, count: int, sm_count: int = H100.sm_count) -> list[Config]:
    """The `count` configurations with the least estimates, each with the band that makes a wave's tiles a square."""
    configs, table = candidates(task.is_fp8)

    def with_band(index: int) -> Config:
        config = configs[index]
        square = math.sqrt(sm_count * config.tile[1] / config.tile[0]) / config.cluster[0]
        return config.but(band=choices.even_band(config.schedule(*task[:3]).rows, square))

    return choices.least(estimate(task, table, sm_count), count, with_band)


def choose(task: Task, chip: Chip) -> Config:
    """The default configuration of a product."""
    return choices.choose(str(task), chip, lambda count: ranked(task, count, chip.sm_count))
