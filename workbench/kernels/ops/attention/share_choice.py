"""How many shares a decoding kernel cuts its keys into. More keep more SMs reading, but leave more parts to merge."""

from dataclasses import dataclass

import numpy as np

from workbench.kernels.build import ceil_div
from workbench.kernels.common import choices, cost
from workbench.kernels.common.cost import Floats
from workbench.runtime import Chip

OVERHEAD = 1
"""The steps that it costs to begin and end a sequence."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """What the time of a call depends on. Only the GPU knows the lengths, so each sequence counts as `capacity`."""

    batch: int
    capacity: int
    heads: int
    """Of the cache."""
    rows: int
    """Of Q, for each of those."""
    groups: int
    """The blocks of one share, which each take some of the rows."""
    key_dim: int
    value_dim: int
    step_keys: int
    stage_bytes: int
    stages: int
    consumers: int = 1
    """The warpgroups that compute scores."""
    cluster: int = 1

    @property
    def line(self) -> int:
        """The steps of all sequences, with the gap before each."""
        return self.batch * (max(1, ceil_div(self.capacity, self.step_keys)) + OVERHEAD)


def estimate(task: Task, shares: Floats, sm_count: int) -> Floats:
    """The seconds of both kernels on an H100, for each number of shares."""
    size = np.ceil(task.line / shares)
    cuts = np.ceil(task.line / size) - 1
    part_bytes = 2 * task.heads * task.rows * task.value_dim
    scores = task.consumers * 64 * task.step_keys / 32  # for each warp's lane
    work = cost.Work(
        pieces=(cuts + 1) * task.groups,
        steps=size,
        memory_bytes=task.batch * task.capacity * task.heads * task.stage_bytes / task.step_keys,
        stages=task.stages,
        cluster=task.cluster,
        consumers=task.consumers,
        wgmmas=[
            cost.Wgmmas(task.consumers * task.key_dim // 16, task.step_keys, a_in_registers=True),
            cost.Wgmmas(task.consumers * task.step_keys // 16, task.value_dim, a_in_registers=True),
        ],
        other_cycles=cost.instruction_cycles(fma=2 * scores, special=scores, integer=scores),
        waits=2,
        landed_bytes=task.stage_bytes,
        fetched_bytes=task.stage_bytes / task.cluster,
        stored_bytes=part_bytes / task.groups,
    )
    merge = cost.pass_seconds((cuts + np.minimum(cuts, task.batch)) * part_bytes)
    return cost.seconds(work, sm_count) + (cuts > 0) * merge


def choose(task: Task, chip: Chip) -> int:
    """The blocks are one wave, unless two shares are already more than that. Then several waves can fill up better."""
    most = chip.sm_count // task.groups if 2 * task.groups <= chip.sm_count else 8
    shares = np.arange(min(most, task.line), 0.0, -1)
    times = estimate(task, shares, chip.sm_count)
    return choices.choose(f"shares {task}", chip, lambda count: choices.least(times, count, lambda i: int(shares[i])))
