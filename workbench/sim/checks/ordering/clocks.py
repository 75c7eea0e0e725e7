"""Happens-before, by vector clocks.

Time is the batch's step counter. A vector has a column for each *agent* of a cluster: every thread, every mbarrier
(which stands for the copies that complete on it), and every warp's tensor core (for its tcgen05 products and copies).
Entry `t` says "all that this agent did up to step t is behind me".
Threads that leave a barrier together know the same things, so each thread holds only the number of a shared row.

Three more kinds of column make the commonest synchronisation cost one assignment instead of a join: a warp's
accesses as a whole, a warp's reads, and a warpgroup's reads. The last has the start of the newest wgmma that is over,
which all four warps had reached. It is also the agent of that wgmma's own reads.

A *warp-wide* instruction, such as ldmatrix, has the warp itself for the agent of its accesses. They come after what any
lane has done, and every lane is after them. Two other accesses get no order from it, and ptxas does swap them.

The clocks follow barriers. What flags add, within a cluster or between two, is asked of `flags.py`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workbench.sim.machine.threads import WARP, WARPGROUP, Array, Group, Threads, run_starts

BARRIER_AGENTS = 64  # for each block; further mbarriers share columns, which can hide a race but never invents one
_LATEST = 1 << 30  # later than any step


class _Scope:
    """Columns for warps or warpgroups, and when each thread's own last came together."""

    def __init__(self, column_of: Array, threads: int) -> None:
        self.column_of = column_of
        self.met_at = np.zeros(threads, np.int32)
        self.used = False

    def meet(self, threads: Array | slice, time: int) -> None:
        self.met_at[threads] = time
        self.used = True


@dataclass(frozen=True)
class Columns:
    """Where a vector speaks of an agent: in its own column, and in that of each of `teams`."""

    per_cluster: int
    width: int
    teams: tuple[Array, ...]  # its warp's accesses, its warp's reads, its warpgroup's reads
    warps: Array  # the agent of its warp-wide accesses

    def latest(self, vectors: Array, rows: Array | int, agents: Array, reads: bool) -> Array:
        """The latest time of each agent that its row of `vectors` has."""
        known = vectors[rows, agents]
        for column_of in self.teams if reads else self.teams[:1]:
            known = np.maximum(known, vectors[rows, column_of[agents]])
        return known

    def threads(self, vector: Array) -> Array:
        """The same for every thread of the cluster."""
        return np.maximum(vector[: self.per_cluster], vector[self.teams[0][: self.per_cluster]])


@dataclass(eq=False, slots=True)
class Snapshot:
    """What some threads knew at one time. It outlives their batch."""

    columns: Columns
    threads: Array  # by their numbers in the launch, ascending
    time: int
    table: Array
    rows: Array  # each thread's in `table`
    met_at: Array  # [team, thread], and last when its warp ran a warp-wide step

    @property
    def weight(self) -> int:
        """Roughly its size, in accesses."""
        return 32 + len(self.threads) + self.table.size // 8

    def vector(self, positions: Array, own: bool = True) -> Array:
        """The join of what these threads of one cluster knew of and, with `own`, had done."""
        rows, agents = self.rows[positions], self.threads[positions] % self.columns.per_cluster
        vector = self.table[list(set(rows.tolist()))].max(axis=0)
        for column_of, met_at in zip((*self.columns.teams, self.columns.warps), self.met_at, strict=True):
            np.maximum.at(vector, column_of[agents], met_at[positions])
        if own:
            vector[agents] = self.time
        return vector

    def alike(self) -> Iterator[tuple[int, int]]:
        """The runs of positions that knew the same of other threads' writes."""
        warps = self.threads // WARP * (self.met_at[0] > 0)
        starts = run_starts(self.threads // self.columns.per_cluster, self.rows, warps, self.met_at[0])
        return itertools.pairwise([*np.flatnonzero(starts).tolist(), len(starts)])

    def find(self, threads: Array) -> tuple[Array, Array]:
        """Each thread's position, and whether it has one."""
        positions = np.searchsorted(self.threads[:-1], threads)
        return positions, self.threads[positions] == threads

    def knew(self, observers: Array, writers: Array, times: Array, agents: Array) -> Array:
        """Whether each observer is here, and barriers had put a write behind it. `agents` are the writes'."""
        (positions, here), size = self.find(observers), self.columns.per_cluster
        known = self.columns.latest(self.table, self.rows[positions], agents, False)
        met_at = np.where(agents < size, self.met_at[0, positions], self.met_at[-1, positions])
        known = np.maximum(known, met_at * (observers // WARP == writers // WARP))
        return here & (observers // size == writers // size) & (known >= times)


class ThroughFlags(Protocol):
    used: bool

    def known(self, snapshot: Snapshot, observers: Array, threads: tuple[Array, Array], reads: bool) -> Array: ...

    def closure(self, cluster: int, vector: Array, snapshot: Snapshot) -> Array: ...


class Clocks:
    def __init__(self, threads: Threads, flags: ThroughFlags, in_warp_wide: Callable[[], bool]) -> None:
        self.threads, self._flags, self._in_warp_wide = threads, flags, in_warp_wide
        shape = threads.shape
        self.per_cluster = shape.cluster_size * shape.slots
        #: The number in the launch of the batch's first thread.
        self.first = threads.first_cluster * self.per_cluster
        self.agent_of = threads.ids % self.per_cluster
        first = self.per_cluster + BARRIER_AGENTS * shape.cluster_size
        self.tensor_cores = slice(first, first + self.per_cluster // WARP)
        self.tensor_core_of = first + self.agent_of // WARP
        self._warps = slice(self.tensor_cores.stop, self.tensor_cores.stop + self.per_cluster // WARP)
        self.warp_of = self._warps.start + self.agent_of // WARP
        sizes = WARP, WARP, WARP, min(WARPGROUP, shape.slots)
        *starts, self.width = itertools.accumulate((self.per_cluster // s for s in sizes), initial=self._warps.start)
        #: Within its cluster, each agent's thread, or its warp's first. Other agents have -1.
        self.thread_of = np.full(self.width, -1)
        self.thread_of[: self.per_cluster] = np.arange(self.per_cluster)
        self.thread_of[self._warps] = np.arange(0, self.per_cluster, WARP)
        self.warp_wide, *self._teams = (
            _Scope(np.where(self.thread_of < 0, np.arange(self.width), start + self.thread_of // size), threads.count)
            for start, size in zip(starts, sizes, strict=True)
        )
        self.warp, self.warp_reads, self.warpgroup_reads = self._teams
        self.warpgroup_of = self.warpgroup_reads.column_of[self.agent_of]
        self._scopes = [*self._teams, self.warp_wide]
        teams = tuple(team.column_of for team in self._teams)
        self.columns = Columns(self.per_cluster, self.width, teams, self.warp_wide.column_of)
        self._table = self.vectors(4 * threads.blocks + 64)
        self._rows = 1
        self._row_of = np.zeros(threads.count, np.intp)

    def vectors(self, count: int) -> Array:
        return np.zeros((count, self.width), np.int32)

    def release(self, vectors: Array, slots: Array, ids: Array, now: int) -> None:
        """Join into `vectors[slots[i]]` everything that thread `ids[i]` has done or knows of."""
        rows = self._row_of[ids]
        first = run_starts(slots, rows)
        for slot, row in set(zip(slots[first].tolist(), rows[first].tolist(), strict=True)):
            np.maximum(vectors[slot], self._table[row], out=vectors[slot])
        agents = self.agent_of[ids]
        vectors[slots, agents] = now
        first = run_starts(slots, ids // WARP)
        for scope in self._scopes:
            if scope.used:
                place = slots[first], scope.column_of[agents[first]]
                vectors[place] = np.maximum(vectors[place], scope.met_at[ids[first]])

    def relay(self, vectors: Array, slots: Array, ids: Array) -> None:
        """The same, for only what the threads know of the tensor cores."""
        np.maximum.at(vectors[:, self.tensor_cores], slots, self._table[self._row_of[ids], self.tensor_cores])

    def acquire(self, vectors: Array, slots: Array, ids: Array) -> None:
        """Let thread `ids[i]` know all that `vectors[slots[i]]` does."""
        first = run_starts(slots, self._row_of[ids])
        self._make_room(int(np.count_nonzero(first)))
        pairs = list(zip(slots[first].tolist(), self._row_of[ids[first]].tolist(), strict=True))
        joined: dict[tuple[int, int], int] = {}
        for slot, row in pairs:
            if (slot, row) not in joined:
                np.maximum(vectors[slot], self._table[row], out=self._table[self._rows])
                joined[slot, row] = self._rows
                self._rows += 1
        self._row_of[ids] = np.array([joined[pair] for pair in pairs])[np.cumsum(first) - 1]

    def join(self, ids: Array, teams: Array, now: int) -> None:
        """Order the threads of each team with one another. Teams are numbered from 0."""
        vectors = self.vectors(int(teams.max()) + 1)
        self.release(vectors, teams, ids, now)
        numbers = self._new_rows(vectors)
        self._row_of[ids] = numbers[teams]

    def join_blocks(self, blocks: Array, now: int) -> None:
        """A barrier of whole blocks. It covers the threads that have exited too."""
        slots = self.threads.shape.slots
        rows = self._row_of.reshape(-1, slots)[blocks]
        vectors = self._table[rows[:, 0]]
        for i in np.flatnonzero((rows != rows[:, :1]).any(axis=1)):
            vectors[i] = self._table[np.unique(rows[i])].max(axis=0)
        for agents, each in ((slice(self.per_cluster), slots), (self._warps, slots // WARP)):
            own = vectors[:, agents].reshape(len(blocks), -1, each)
            own[np.arange(len(blocks)), blocks % self.threads.shape.cluster_size] = now
        if self.warpgroup_reads.used:
            ids = blocks[:, None] * slots + np.arange(0, slots, WARPGROUP)
            vectors[np.arange(len(blocks))[:, None], self.warpgroup_of[ids]] = self.warpgroup_reads.met_at[ids]
        numbers = self._new_rows(vectors)
        self._row_of.reshape(-1, slots)[blocks] = numbers[:, None]

    def join_warps(self, group: Group, now: int) -> None:
        """Order the lanes of each warp. The group holds every live lane of its warps."""
        rows = self._row_of[group.index]
        if ((rows[1:] != rows[:-1]) & ~group.warp_starts[1:]).any():
            self.join(group.ids, group.rows, now)
        self.warp.meet(group.index, now)

    def alike(self, group: Group, size: int) -> bool:
        """Whether each run of `size` threads has learnt the same from barriers."""
        rows = self._row_of[group.index].reshape(-1, size)
        return bool((rows == rows[:, :1]).all())

    def knows(self, observers: Array, agents: Array) -> Array:
        """The latest time of each agent that is behind its observer, counting direct knowledge only."""
        return self._table.ravel().take(self._row_of.take(observers) * self.width + agents)

    def snapshot(self, ids: Array, now: int) -> Snapshot:
        rows = self._row_of[ids]
        starts = run_starts(rows)
        distinct, where = np.unique(rows[starts], return_inverse=True)
        met_at = np.array([scope.met_at[ids] for scope in self._scopes])
        return Snapshot(self.columns, ids + self.first, now, self._table[distinct], where[starts.cumsum() - 1], met_at)

    def unordered(self, agents: Array, times: Array, observers: Array, *, reads: bool = False) -> Array:
        """The positions i at which what `agents[i]` did at `times[i]` is not behind thread `observers[i]`."""
        late = self._past_barriers(agents, times, observers, reads)
        if len(late) and self._flags.used:
            clusters = self.threads.cluster[observers[late]] + self.threads.first_cluster
            late = late[self._by_flags(clusters, agents[late], observers[late], reads) < times[late]]
        return late

    def unordered_in_launch(
        self, threads: Array, times: Array, observers: Array, agents: Array | None = None, *, reads: bool = False
    ) -> Array:
        """The same for any `threads` of the launch, or for `agents` of their clusters."""
        clusters, own = np.divmod(threads, self.per_cluster)
        agents = own if agents is None else agents
        apart = clusters != self.threads.cluster[observers] + self.threads.first_cluster
        near = np.flatnonzero(~apart)
        apart[near[self._past_barriers(agents[near], times[near], observers[near], reads)]] = True
        late = np.flatnonzero(apart & (times > 0))
        if len(late) and self._flags.used:
            late = late[self._by_flags(clusters[late], agents[late], observers[late], reads) < times[late]]
        return late

    def _past_barriers(self, agents: Array, times: Array, observers: Array, reads: bool) -> Array:
        late = self._past_own_barriers(agents, times, observers, reads)
        if len(late) and self._in_warp_wide():
            late = late[self.columns.warps[agents[late]] != self.warp_of[observers[late]]]
            for lane in range(WARP):
                if len(late):
                    lanes = observers[late] & -WARP | lane
                    late = late[self._past_own_barriers(agents[late], times[late], lanes, reads)]
        return late

    def _past_own_barriers(self, agents: Array, times: Array, observers: Array, reads: bool) -> Array:
        own = self.agent_of.take(observers)
        late = np.flatnonzero((self.knows(observers, agents) < times) & (agents != own))
        if self.warp_wide.used and len(late):
            late = late[agents[late] != self.warp_of[observers[late]]]
        for scope in self._teams if reads else self._teams[:1]:
            if scope.used and len(late):
                columns, watchers = scope.column_of[agents[late]], observers[late]
                known = self.knows(watchers, columns)
                known = np.where(columns == scope.column_of[own[late]], scope.met_at[watchers], known)
                late = late[known < times[late]]
        return late

    def _by_flags(self, clusters: Array, agents: Array, observers: Array, reads: bool) -> Array:
        lanes = WARP if self._in_warp_wide() else 1
        ids, positions = np.unique((observers & -lanes)[:, None] + np.arange(lanes), return_inverse=True)
        threads = clusters.repeat(lanes), agents.repeat(lanes)
        known = self._flags.known(self.snapshot(ids, _LATEST), positions.ravel(), threads, reads)
        return known.reshape(-1, lanes).max(axis=1)

    def with_flags(self, vector: Array, thread: int) -> Array:
        """A vector of this thread's cluster, and what flags have taught those who are behind it."""
        if not self._flags.used:
            return vector
        snapshot = self.snapshot(np.array([thread]), _LATEST)
        return self._flags.closure((thread + self.first) // self.per_cluster, vector, snapshot)

    def knows_of_block(self, observers: Array, ranks: Array) -> Array:
        """Whether each observer has synchronised with any thread of the block with that rank."""
        rows, slots = self._row_of[observers], self.threads.shape.slots
        first = run_starts(rows, ranks)
        met = [
            self._table[row, r * slots : (r + 1) * slots].any()
            for row, r in zip(rows[first], ranks[first], strict=True)
        ]
        known = np.array(met)[np.cumsum(first) - 1]
        for i in np.flatnonzero(~known).tolist() if self._flags.used else ():
            vector = self.with_flags(self.snapshot(observers[i : i + 1], _LATEST).vector(np.array([0])), observers[i])
            known[i] = vector[ranks[i] * slots :][:slots].any()
        return known

    def _new_rows(self, vectors: Array) -> Array:
        """Put vectors into the table, and give their numbers. It may replace `_row_of`."""
        self._make_room(len(vectors))
        first, self._rows = self._rows, self._rows + len(vectors)
        self._table[first : self._rows] = vectors
        return np.arange(first, self._rows)

    def _make_room(self, count: int) -> None:
        """Drop the rows that no thread holds, and grow the table if that is not enough."""
        if self._rows + count > len(self._table):
            held = np.zeros(self._rows, bool)
            held[self._row_of] = True
            kept = self._table[: self._rows][held]
            self._row_of = (np.cumsum(held) - 1)[self._row_of]
            if 2 * (len(kept) + count) > len(self._table):
                self._table = self.vectors(3 * (len(kept) + count))
            self._table[: len(kept)], self._rows = kept, len(kept)
