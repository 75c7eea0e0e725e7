"""The default configuration of attention, and the order of its tiles."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.kernels.build import ceil_div
from workbench.kernels.common import choices, cost
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.ops.attention.config import STRIP, AttentionConfig
from workbench.runtime import Chip

_tuned = partial(AttentionConfig, pingpong=True, half_steps=True, ragged_first=True)
CANDIDATES = [
    *(_tuned(64, queries, 96, stages=6, q_in_registers=True) for queries in (64, 128, 192)),
    *(_tuned(128, queries, 80, stages=6, q_in_registers=queries < 192) for queries in (64, 128, 192)),
    *(_tuned(192, queries, 96) for queries in (64, 128)),
    *(_tuned(256, queries, 64, half_steps=False) for queries in (64, 128)),
]
"""What the cost model chooses from. More queries a tile use an SM better, but hide more scores and make fewer tiles.
A dimension has one width of step, so that a row's bits do not depend on the choice."""

_PLAIN = AttentionConfig(128, 64, overlap=False, headroom=0)
ATTENTION_STEPS = {
    "one consumer": _PLAIN,
    "two consumers": _PLAIN.but(queries=128),
    "row max beside P V": _PLAIN.but(queries=128, overlap=True),
    "headroom": AttentionConfig(),
    "Q in registers": AttentionConfig(stages=5, q_in_registers=True),
    "ping-pong": AttentionConfig(stages=5, q_in_registers=True, pingpong=True),
    "three consumers": AttentionConfig(128, 192, 80, stages=6, pingpong=True),
}
"""Attention at dimension 128. Each configuration adds one idea to the one before. The last has fewer registers for
each consumer, so its steps are narrower and its Q is in shared memory."""

_MOST_TILES = 1 << 16  # to weigh one by one; with more, their lengths even out
_SMALL_BAND = 8  # is tried even if it overflows L2, since a band of one layer can leave the work very uneven
_OVERFLOW_PRICE = 0.1  # a band that overflows by the size of L2 must even out this share of the work to be taken


@dataclass(frozen=True)
class Task:
    """What the time of a call depends on."""

    layers: int
    """The heads of K and V in the whole batch."""
    group: int
    queries: int
    keys: int
    dim: int
    causal: bool

    @property
    def strips(self) -> int:
        """Of one layer."""
        return ceil_div(self.queries, STRIP) * self.group

    def empty_strips(self, config: AttentionConfig) -> int:
        """Those that fill up a layer's tiles."""
        return -self.strips % (config.queries // STRIP)

    def padding(self, config: AttentionConfig) -> int:
        """The empty strips that come first. With `causal` they cost less there than in the longest tile, unless that
        moves the other tiles' ends off the ends of steps."""
        if not (self.causal and config.ragged_first):
            return 0
        return min(0, self.empty_strips(config), key=lambda padding: self._steps(config, padding).sum())

    def tile_steps(self, config: AttentionConfig) -> np.ndarray:
        """The steps of each tile of one layer, as attention_loads.cuh has them. A half step counts as its share."""
        return self._steps(config, self.padding(config))

    def tile_costs(self, config: AttentionConfig) -> np.ndarray:
        """Each tile's time, in steps. One consumer's step takes half as long as three's, so idle ones save time."""
        steps, idle = self.tile_steps(config), 0 if self.causal else self.empty_strips(config) // 4
        steps[-1:] -= (steps[-1:] - 1) * idle / (config.consumers + 1)
        return steps

    def _steps(self, config: AttentionConfig, padding: int) -> np.ndarray:
        tiles = ceil_div(self.strips, config.queries // STRIP)
        last_strips = 4 * np.arange(tiles * config.consumers).reshape(tiles, -1) + 3 - padding  # of each consumer
        ends = np.minimum((last_strips // self.group + 1) * STRIP, self.queries)
        ends[last_strips < 0] = self.queries
        seen = np.minimum(ends, self.keys) if self.causal else np.full_like(ends, self.keys)
        before_last = (seen[:, -1:] - 1) // config.keys * config.keys
        last = np.where((before_last > 0) & (seen <= before_last + config.half_keys), config.half_keys, config.keys)
        return np.mean(before_last + last, axis=1) / config.keys


def candidates(dim: int) -> list[AttentionConfig]:
    padded = min(config.dim for config in CANDIDATES if config.dim >= dim)
    return [config for config in CANDIDATES if config.dim == padded]


def choose(task: Task, chip: Chip) -> AttentionConfig:
    configs = candidates(task.dim)
    if not task.layers * task.group * task.queries:
        return configs[0]
    times = np.array([estimate(task, config, chip.sm_count) for config in configs])
    return choices.choose(f"attention {task}", chip, lambda count: choices.least(times, count, configs.__getitem__))


def estimate(task: Task, config: AttentionConfig, sm_count: int) -> float:
    """The seconds of the launch on an H100."""
    steps, consumers = task.tile_costs(config), config.consumers
    scores, outputs = (config.queries * columns / 32 for columns in (config.keys, config.dim))  # for each warp's lane
    # First come the maxima, one for two scores. Then each is scaled, raised and summed, and two share a packing.
    maxima = cost.instruction_cycles(integer=scores / 2)
    weights = cost.instruction_cycles(fma=2 * scores, special=scores, integer=scores / 2)
    stage_pair = 2 * config.tiles["K"].bytes
    work = cost.Work(
        pieces=len(steps),
        batch=task.layers,
        steps=steps.mean(),
        busiest_steps=Deal(Schedule(task.layers, len(steps), 1, task.layers), sm_count).busiest(steps),
        memory_bytes=4 * task.dim * (task.group * task.queries + task.keys),
        stages=config.stages,
        consumers=consumers,
        wgmmas=[
            cost.Wgmmas(consumers * config.dim // 16, config.keys, config.q_in_registers),
            cost.Wgmmas(consumers * config.keys // 16, config.dim, a_in_registers=True),
        ],
        other_cycles=maxima + weights,
        waits=3 + consumers,  # for V, for each product, and for the turn to pass each consumer
        landed_bytes=stage_pair,
        fetched_bytes=stage_pair,
        finish_cycles=cost.instruction_cycles(fma=outputs, integer=outputs / 2 + 2 * scores),  # O, and one mask
        stored_bytes=2 * config.queries * task.dim,
    )
    return float(cost.seconds(work, sm_count))


@dataclass(frozen=True)
class Deal:
    """Which block takes which tile, as `tile_of` in attention_loads.cuh has it."""

    schedule: Schedule
    blocks: int
    zigzag: bool = True
    """Every other round takes the blocks in reverse."""

    def busiest(self, costs: np.ndarray) -> float:
        """The work of the block that gets the most, if each layer's tiles have these costs."""
        if self.schedule.count > _MOST_TILES:
            return self.schedule.rows * float(costs.sum()) / self.blocks
        turn, block = np.divmod(self.schedule.count - 1 - self.schedule.order(), self.blocks)
        owner = np.where(turn % 2 & self.zigzag, self.blocks - 1 - block, block)
        return float(np.bincount(owner.ravel(), np.tile(costs, self.schedule.rows)).max())


def deal(task: Task, steps: np.ndarray, blocks: int, l2_bytes: int) -> Deal:
    """Layers go in bands whose K and V should stay in L2. Take the band that shares the work out most evenly."""
    if steps[0] == steps[-1] or task.layers * len(steps) > _MOST_TILES:
        return Deal(Schedule(task.layers, len(steps), 1), blocks)
    layer_bytes, room = 4 * task.keys * task.dim, l2_bytes // 3
    most = min(task.layers, max(_SMALL_BAND, room * 5 // 4 // layer_bytes))  # a little overflow may pay
    bands = np.unique(np.linspace(1, most, 24, dtype=int))

    def time(deal: Deal) -> float:
        overflow = max(deal.schedule.band * layer_bytes - room, 0) / l2_bytes
        return deal.busiest(steps + 0.5) * (1 + _OVERFLOW_PRICE * overflow)  # a tile's end takes time too

    schedules = [Schedule(task.layers, len(steps), 1, int(band)) for band in bands]
    return min((Deal(schedule, blocks, zigzag) for zigzag in (True, False) for schedule in schedules), key=time)
