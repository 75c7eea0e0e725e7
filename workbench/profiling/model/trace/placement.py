"""Where the blocks that are not sampled read and write.

A block mostly does what any other does, at other addresses. So the blocks along each axis of the grid run as far as
their first accesses, and the axes' shifts add up to that of any block.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from workbench.profiling.model.trace.recorder import Access, FirstPlaces, Recorder
from workbench.profiling.model.trace.requests import LINE
from workbench.profiling.model.trace.sampling import COPY_WORK, Sampler, Stop
from workbench.sim.machine import events
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array

_THREADS, _WORK = 1 << 16, 1 << 25  # limits on the look along the axes
_FIRST_WORTH = 16
_COPYING = 128  # clusters along an axis, if they use TMA
_TURNS = 4  # of an access. A block at an edge may miss the first.
_DENSE = 32  # sampled clusters, which can show that addresses rise along the grid
_PATIENCE = 24  # steps, by which other blocks may reach an access later than the sampled ones


@dataclass(frozen=True, eq=False)
class Placement:
    """The accesses of one array that move alike from block to block. Shifts are in bytes."""

    start: int  # the array's address
    size: int
    indexed: bool  # whether data decides the addresses
    #: For each axis, the shifts of the clusters of a stretch. Empty if no block was run that far.
    stretches: tuple[Array, ...] = ()
    firsts: tuple[int, ...] = ()  # where the stretches start
    sampled: Array | None = None  # the shifts of the sampled clusters
    numbers: Array | None = None  # those clusters, if the others' shifts are taken to lie between theirs

    @property
    def common(self) -> bool:
        """Whether all blocks start at one address."""
        return self.sampled is not None and not any(map(np.any, (self.sampled, *self.stretches)))

    @property
    def unit(self) -> int:
        """That of which all shifts are multiples, such as the length of a row."""
        return 0 if self.sampled is None else int(np.gcd.reduce(np.concatenate([self.sampled, *self.stretches])))

    def shifts(self, clusters: Array, grid: tuple[int, ...]) -> Array:
        """Beyond its ends a stretch repeats, each time moved by the distance between its ends."""
        if self.numbers is not None and self.sampled is not None:
            return np.interp(clusters, self.numbers, self.sampled).astype(np.int64) // LINE * LINE
        total, coordinates = np.zeros(len(clusters), np.int64), np.unravel_index(clusters, grid, order="F")
        for stretch, first, at in zip(self.stretches, self.firsts, coordinates, strict=True):
            if len(stretch) > 1:
                laps, rest = np.divmod(np.arange(at.max() + 1) - first, len(stretch) - 1)
                total += (stretch[rest] + laps * (stretch[-1] - stretch[0]))[at]
        return total


def placements(sampler: Sampler, sample: Recorder, sampled: Array) -> dict[Access, Placement]:
    """An access that comes too late to be looked at moves as another does, or as the `sampled` clusters show."""
    grid = sampler.shape.clusters
    longest = max(_THREADS // sampler.threads, 16) if not sample.copies else _COPYING
    while sum(min(extent, longest) for extent in grid) * sampler.threads > _THREADS and longest > _COPYING:
        longest //= 2
    lengths = [extent if extent <= longest else longest + 1 for extent in grid]
    firsts = tuple((extent - length) // 2 for extent, length in zip(grid, lengths, strict=True))
    strides = np.cumprod([1, *grid[:-1]])
    centre = int(np.array(grid) // 2 @ strides)
    axes = [
        centre + (first + np.arange(length) - extent // 2) * stride
        for extent, first, length, stride in zip(grid, firsts, lengths, strides, strict=True)
    ]
    clusters = np.unique(np.concatenate([*axes, sampled]))
    found: dict[Access, Placement] = {}
    alike: dict[tuple[int, bool, bytes], Placement] = {}
    anchors = _anchors(sampler, sample, clusters, len(sampled))
    for access in sorted(sample.first_touch, key=lambda access: access not in anchors):
        line, window = access
        region = sample.machine.launch.memory.region(window)
        own = [view for view in region.views if view.name.startswith("args[")] or region.views if region else []
        start = min((view.start for view in own), default=addresses.start(window))
        array = start, max((view.end for view in own), default=start) - start, line in sampler.kernel.indexed
        if access not in anchors:
            others = (found[other] for other in found if other[1] == window)
            seen = sample.first_places[access]
            found[access] = next(others, None) or _inferred(Placement(*array), seen, sampled, alike.values())
            continue
        shifts = anchors[access] - anchors[access][np.searchsorted(clusters, centre)]
        *stretches, samples = (shifts[np.searchsorted(clusters, some)] for some in (*axes, sampled))
        placement = Placement(*array, tuple(stretches), firsts, samples)
        found[access] = alike.setdefault((window, placement.indexed, shifts.tobytes()), placement)
    return found


def _inferred(unplaced: Placement, seen: Array, sampled: Array, others: Iterable[Placement]) -> Placement:
    """From the addresses at which the `sampled` clusters were `seen` to begin, or 0."""
    if not seen.all():
        return unplaced
    for other in others:
        if other.size == unplaced.size and other.sampled is not None and np.ptp(seen - other.sampled) == 0:
            return replace(unplaced, stretches=other.stretches, firsts=other.firsts, sampled=other.sampled)
    if unplaced.indexed and len(seen) >= _DENSE and np.mean(np.diff(seen) > 0) > 0.9:
        return replace(unplaced, sampled=(seen - seen[0]) // LINE * LINE, numbers=sampled)
    return unplaced


def _anchors(sampler: Sampler, sample: Recorder, clusters: Array, sampled: int) -> dict[Access, Array]:
    """For each access that is reached soon enough, the first address that each of the clusters gives it."""
    count, last, arrays = len(clusters), 0, set()
    for (_, window), (now, copies) in sample.first_touch.items():
        work = (now * sampler.threads + copies * COPY_WORK // sampled) * count
        # The first access of all is worth more. After TMA has begun, only another array's is worth the copies.
        if work <= _WORK * (1 if last else _FIRST_WORTH) and not (copies and window in arrays):
            last = now
        arrays.add(window)
    first, turns = FirstPlaces(), Counter[int]()

    def subscribe(m: Machine) -> None:
        def issue(event: events.Issue) -> None:
            if m.now > last + _PATIENCE:
                raise Stop
            site, line = sampler.kernel.sites.get(event.step), event.step.instruction.ptx_line
            if site and site.space in ("global", None) and event.active and turns[line] < _TURNS:
                turns[line] += 1
                for group, places, window in site.addresses(m, event.active):
                    first.note(m, (line, window), group.ids, places)

        def bulk(event: events.BulkAccess) -> None:
            access = event.operation.step.instruction.ptx_line, event.address >> addresses.WINDOW_BITS
            if event.elements.size:
                first.note(m, access, event.operation.group.ids[:1], np.array([event.address]))

        m.subscribe(events.Issue, issue)
        m.subscribe(events.BulkAccess, bulk)

    if last:
        sampler.look(clusters, subscribe)
    # A cluster that has not come to an access takes the address of the next that has.
    reached = {access: np.flatnonzero(places) for access, places in first.items() if access in sample.first_touch}
    return {
        access: first[access][some[np.searchsorted(some, np.arange(count)).clip(max=len(some) - 1)]]
        for access, some in reached.items()
        if len(some) > count / 2
    }
