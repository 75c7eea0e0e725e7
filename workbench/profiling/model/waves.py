"""From one SM to the grid: which blocks it gets, how its time extends over the waves, and how busy each unit is."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model import costs
from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.l2.following import Grid
from workbench.profiling.model.l2.traffic import Traffic, first_guess, settled
from workbench.profiling.model.sm import engine, opcodes
from workbench.profiling.model.sm.engine import SCHEDULERS, UNITS, Outcome
from workbench.profiling.model.trace.requests import LINE
from workbench.profiling.model.trace.sampling import GOLDEN
from workbench.profiling.model.trace.workload import Workload
from workbench.sim.machine.limits import SM_COUNT
from workbench.sim.machine.threads import WARP, Array

_WAVES, _INSTRUCTIONS = 3, 400_000  # an SM is followed for at least so many of each, and then extended
_UNEVEN_CLUSTERS = 8  # at least so many show the traffic of blocks that differ
_RESERVED = 1024  # bytes of shared memory that the system takes from each block


@dataclass(frozen=True)
class Estimate:
    """A launch's time, as the busiest SM sees it."""

    hertz: float
    cycles: float
    launch_seconds: float
    #: The share of `cycles` for which each unit is busy, by its name in records.h; also DISPATCH.
    loads: dict[str, float]
    #: The share of the chip's SMs that have work.
    filled: float
    dram_bytes: float
    outcome: Outcome
    order: Array
    unknown: list[int]  # instructions that ran, and that the model has no cost for

    @property
    def seconds(self) -> float:
        return self.launch_seconds + self.cycles / self.hertz


def estimate(work: Workload, chip: Calibration) -> Estimate:
    """The first wave shows the traffic to memory and the load on the tensor cores. The run that counts follows."""
    shape, size = work.shape, work.shape.cluster_size
    total, threads = math.prod(shape.clusters), math.prod(shape.block)
    places = max(work.room.per_sm, 1)
    groups = max(
        1, round(work.room.blocks / size / places * chip.card["sm_count"] / SM_COUNT)
    )  # of SMs, a cluster each
    count = -(-total // groups)
    places = min(places, count)
    lengths = work.warps["length"][..., : -(-threads // WARP)]
    weights = lengths.sum(axis=(1, 2))
    if count > places:
        order = _order(weights, count, places)
    else:
        order = _busiest(weights, total, groups)
        count = places = len(order)
    # Over several waves the dispatcher evens out the work. In one, the SM with the longest block is the last.
    own = weights.mean() * count if count > places else weights[order].sum()
    share = min(1, own / (weights.mean() * total))

    instructions, unknown = opcodes.table(work.instructions, chip)
    ran = np.bincount(work.code, minlength=len(instructions)) > 0
    names = {work.instructions[index].name for index in np.flatnonzero(ran)}
    gates = engine.signals(work, instructions)
    l1 = costs.l1_bytes(places * (work.shared + _RESERVED))
    fixed = costs.on_sm(chip) | costs.of_code(chip) | costs.of_dispatch(chip, threads, size) | {"l1_lines": l1 / LINE}
    fixed["stack_words"] = work.local / 4
    contended = costs.contended_seconds(chip, work.contention)

    def run(order: Array, hertz: float, traffic: Traffic, notes_visits: bool = False) -> Outcome:
        written = traffic.written / max(traffic.read + traffic.written, 1)
        every = fixed | costs.of_memory(chip, hertz, share, written, count == places)
        every["contended"] = contended * hertz / max(work.contention.requests * share, 1)
        return engine.run(work, instructions, gates, every, traffic.fates, order, places, notes_visits)

    uses_tensor_cores = bool((instructions["unit"][ran] == UNITS["TENSOR"]).any())
    early = order[: max(places, _UNEVEN_CLUSTERS * int(np.ptp(weights) > weights.mean() / 5))]
    first = run(early, costs.clock(chip, uses_tensor_cores / 2, names), first_guess(work), notes_visits=True)
    grid = Grid(shape.clusters, groups, places, early, first.end * places / len(early))
    traffic = settled(work, first.visits, grid, chip)
    in_memory = costs.memory_seconds(chip, traffic.read, traffic.written)
    filled = min(total, groups) * size / chip.card["sm_count"]
    soonest = max(first.end, in_memory * chip["clock.mma"] * weights[early].sum() / own)
    tensor_load = filled * first.busy[UNITS["TENSOR"]] / (SCHEDULERS * size * soonest)
    hertz = costs.clock(chip, tensor_load, names, first.busy[UNITS["READ_PORT"]] * chip["l2.read.sm"] / size / soonest)
    outcome = run(_with_tail(order, lengths.max(axis=(1, 2)), total, groups * places), hertz, traffic)

    followed = weights[order].sum()
    cycles = outcome.end
    if count > places:
        begun = outcome.starts[places - 1 :]
        steady = (begun[-1] - begun[0]) / weights[order[: len(begun) - 1]].sum()
        cycles += (own - followed) * (steady if len(order) < count else outcome.end / followed)
    busy = {
        name: outcome.busy[unit] * own / followed for name, unit in UNITS.items() if name not in ("UNITS", "LOAD_STORE")
    }
    for name in busy:
        busy[name] /= (
            1 if name.startswith(("L2", "DRAM")) else size * (SCHEDULERS if UNITS[name] <= UNITS["TENSOR"] else 1)
        )
    busy["DRAM"] = in_memory * hertz
    busy["L2"] = max(busy.pop("L2_READS"), busy.pop("L2_WRITES"), busy.pop("L2_LINK"))
    busy["DISPATCH"], busy["ATOMICS"] = (count - 1) * fixed["block_interval"] - fixed["block_lead"], contended * hertz
    cycles = max(cycles, *busy.values())
    loads = {name: float(each / cycles) for name, each in busy.items()}
    launch, missing = costs.launch_seconds(chip, work.overlaps), [index for index in unknown if ran[index]]
    return Estimate(hertz, float(cycles), launch, loads, filled, traffic.bytes, outcome, order, missing)


def _with_tail(order: Array, longest: Array, total: int, wave: int) -> Array:
    """The last SM to end has a long cluster that starts late. `longest` is each sampled one's longest warp.

    The samples stand in for the grid's last clusters, one each, once the trend along the grid is allowed for.
    """
    if total <= wave:
        rival, ends = longest[order].argmax(), longest
    else:
        where, before_end = (np.arange(len(longest)) + 0.5) / len(longest), np.arange(len(longest))[::-1] + 0.5
        trend = np.polynomial.Polynomial.fit(where, longest, min(2, len(longest) // 8))
        rival, ends = len(order) - 1, longest - trend(where) + trend(1 - before_end / total)
        ends -= before_end / wave * longest.mean()
    last = np.abs(longest - ends.max()).argmin()
    return np.where(np.arange(len(order)) == rival, last, order) if longest[last] > longest[order[rival]] else order


def _busiest(weights: Array, total: int, groups: int) -> Array:
    """The sampled clusters that stand for those of the SM with most work. In one wave, SMs take clusters in turn."""
    nearest = np.arange(total) * len(weights) // total
    return nearest[np.bincount(np.arange(total) % groups, weights[nearest]).argmax() :: groups]


def _order(weights: Array, count: int, places: int) -> Array:
    """The sampled clusters that stand for the SM's `count`. Whole waves from the middle are left out."""
    waves = max(_WAVES, math.ceil(_INSTRUCTIONS / (weights.mean() * places)), math.ceil(len(weights) / places) + 1)
    length = min(count, waves * places + count % places)
    # They are picked evenly from the longest to the shortest, and then mixed.
    picks = min(length, len(weights))
    quantiles = (np.arange(picks) + 0.5) / picks
    ranks = np.maximum((quantiles * len(weights)).astype(int), np.arange(picks))
    chosen = np.argsort(-weights, kind="stable")[ranks]
    mixed = np.argsort(np.argsort((np.arange(picks) * GOLDEN + 0.5) % 1))
    return np.resize(chosen[mixed], length)
