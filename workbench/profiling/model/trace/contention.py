"""How often the atomics of a grid meet on one sector, or on one slice of L2."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.trace.recorder import Recorder
from workbench.profiling.model.trace.requests import SECTOR
from workbench.sim.machine.threads import WARP, Array, run_starts

SLICE_RUN = 512  # adjacent bytes that one slice of L2 serves


@dataclass(frozen=True)
class Contention:
    """Over the whole grid: the warps' atomics, and the turns that the busiest sector and slice of L2 take."""

    requests: float = 0
    on_sector: float = 0
    on_slice: float = 0
    runs: float = 1  # of `SLICE_RUN` bytes, that would take all the turns if each had as many as the busiest
    whole: float = 0  # the share of the turns that fill a sector
    floats: bool = False


def contention(sample: Recorder, sampled: int, total: int) -> Contention:
    if not sample.atomics:
        return Contention()
    lanes, places, floats = zip(*sample.atomics, strict=True)
    threads, place = np.concatenate(lanes), np.concatenate(places)
    clusters = sample.machine.threads.cluster[threads]
    turn = np.repeat(np.arange(len(lanes)), list(map(len, lanes)))
    requests = np.cumsum(run_starts(turn, threads // WARP))
    # A slice takes a request's sectors one by one, and a sector again for each lane that repeats an address.
    order = np.lexsort((place, requests))
    requests, place, clusters = requests[order], place[order], clusters[order]
    distinct = np.flatnonzero(run_starts(requests, place))
    sectors = np.flatnonzero(run_starts(requests[distinct], place[distinct] // SECTOR))
    turns, firsts = np.maximum.reduceat(np.diff(distinct, append=len(place)), sectors), distinct[sectors]

    def busiest(keys: Array, owners: Array, weights: Array) -> float:
        """Blocks that were not run add to a place if most of the sampled do. Elsewhere they meet as often as those."""
        _, number = np.unique(keys, return_inverse=True)
        pairs, pair = np.unique(number * sampled + owners, return_inverse=True)
        sums, users = np.bincount(number, weights), np.bincount(pairs // sampled)
        meetings = (np.square(sums).sum() - np.square(np.bincount(pair, weights)).sum()) / sums.sum()
        sums = sums * np.where(users > max(1, sampled // 2), total / sampled, 1)
        return float(max(sums[sums >= sums.max() / 2].mean(), meetings * (total - 1) / max(sampled - 1, 1)))

    on_slice = busiest(place[firsts] // SLICE_RUN, clusters[firsts], turns)
    runs = max(float(turns.sum()) * total / sampled / on_slice, 1)
    whole = float((np.diff(sectors, append=len(distinct)) == SECTOR // 4).sum() / turns.sum())
    on_sector = busiest(place[firsts] // SECTOR, clusters[firsts], turns)
    return Contention(int(requests[-1]) * total / sampled, on_sector, on_slice, runs, whole, any(floats))
