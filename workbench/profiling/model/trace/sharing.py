"""What blocks have in common: the lines that a wave of them reads together, and the addresses of their atomics."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.trace.recorder import Log, Recorder
from workbench.profiling.model.trace.requests import LINE, SECTOR, box_rows
from workbench.profiling.model.trace.sampling import Sampler, Stop
from workbench.sim.machine import events
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, run_starts

BURST = 64  # the bytes that memory delivers at once
SLICE_RUN = 512  # adjacent bytes that one slice of L2 serves
_WAVE_THREADS, _WAVE_WORK, _MOST_ACCESSES = 1 << 17, 1 << 26, 16  # limits on the look at a wave
_TURNS = 2  # of a loop. Later ones would not be at the same time.
_AFTER_FIRST_TOUCH = 24  # steps


@dataclass(frozen=True)
class Footprint:
    """One array that the launch touches."""

    window: int
    size: int
    #: How many clusters of a wave touch each of its bytes that any touches. None if the wave was not run that far.
    sharing: float | None
    common: bool  # most of them touch the same bytes
    #: The bytes between the lowest and the highest that are in use at one time, if blocks go through it in order.
    live: float
    scattered: float  # the share of its bursts that the wave asks for without the other half of their line
    #: Whether data says where it is written. Otherwise later blocks are taken to complete its lines while in L2.
    indexed: bool


def footprints(sampler: Sampler, sample: Recorder, sampled: Array, log: Log) -> list[Footprint]:
    """Run a whole wave of blocks, but only until it has begun to touch each array. `log` is of the `sampled` ones."""
    shape, total = sampler.shape, math.prod(sampler.shape.clusters)
    threads = shape.slots * shape.cluster_size
    wave = sampler.room.blocks // shape.cluster_size
    count = max(1, min(total, wave, _WAVE_THREADS // threads))
    affordable = [now for now in sample.first_touch.values() if now * count * threads <= _WAVE_WORK]
    touched: dict[int, list[tuple[Array, Array]]] = defaultdict(list)  # clusters, and the bursts that they touch
    turns: Counter[Step] = Counter()

    def subscribe(m: Machine) -> None:
        def note(window: int, clusters: Array, bursts: Array) -> None:
            firsts = run_starts(clusters, bursts)
            touched[window].append((clusters[firsts], bursts[firsts]))

        def issue(event: events.Issue) -> None:
            if m.now > max(affordable) + _AFTER_FIRST_TOUCH:
                raise Stop
            site = sampler.kernel.sites.get(event.step)
            turns[event.step] += event.active is not None
            if site and site.space != "shared" and event.active and turns[event.step] <= _TURNS:
                for group, places, window in site.addresses(m, event.active):
                    if window in sample.first_touch and len(touched[window]) < _MOST_ACCESSES:
                        note(window, m.threads.cluster[group.index], places // BURST)

        def bulk(event: events.BulkAccess) -> None:
            if event.elements.size and turns[m.step] <= _TURNS:
                rows = box_rows(event.address, event.elements)
                length = min(event.elements.shape[-1] * event.elements.itemsize, 2 * BURST)
                bursts = np.add.outer(rows[:: 1 + len(rows) // 8], range(0, length, BURST)).ravel() // BURST
                cluster = m.threads.cluster[event.operation.group.ids[0]]
                note(event.address >> addresses.WINDOW_BITS, np.full(len(bursts), cluster), bursts)

        m.subscribe(events.Issue, issue)
        m.subscribe(events.BulkAccess, bulk)

    if affordable and count > 1:
        mark = sampler.undo.mark()
        sampler.run(np.arange(count), subscribe)
        sampler.undo.restore(mark)
    requests, lines = sample.requests.arrays()
    rows, later = np.flatnonzero(requests["count"][log.requests]), max(1 - wave / total, 0)
    places = (log.bases[rows] + (lines[requests["first"][log.requests[rows]]] >> 4)) * LINE
    progress = sampled[log.warps[rows] * WARP // threads] / total * later + rows / max(len(log.warps), 1) * (1 - later)
    found = []
    for window in sample.first_touch:
        (sharing, scattered), region = _sharing(touched[window], count), sample.machine.launch.memory.region(window)
        own = [view for view in region.views if view.name.startswith("args[")] or region.views if region else []
        size = max((view.end for view in own), default=0) - min((view.start for view in own), default=0)
        # Where the array is touched, less where an even sweep through it would be by then
        own_rows = places >> addresses.WINDOW_BITS == window
        ahead = [places[own_rows] - size * progress[own_rows]]
        ahead += [bursts * BURST - size * (clusters / total) * later for clusters, bursts in touched[window]]
        live = np.ptp(np.concatenate(ahead)) + size * later * (1 - later) if own_rows.any() else size
        common, indexed = (sharing or 0) > count / 2, window in sample.indexed
        found.append(Footprint(window, size, sharing, common, min(live, size), scattered, indexed))
    return found


def _sharing(touches: list[tuple[Array, Array]], count: int) -> tuple[float | None, float]:
    if not touches:
        return None, 0
    clusters, bursts = map(np.concatenate, zip(*touches, strict=True))
    pairs = np.sort((bursts - bursts.min() // 2 * 2) * count + clusters)
    touched, distinct, lines = (int(run_starts(pairs // unit).sum()) for unit in (1, count, 2 * count))
    return touched / distinct, 2 * lines / distinct - 1


@dataclass(frozen=True)
class Contention:
    """Over the whole grid: the warps' atomics, and the turns that the busiest address and slice of L2 take."""

    requests: float = 0
    on_address: float = 0
    on_slice: float = 0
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
    whole = float((np.diff(sectors, append=len(distinct)) == SECTOR // 4).sum() / turns.sum())
    on_address = busiest(place, clusters, np.ones(len(place)))
    return Contention(int(requests[-1]) * total / sampled, on_address, on_slice, whole, any(floats))
