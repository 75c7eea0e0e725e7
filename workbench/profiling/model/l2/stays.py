"""What L2 does with the visits to a line: how long it stays, what must be fetched, and what is written back.

A line stays for a lifetime after its last use. The mean lifetime is that at which L2 is just full, which is Che's
approximation of a cache that evicts the least recently used.
"""

from __future__ import annotations

import math

import numpy as np

from workbench.profiling.model import costs
from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.l2.following import Grid
from workbench.profiling.model.sm.engine import USES
from workbench.profiling.model.trace.requests import LINE, SECTOR
from workbench.sim.machine.threads import Array, run_starts

BURST = 64  # the bytes that memory delivers at once
_NEVER = 1e30
# L2 does not evict in strict order, so lifetimes vary. This is the shape of their gamma distribution.
_STRICTNESS = 4
_IN_STEP = 2  # Visits within so many of memory's latencies count as at the same time.


class Stays:
    """Each attribute has a value for each of `visits`, which are in the order of their lines and times."""

    def __init__(self, visits: Array, grid: Grid, chip: Calibration) -> None:
        self._at, self._sectors, self._cluster = (visits[name].copy() for name in ("at", "sectors", "cluster"))
        self._half, self._latency = self._cluster % grid.groups % 2 == 1, chip["dram.latency"]
        self._reads, self._writes = visits["use"] != USES["WRITES"], visits["use"] != USES["READS"]
        self._positions, firsts = np.arange(len(visits)), run_starts(visits["line"])
        leaves = self._leaves(visits, firsts, grid, chip)
        begins = firsts | np.roll(leaves, 1)
        self._first, self._stay = self._latest(begins), np.cumsum(begins) - 1

        by_sector, patches = zip(*(self._fills(visits, sector) for sector in range(LINE // SECTOR)), strict=True)
        fetches = by_sector[0] | by_sector[1], by_sector[2] | by_sector[3]
        #: Whether it waits for memory.
        self.late = self._waits(fetches[0], 3, chip) | self._waits(fetches[1], 12, chip)
        #: Whether no other visit asks for its line just then.
        self.alone = ~self._recently(self._reads, self._latency)
        #: The sectors that it brings from one half of L2 to the other. A line's home is in either.
        self.crossing = sum(self._new(self._reads & ~self._writes & side) for side in (self._half, ~self._half)) / 2

        # The next launch has the same stacks, so they are written back only if they are pushed out.
        written_back = ~visits["on_stack"] | self._in_stay(leaves)
        bursts = fetches[0] + fetches[1].astype(int)
        #: The bytes that it moves to or from memory.
        self.moved = BURST * bursts + SECTOR * self._new(self._writes) * written_back
        #: What its reading costs memory, in the bytes that an even stream would move in that time.
        self.read = self._read_cost(bursts, chip) + self._collides(visits, bursts > 0) * costs.collision_bytes(chip)
        self.read += np.any(patches, axis=0) * costs.patch_bytes(chip)
        #: The same for writing. A line takes as long, however few of its sectors have changed.
        self.written = LINE * (self._writes & ~self._earlier(self._writes) & written_back)

    def _leaves(self, visits: Array, firsts: Array, grid: Grid, chip: Calibration) -> Array:
        """Whether its line is gone before the next visit."""
        at, line = self._at, np.cumsum(firsts) - 1
        next_launch = np.where(visits["on_stack"], np.maximum(grid.cycles - at + at[self._latest(firsts)], 0), _NEVER)
        gaps = np.where(np.roll(firsts, -1), next_launch, np.roll(at, -1) - at)
        # A line lies in its home, which is in either half of L2, and in the half of each SM that uses it.
        in_both = (np.bincount(line, self._half) * np.bincount(line, ~self._half) > 0)[line]
        room = visits["lines"] * LINE * np.where(in_both, 2, 1.5) / (2 * costs.l2_bytes(chip))
        luck = np.random.default_rng(0).gamma(_STRICTNESS, 1 / _STRICTNESS, len(at))
        return gaps / luck > _lifetime(gaps / luck, room * luck / grid.cycles)

    def _fills(self, visits: Array, sector: int) -> tuple[Array, Array]:
        """Whether it must fetch this sector, and whether it patches it.

        A sector that is written in part must be read, unless the rest follows. The write that follows is a patch if it
        comes from another cluster, or late.
        """
        asks, whole = self._sectors >> sector & 1 > 0, visits["whole"] >> sector & 1 > 0
        in_burst = self._sectors >> (sector & 2) & 3 > 0
        missing = asks & ~self._earlier(self._reads & in_burst | self._writes & asks)
        covered = np.bincount(self._stay, (asks & self._writes) * np.where(whole, SECTOR, visits["bytes"]))
        # Only the mean size of a visit's parts is known, so two that make up most of a sector count as all.
        enough = np.where(np.bincount(self._stay, asks & self._writes) > 1, SECTOR / 2, 0.9 * SECTOR)
        fetches, last = missing & (self._reads | (covered <= enough)[self._stay]), self._before(asks)
        begun = (last >= self._first) & (missing & ~fetches & ~whole)[last]
        apart = (self._cluster != self._cluster[last]) | (self._at - self._at[last] > self._latency)
        return fetches, asks & begun & apart

    def _waits(self, fetches: Array, burst: int, chip: Calibration) -> Array:
        """Clusters that read the same lines keep step, since one that falls behind no longer waits for memory."""
        last = self._before(fetches)
        follows = (self._cluster != self._cluster[last]) & (self._sectors & self._sectors[last] & burst > 0)
        under_way = np.where(follows, _IN_STEP * self._latency, self._latency - chip["l2.latency"])
        return fetches | (self._sectors & burst > 0) & self._recently(fetches, under_way)

    def _read_cost(self, bursts: Array, chip: Calibration) -> Array:
        """Half a line costs more than its bytes, but less so if the other half is asked for at the same time."""
        lone, strip = (
            chip["dram.read.chip"] / chip.at(f"dram.read_{way}.chip", BURST) for way in ("scattered", "in_strips")
        )
        second = self._recently(bursts > 0, _IN_STEP * self._latency)
        return BURST * np.where(bursts == 1, np.where(second, 2 * strip - lone, lone), bursts)

    def _collides(self, visits: Array, fetches: Array) -> Array:
        """In an update in place, one warp may write a line while another's part of it is on its way.

        That takes warps that are out of step, as they are after their first store. It counts once in a stay.
        """
        last = self._before(self._reads)
        other = (self._cluster != self._cluster[last]) | (visits["warp"] != visits["warp"][last])
        meets = ~self._writes & visits["has_stored"] & other & (self._sectors != self._sectors[last])
        meets &= self._recently(self._reads, _IN_STEP * self._latency)
        return meets & ~self._earlier(meets) & self._in_stay(self._writes) & self._in_stay(fetches)

    def _new(self, flags: Array) -> Array:
        """For the flagged visits, how many of their sectors no flagged visit of the stay has had before."""
        asking = (flags & (self._sectors >> sector & 1 > 0) for sector in range(LINE // SECTOR))
        return np.sum([asks & ~self._earlier(asks) for asks in asking], axis=0)

    def _latest(self, flags: Array) -> Array:
        """The last position so far whose flag is set, or -1."""
        return np.maximum.accumulate(np.where(flags, self._positions, -1))

    def _before(self, flags: Array) -> Array:
        return np.append(-1, self._latest(flags)[:-1])

    def _earlier(self, flags: Array) -> Array:
        return self._before(flags) >= self._first

    def _recently(self, flags: Array, cycles: Array | float) -> Array:
        last = self._before(flags)
        return (last >= self._first) & (self._at - self._at[last] < cycles)

    def _in_stay(self, flags: Array) -> Array:
        return (np.bincount(self._stay, flags) > 0)[self._stay]


def _lifetime(gaps: Array, room: Array) -> float:
    """Each visit takes `room` of L2 for its gap to the next, or for the lifetime. Gives that at which they sum to 1."""
    order = np.argsort(gaps)
    gaps, room = gaps[order], room[order]
    ended, going = np.append(0, np.cumsum(gaps * room)[:-1]), np.cumsum(room[::-1])[::-1]
    full = np.searchsorted(ended + gaps * going, 1)
    return float((1 - ended[full]) / going[full]) if full < len(gaps) else math.inf
