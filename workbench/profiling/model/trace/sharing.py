"""What blocks have in common: the lines that a wave of them reads together, and the addresses of their atomics."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.trace.recorder import Recorder, site_addresses
from workbench.profiling.model.trace.requests import box_rows
from workbench.profiling.model.trace.sampling import Sampler, Stop
from workbench.sim.machine import events
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, run_starts

BURST = 64  # the bytes that memory delivers at once
SLICE_RUN = 512  # adjacent bytes that one slice of L2 serves
_WAVE_THREADS, _WAVE_WORK, _WAVE_ADDRESSES = 1 << 17, 1 << 26, 1 << 20  # limits on the look at a wave
_AFTER_FIRST_TOUCH = 24  # steps


@dataclass(frozen=True)
class Footprint:
    """One array that the launch touches."""

    window: int
    size: int
    sharing: float  # how many clusters of a wave touch each of its bytes that any touches
    common: bool  # most of them touch the same bytes


def footprints(sampler: Sampler, sample: Recorder) -> list[Footprint]:
    """Run a whole wave of blocks, but only until it has begun to touch each array."""
    shape, total = sampler.shape, math.prod(sampler.shape.clusters)
    threads = shape.slots * shape.cluster_size
    count = max(1, min(total, sampler.room.blocks // shape.cluster_size, _WAVE_THREADS // threads))
    affordable = [now for now in sample.first_touch.values() if now * count * threads <= _WAVE_WORK]
    touched: dict[int, list[tuple[Array, Array]]] = defaultdict(list)  # clusters, and the bursts that they touch
    kept: dict[int, int] = defaultdict(int)

    def subscribe(m: Machine) -> None:
        def note(window: int, clusters: Array, bursts: Array) -> None:
            firsts = run_starts(clusters, bursts)
            touched[window].append((clusters[firsts], bursts[firsts]))
            kept[window] += int(firsts.sum())

        def issue(event: events.Issue) -> None:
            if m.now > max(affordable) + _AFTER_FIRST_TOUCH:
                raise Stop
            site = sampler.kernel.sites.get(event.step)
            if site and site.operand.space != "shared" and event.active:
                found = site_addresses(site, m, event.active)
                if found and found[2] in sample.first_touch and kept[found[2]] < _WAVE_ADDRESSES:
                    note(found[2], m.threads.cluster[found[0].index], found[1] // BURST)

        def bulk(event: events.BulkAccess) -> None:
            if event.elements.size:
                bursts = box_rows(event.address, event.elements)[:: 1 + len(event.elements) // 8] // BURST
                cluster = m.threads.cluster[event.operation.group.ids[0]]
                note(event.address >> addresses.WINDOW_BITS, np.full(len(bursts), cluster), bursts)

        m.subscribe(events.Issue, issue)
        m.subscribe(events.BulkAccess, bulk)

    if affordable and count > 1:
        mark = sampler.undo.mark()
        sampler.run(np.arange(count), subscribe)
        sampler.undo.restore(mark)
    found = []
    for window in sample.first_touch:
        sharing, region = _sharing(touched[window], count), sample.machine.launch.memory.region(window)
        own = [view for view in region.views if view.name.startswith("args[")] or region.views if region else []
        size = max((view.end for view in own), default=0) - min((view.start for view in own), default=0)
        found.append(Footprint(window, size, sharing, sharing > count / 2))
    return found


def _sharing(touches: list[tuple[Array, Array]], count: int) -> float:
    if not touches:
        return 1
    clusters, bursts = map(np.concatenate, zip(*touches, strict=True))
    pairs = np.sort((bursts - bursts.min()) * count + clusters)
    return int(run_starts(pairs).sum()) / int(run_starts(pairs // count).sum())


@dataclass(frozen=True)
class Contention:
    """Over the whole grid: the atomics on the busiest address, and the turns that the busiest slice of L2 takes."""

    on_address: float = 0
    on_slice: float = 0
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
    sectors = np.flatnonzero(run_starts(requests[distinct], place[distinct] // 32))
    turns, firsts = np.maximum.reduceat(np.diff(distinct, append=len(place)), sectors), distinct[sectors]

    def busiest(keys: Array, owners: Array, weights: Array) -> float:
        """Blocks that were not run are taken to add to a place only if several that were run do."""
        _, number = np.unique(keys, return_inverse=True)
        sums, users = np.bincount(number, weights), np.bincount(np.unique(number * sampled + owners) // sampled)
        sums = sums * np.where(users > max(1, sampled // 2), total / sampled, 1)
        return float(sums[sums >= sums.max() / 2].mean())

    on_slice = busiest(place[firsts] // SLICE_RUN, clusters[firsts], turns)
    return Contention(busiest(place, clusters, np.ones(len(place))), on_slice, any(floats))
