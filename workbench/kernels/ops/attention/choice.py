"""The default configuration of attention, and the order of its tiles."""

import numpy as np

from workbench.kernels.build import ceil_div
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.ops.attention.config import AttentionConfig

# For each dimension, the tuned configurations, and the time of a step as a share of one with 128 queries on an H100.
_CANDIDATES = {
    64: {
        AttentionConfig(64, 64, stages=6): 0.68,
        AttentionConfig(64, 128, stages=6): 1.0,
        AttentionConfig(64, 192, stages=6, pingpong=True): 1.26,
    },
    128: {
        AttentionConfig(128, 64, stages=5, q_in_registers=True): 0.69,
        AttentionConfig(128, 128, stages=5, q_in_registers=True): 1.0,
    },
}
_BETWEEN_TILES = 0.5  # steps' worth of time
_MOST_TILES = 1 << 16  # to weigh one by one; with more, their lengths even out

_PLAIN = AttentionConfig(128, 64, overlap=False, headroom=0)
ATTENTION_STEPS = {
    "one consumer": _PLAIN,
    "two consumers": _PLAIN.but(queries=128),
    "softmax beside P V": _PLAIN.but(queries=128, overlap=True),
    "headroom": AttentionConfig(),
    "Q in registers": AttentionConfig(stages=5, q_in_registers=True),
    "ping-pong": AttentionConfig(stages=5, q_in_registers=True, pingpong=True),
}
"""Attention at dimension 128. Each configuration adds one idea to the one before."""


def choose(layers: int, queries: int, keys: int, dim: int, causal: bool, blocks: int) -> AttentionConfig:
    """More queries a tile use an SM better, but leave more rows empty, hide more scores and make fewer tiles."""
    candidates = _CANDIDATES[64 if dim <= 64 else 128]

    def time(config: AttentionConfig) -> float:
        costs = tile_steps(config, queries, keys, causal) + _BETWEEN_TILES
        if not 0 < layers * len(costs) <= _MOST_TILES:
            return candidates[config] * layers * costs.sum() / blocks
        return candidates[config] * _busiest(Schedule(layers, len(costs), 1, layers), costs, blocks)

    return min(candidates, key=time)


def tile_steps(config: AttentionConfig, queries: int, keys: int, causal: bool) -> np.ndarray:
    """The steps of each tile of one head, from the last queries to the first, as `tile_of` in attention.cu has them."""
    ends = np.minimum(np.arange(ceil_div(queries, config.queries), 0, -1) * config.queries, queries)
    seen = np.minimum(ends, keys) if causal else np.full_like(ends, keys)
    return -(-seen // config.keys)


def order(layers: int, steps: np.ndarray, blocks: int, heads_in_l2: int) -> Schedule:
    """Heads go in bands whose K and V stay in L2. Of those, take the band that shares the work out most evenly."""
    if steps[0] == steps[-1] or layers * len(steps) > _MOST_TILES:
        return Schedule(layers, len(steps), 1)
    bands = np.unique(np.linspace(1, max(1, min(layers, heads_in_l2)), 24).astype(int))
    schedules = [Schedule(layers, len(steps), 1, int(band)) for band in bands]
    return min(schedules, key=lambda schedule: _busiest(schedule, steps + _BETWEEN_TILES, blocks))


def _busiest(schedule: Schedule, costs: np.ndarray, blocks: int) -> float:
    """The work of the block that gets the most, when tiles with these costs are dealt back and forth."""
    turn, block = np.divmod(schedule.order(), blocks)
    owner = np.where(turn % 2, blocks - 1 - block, block)
    return float(np.bincount(owner.ravel(), np.broadcast_to(costs, owner.shape).ravel()).max())
