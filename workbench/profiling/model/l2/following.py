"""One SM's visits to L2, copied to every cluster of the grid and moved to that cluster's addresses.

That would be far too many, so of each array only every so-manyth line is followed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.sm.engine import PERIODS
from workbench.profiling.model.trace.placement import Placement
from workbench.profiling.model.trace.requests import LINE, SECTOR
from workbench.profiling.model.trace.workload import Workload
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.threads import Array

_CLUSTERS, _VISITS, _LEAST_LINES = 1 << 17, 1 << 15, 64  # that are followed: of the grid, in all, and of an array
_MOST_GAPS = 1.5, 2.5  # without and with indices
_FEW_VISITS = 16  # that may be in order by chance
_LINES_IN_WINDOW = (1 << addresses.WINDOW_BITS) // LINE

#: As `Visit` in records.h, but `at` counts from the launch's start, and `bytes` are those of each sector that is not
#: whole. `fate` is the row for its instruction and period. Its line stands for so many `lines`, and its traffic counts
#: `gaps` times.
FOLLOWED = np.dtype(
    [(name, np.int64) for name in ("line", "fate", "cluster")]
    + [(name, np.float64) for name in ("at", "lines", "gaps")]
    + [(name, np.int8) for name in ("warp", "use", "sectors", "whole", "bytes")]
    + [(name, bool) for name in ("has_stored", "on_stack")],
    align=True,
)


@dataclass(frozen=True)
class Grid:
    """Clusters go to `groups` of SMs in turn, each with `places` for them, in waves that take `wave_cycles`."""

    clusters: tuple[int, ...]
    groups: int
    places: int
    order: Array  # the sampled clusters that one group ran
    wave_cycles: float

    @property
    def count(self) -> int:
        """The clusters that are followed, which are the first."""
        return min(math.prod(self.clusters), _CLUSTERS)

    @property
    def scale(self) -> float:
        return math.prod(self.clusters) / self.count

    @property
    def cycles(self) -> float:
        return max(self.count / self.groups / self.places, 1) * self.wave_cycles

    def turns(self, clusters: Array) -> Array:
        """Which of the `order` each is a copy of."""
        return clusters // self.groups % len(self.order)

    def waves(self, clusters: Array) -> Array:
        return clusters // (self.groups * self.places)


def followed(work: Workload, visits: Array, grid: Grid) -> Array:
    """In the order of their lines, and then of their times."""
    windows, lines = visits["line"] // _LINES_IN_WINDOW, int(work.carries.max()) + 1
    accesses, which = np.unique(windows * lines + work.carries[visits["instruction"]], return_inverse=True)
    arrays: dict[int, dict[Placement | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (window, line) in enumerate(divmod(access, lines) for access in accesses.tolist()):
        arrays[window][work.placements.get((line, window))].append(number)
    found = [np.zeros(0, FOLLOWED)]
    for number, alike in enumerate(arrays.values()):
        parts = {placement: visits[np.isin(which, some, kind="table")] for placement, some in alike.items()}
        found.append(_of_array(parts, grid, _VISITS // min(len(arrays), 4)))
        found[-1]["line"] += number * _LINES_IN_WINDOW
    every = np.concatenate(found, dtype=FOLLOWED)
    return every[np.lexsort((every["at"], every["line"]))]


def _of_array(parts: Mapping[Placement | None, Array], grid: Grid, wanted: int) -> Array:
    """About so many `wanted` visits. The warps' stacks have no placement."""
    placement, visits = next(iter(parts.items()))
    if placement:
        start, lines = placement.start // LINE, (placement.start % LINE + placement.size) // LINE + 1
    else:
        start, lines = 0, (int(visits["line"].max()) + 1) * grid.groups
    copies = grid.count / len(grid.order)
    expected = sum(map(len, parts.values())) * copies
    step = _prime_from(min(expected / wanted, lines / _LEAST_LINES))
    # Where that leaves too many, and many clusters visit each line, some can stand for the others.
    own = copies * _distinct(np.concatenate([some["line"] * len(grid.order) + some["turn"] for some in parts.values()]))
    clusters = np.arange(0, grid.count, _prime_from(min(expected / step / wanted / 2, own / lines / 4)))
    anywhere = {each: bool(each and each.indexed and _goes_anywhere(some, lines)) for each, some in parts.items()}
    moves = (move for each, some in parts.items() for move in _moves(each, some, anywhere[each], grid, clusters, lines))
    found = np.concatenate([_copied(*move, start, step, clusters, grid) for move in moves], dtype=FOLLOWED)
    span = -(-lines // step) * step
    found["line"] %= span
    found["lines"], found["gaps"], found["on_stack"] = step * lines / span, 1, not placement
    if grid.scale == 1 and all(parts) and not any(anywhere.values()):
        # Copies of a cluster at an edge, or of clusters that differ in length, overlap and leave gaps.
        gaps = min(lines, own) / max(_distinct(found["line"]) * step * lines / span, 1)
        found["gaps"] = gaps if 1 < gaps < _MOST_GAPS[any(each and each.indexed for each in parts)] else 1
    return found


def _distinct(values: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + bool(len(values))


def _prime_from(least: float) -> int:
    """Or 1. A small prime would often divide the length of an array's rows."""
    candidates = range(max(int(least), 11), 1 << 40) if least > 3 else [1]
    return next(n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))


def _moves(
    placement: Placement | None, visits: Array, anywhere: bool, grid: Grid, clusters: Array, lines: int
) -> list[tuple[Array, Array]]:
    """Visits, and the bytes by which each cluster's lie from those of the cluster that it is a copy of."""
    if placement is None:
        return [(visits, clusters % grid.groups * (lines // grid.groups) * LINE)]
    if placement.sampled is not None and not anywhere:
        shifts = placement.shifts(clusters, grid.clusters)
        return [(visits, shifts - placement.sampled[grid.order[grid.turns(clusters)]])]
    distinct, which = np.unique(visits["line"], return_inverse=True)
    firsts = visits["turn"].astype(np.int64) * len(distinct)
    pairs, pair = np.unique(firsts + which, return_inverse=True)
    # Indices that never meet, though chance would have them, and that ask for no more than there is, are a permutation.
    fits = len(pairs) * grid.count / len(grid.order) < 1.1 * lines
    if not placement.indexed or (fits and len(pairs) == len(distinct) > 6 * math.sqrt(lines)):
        # No more is known of where they go, so each cluster's lines are packed into its even part of the array.
        visits["line"] = placement.start // LINE + pair - np.searchsorted(pairs, firsts)
        return [(visits, clusters * lines // math.prod(grid.clusters) * LINE)]
    # A line moves by chance, by whole rows, and about as far as it is to the others near it. One that far more clusters
    # visit than chance would have it stays.
    real = np.unique(grid.order[visits["turn"]] * len(distinct) + which)  # A sampled cluster may have run twice.
    others, by_chance = np.bincount(real % len(distinct)) - 1, len(real) / lines
    hot = others > 0.7 + by_chance + 3 * math.sqrt(by_chance)  # Chance gives that to about one line in a hundred.
    near, row = max(len(distinct) // 16, 1), max(placement.unit // LINE, 1)
    padded = np.pad(distinct, near, mode="reflect", reflect_type="odd")
    reaches = np.where(hot, 0, 4 ** np.round(np.log2(padded[2 * near :] - padded[: -2 * near] + 1) / 2))
    chance = np.random.default_rng(0).random(len(clusters)) - 0.5
    return [
        (visits[(reaches == reach)[which]], np.round(chance * reach / row).astype(np.int64) * row * LINE)
        for reach in np.unique(reaches)
    ]


def _goes_anywhere(visits: Array, lines: int) -> bool:
    """As opposed to a cluster that keeps to a part of the array, or that walks through it."""
    own = visits[visits["turn"] == visits["turn"][0]]
    if np.ptp(own["line"]) <= lines / 4:
        return False
    return len(own) < _FEW_VISITS or abs(np.corrcoef(np.arange(len(own)), own["line"])[0, 1]) < 0.9


def _copied(visits: Array, shifts: Array, start: int, step: int, clusters: Array, grid: Grid) -> Array:
    """Those of each cluster's copies of `visits` that fall on every `step`-th line from `start`."""
    # A shift by a part of a line spreads a visit over two.
    sectors = (shifts + SECTOR // 2) // SECTOR
    across = np.flatnonzero(sectors & 3)
    clusters, sectors = np.append(clusters, clusters[across]), np.append(sectors, sectors[across])
    second = np.arange(len(clusters)) >= len(shifts)
    lines = (sectors >> 2) + second
    # Join the visits with the clusters whose shifts take them to such a line.
    keys = grid.turns(clusters) * step + -lines % step
    counts = np.bincount(keys, minlength=len(grid.order) * step)
    by_key = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
    wanted = visits["turn"].astype(np.int64) * step + (visits["line"] - start) % step
    rows = np.repeat(np.arange(len(visits)), counts[wanted])
    picks = by_key[(np.cumsum(counts) - counts)[wanted[rows]] + np.arange(len(rows)) - np.searchsorted(rows, rows)]

    visits, clusters, found = visits[rows], clusters[picks], np.zeros(len(rows), FOLLOWED)
    waves = grid.waves(clusters)
    found["line"], found["cluster"] = visits["line"] - start + lines[picks], clusters
    found["at"] = waves * grid.wave_cycles + visits["at"]
    periods = np.where(waves, PERIODS - 1, visits["period"].clip(max=PERIODS - 2))
    found["fate"] = visits["instruction"] * PERIODS + periods
    for name in "warp", "use", "has_stored":
        found[name] = visits[name]
    for name in "sectors", "whole":
        found[name] = visits[name].astype(np.int64) << (sectors[picks] & 3) >> 4 * second[picks] & 15
    wholes, parts = (
        np.bitwise_count(mask).astype(int) for mask in (visits["whole"], visits["sectors"] & ~visits["whole"])
    )
    found["bytes"] = (visits["bytes"] - SECTOR * wholes) // np.maximum(parts, 1)
    return found[found["sectors"] > 0]
