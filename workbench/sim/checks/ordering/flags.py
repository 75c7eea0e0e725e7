"""Synchronisation through memory, as PTX defines it: a release pattern, and an acquire pattern that observes it.

A *flag* is any location with strong accesses. Its *release sequence* holds what the last store, and each atomic
since, released. A thread that acquires from it gets an entry in its own *timeline*. Whoever is after that moment of
that thread, by the clocks, knows the same, so barriers carry it along with no work of their own.

Threads and clusters go by their numbers in the launch. Nothing is worked out until a check meets two accesses that the
clocks leave unordered: atomics that only count cost an entry in a list.
"""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from workbench.sim.checks.ordering.clocks import Snapshot
from workbench.sim.checks.ordering.knowledge import Knowledge, Tries
from workbench.sim.checks.ordering.signals import ACQUIRES, GPU, RELEASES, MemoryFence, Signal, distance
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.threads import Array

# Past these lengths the older half is merged, whatever its scopes and times. That can hide a race, never invent one.
_SEQUENCE, _TIMELINE = 8192, 256
_BACKLOG = 1 << 22  # accesses that may wait to be worked out
_RECENT = 1 << 18  # accesses that are kept to explain a race with
_NEVER = np.iinfo(np.int32).max
_T = TypeVar("_T")


@dataclass(slots=True)
class _Release:
    signal: Signal
    position: int
    earlier: Signal | None  # the thread's last release operation on this flag


@dataclass(eq=False, slots=True)
class _Sequence:
    location: int
    operations: dict[int, Signal]  # each thread's last release operation on this flag
    releases: list[_Release] = field(default_factory=list)
    merged: int = 0  # releases before those, which `base` stands for
    base: Knowledge = None
    narrow: bool = False  # whether it matters where the acquiring thread is
    #: For an acquirer's scope and block: lengths of the sequence, and what it has released at each.
    folds: dict[tuple[int, int] | None, tuple[list[int], list[Knowledge]]] = field(default_factory=dict)


@dataclass(slots=True)
class _Observation:
    sequence: _Sequence
    length: int
    thread: int


@dataclass(slots=True)
class _Timeline:
    """What one thread acquired, or else observed, and when."""

    times: list[int] = field(default_factory=list)
    items: list[_Observation | Knowledge] = field(default_factory=list)
    totals: dict[int, list[Knowledge]] = field(default_factory=dict)  # running joins, by the scope that acquires


class _Timelines(dict[int, _Timeline]):
    """Of one cluster, by agent."""

    since: Array  # each agent's first time


class Flags:
    """A launch's one, as `launch.part(Flags)`."""

    def __init__(self, launch: Launch) -> None:
        self.shape = shape = launch.shape
        self.per_cluster, self._clusters = shape.cluster_size * shape.slots, math.prod(shape.clusters)
        self._tries = Tries(self._clusters)
        self._sequences: dict[int, _Sequence] = {}
        self._acquired: dict[int, _Timelines] = defaultdict(_Timelines)
        self._observed: dict[int, _Timelines] = defaultdict(_Timelines)
        self._backlog: list[Signal | MemoryFence] = []
        self._waiting = self._kept = 0
        #: Whether anything has been released.
        self.used = False
        #: The latest strong accesses, in their order, with only the last turn of a spin.
        self.recent: dict[object, Signal] = {}

    def signal(self, signal: Signal) -> None:
        key = signal.step, int(signal.threads[0]), int(signal.locations[0]), len(signal.threads)
        self._kept += signal.weight - (old.weight if (old := self.recent.pop(key, None)) else 0)
        self.recent[key] = signal
        if self._kept > 2 * _RECENT:
            for oldest in list(self.recent)[:-1]:
                self._kept -= self.recent.pop(oldest).weight if self._kept > _RECENT else 0
        self.used |= signal.releases
        self._defer(signal, signal.weight)

    def fence(self, fence: MemoryFence) -> None:
        self._defer(fence, fence.snapshot.weight)

    def known(self, snapshot: Snapshot, observers: Array, threads: tuple[Array, Array], reads: bool) -> Array:
        """The latest time of each (cluster, agent) that flags put behind an observer, a position in the snapshot."""
        self._catch_up()
        numbers, views = self._views(self._acquired, snapshot, GPU)
        clusters, agents = threads
        pairs, where = np.unique(numbers[observers] * self._clusters + clusters, return_inverse=True)
        nothing = np.zeros(snapshot.columns.width, np.int32)
        found = [self._tries.vector(views[pair // self._clusters], pair % self._clusters) for pair in pairs.tolist()]
        rows, vectors = _numbered([nothing if vector is None else vector for vector in found])
        return snapshot.columns.latest(np.stack(vectors), rows[where], agents, reads)

    def closure(self, cluster: int, vector: Array, snapshot: Snapshot) -> Array:
        """A vector of a cluster, with what flags have taught those who are behind it of that same cluster."""
        self._catch_up()
        learnt = self._tries.vector(self._behind(self._acquired, cluster, vector, snapshot, GPU), cluster)
        return vector if learnt is None else np.maximum(vector, learnt)

    def knowledge(self, snapshot: Snapshot, positions: Array) -> Knowledge:
        """All that these threads had done or knew of."""
        self._catch_up()
        clusters, total = snapshot.threads[positions] // self.per_cluster, None
        for cluster in dict.fromkeys(clusters.tolist()):
            vector = snapshot.vector(positions[clusters == cluster])
            total = self._tries.join(total, self._behind(self._acquired, cluster, vector, snapshot, GPU))
            total = self._tries.join(total, self._tries.of(cluster, vector))
        return total

    def covers(
        self, knowledge: Knowledge, snapshot: Snapshot, threads: Array, times: Array, agents: Array | None = None
    ) -> Array:
        """Whether it has what each thread did at its time, or what `agents` of their clusters did."""
        clusters, own = np.divmod(threads, self.per_cluster)
        agents = own if agents is None else agents
        covered = np.zeros(len(threads), bool)
        for cluster in np.unique(clusters).tolist():
            if (vector := self._tries.vector(knowledge, cluster)) is not None:
                mine = clusters == cluster
                covered[mine] = snapshot.columns.latest(vector[None], 0, agents[mine], False) >= times[mine]
        return covered

    def released(self, signal: Signal, positions: Array, reach: int) -> Knowledge:
        """What these threads of one cluster release, by a strong write, to a thread at the distance `reach`."""
        total = None
        for snapshot, members in signal.sources(positions, reach):
            total = self._tries.join(total, self.knowledge(snapshot, members))
        return total

    def published(self, location: int, threads: Array, times: Array) -> Array:
        """Whether a flag, as the launch left it, releases what each thread did at its time to a later launch."""
        self._catch_up()
        sequence = self._sequences.get(location)
        signals = (
            signal for r in (sequence.releases if sequence else ()) for signal in (r.signal, r.earlier) if signal
        )
        if not sequence or not (snapshot := next((s.snapshot for s in signals if s.snapshot), None)):
            return np.zeros(len(threads), bool)
        seen = _Observation(sequence, sequence.merged + len(sequence.releases), self._clusters * self.per_cluster)
        return self.covers(self._fold(seen, GPU), snapshot, threads, times)

    def _defer(self, event: Signal | MemoryFence, weight: int) -> None:
        if self.used:
            self._backlog.append(event)
            self._waiting += weight
            if self._waiting > _BACKLOG:
                self._catch_up()

    def _catch_up(self) -> None:
        backlog, self._backlog, self._waiting = self._backlog, [], 0
        for event in backlog:
            if isinstance(event, MemoryFence):
                self._acquire_by_fence(event)
            elif event.releases or not self._sequences.keys().isdisjoint(event.locations.tolist()):
                self._access(event)

    def _access(self, signal: Signal) -> None:
        """Threads that meet at one address take their turns in the order of their numbers."""
        order, sequences = signal.semantics.order, self._sequences
        places = zip(signal.threads.tolist(), signal.locations.tolist(), signal.releasing(), strict=True)
        for position, (thread, location, releasing) in enumerate(places):
            sequence = sequences.get(location)
            if sequence and signal.observes:
                self._observe(signal, thread, sequence)
            if signal.kind == "read" or not (sequence or releasing):
                continue
            if signal.kind == "write" or not sequence:
                sequence = sequences[location] = _Sequence(location, sequence.operations if sequence else {})
            earlier = sequence.operations.get(thread)
            if releasing or earlier:
                sequence.releases.append(_Release(signal, position, earlier))
                sequence.narrow |= signal.narrow or bool(earlier and earlier.narrow)
            if order in RELEASES:
                sequence.operations[thread] = signal
            if len(sequence.releases) > _SEQUENCE:
                sequence.narrow, narrow, half = False, sequence.narrow, _SEQUENCE // 2
                sequence.base = self._fold(_Observation(sequence, sequence.merged + half, thread), GPU)
                sequence.releases, sequence.merged = sequence.releases[half:], sequence.merged + half
                sequence.narrow, sequence.folds = narrow, {}

    def _observe(self, signal: Signal, thread: int, sequence: _Sequence) -> None:
        cluster, agent = divmod(thread, self.per_cluster)
        timeline = self._observed[cluster].get(agent)
        seen = [item for item in timeline.items[-8:] if isinstance(item, _Observation)] if timeline else []
        now = _Observation(sequence, sequence.merged + len(sequence.releases), thread)
        if now.length and now not in seen:
            self._note(self._observed, thread, signal.time, now)
        if signal.semantics.order in ACQUIRES:  # it also completes the thread's earlier reads of the flag
            for each in (now, *(s for s in seen if s.sequence.location == sequence.location)):
                self._acquire(thread, signal.time, self._fold(each, signal.reach))

    def _acquire_by_fence(self, fence: MemoryFence) -> None:
        """A fence acquires what its thread has observed. fence.sc also takes what those before it have."""
        snapshot = fence.snapshot
        numbers, seen = self._views(self._observed, snapshot, fence.reach, own_only=not fence.sequential)
        if any(view is not None for view in seen):
            others, known = self._views(self._acquired, snapshot, GPU)
            pairs, where = np.unique(numbers * len(known) + others, return_inverse=True)
            views = [(known[pair % len(known)], seen[pair // len(known)]) for pair in pairs.tolist()]
            news = np.array([self._tries.join(old, new) is not old for old, new in views])[where]
            for thread, number in zip(snapshot.threads[news].tolist(), numbers[news].tolist(), strict=True):
                self._acquire(thread, snapshot.time, seen[number])

    def _acquire(self, thread: int, time: int, knowledge: Knowledge) -> None:
        timeline = self._acquired[thread // self.per_cluster].get(thread % self.per_cluster)
        old = self._at(timeline, time, GPU) if timeline else None
        if self._tries.join(old, knowledge) is not old:
            self._note(self._acquired, thread, time, knowledge)

    def _note(self, book: dict[int, _Timelines], thread: int, time: int, item: _Observation | Knowledge) -> None:
        cluster, agent = divmod(thread, self.per_cluster)
        timelines = book[cluster]
        if not timelines:
            timelines.since = np.full(self.per_cluster, _NEVER, np.int32)
        if agent not in timelines:
            timelines[agent], timelines.since[agent] = _Timeline(), time
        timeline = timelines[agent]
        timeline.times.append(time)
        timeline.items.append(item)
        if len(timeline.times) > _TIMELINE:
            half = _TIMELINE // 2
            timeline.items[:half] = [self._at(timeline, timeline.times[half - 1], GPU)]
            del timeline.times[1:half]
            timeline.totals = {}

    def _at(self, timeline: _Timeline, time: int, reach: int) -> Knowledge:
        count, totals = bisect_right(timeline.times, time), timeline.totals.setdefault(reach, [None])
        while len(totals) <= count:
            item = timeline.items[place := len(totals) - 1]
            new = self._fold(item, reach) if isinstance(item, _Observation) else item
            totals.append(self._tries.join(new, totals[place]))
        return totals[count]

    def _fold(self, seen: _Observation, reach: int) -> Knowledge:
        """What a thread gets from a sequence, by an acquire of this scope."""
        sequence, anywhere = seen.sequence, reach == GPU and not seen.sequence.narrow
        key = None if anywhere else (reach, seen.thread // self.shape.slots)
        lengths, totals = sequence.folds.setdefault(key, ([sequence.merged], [sequence.base]))
        place = max(1, bisect_right(lengths, seen.length))
        total, start = totals[place - 1], lengths[place - 1]
        if start >= seen.length:
            return total
        for release, positions, thread in self._runs(sequence, start, seen.length):
            apart = distance(self.shape, thread, seen.thread)
            for signal in filter(None, (release.signal, release.earlier)) if apart <= reach else ():
                members = positions if signal is release.signal else np.searchsorted(signal.threads, [thread])
                total = self._tries.join(total, self.released(signal, members, GPU if anywhere else apart))
        lengths.insert(place, seen.length)
        totals.insert(place, total)
        return total

    def _runs(self, sequence: _Sequence, start: int, end: int) -> Iterator[tuple[_Release, Array, int]]:
        """Releases by one instruction in one block, together."""

        def key(release: _Release) -> tuple[Signal, int, int]:
            thread = int(release.signal.threads[release.position])
            return release.signal, thread // self.shape.slots, thread if release.earlier else -1

        for _, run in itertools.groupby(sequence.releases[start - sequence.merged : end - sequence.merged], key):
            first, *rest = run
            yield first, np.array([r.position for r in (first, *rest)]), int(first.signal.threads[first.position])

    def _behind(
        self, book: dict[int, _Timelines], cluster: int, vector: Array, snapshot: Snapshot, reach: int
    ) -> Knowledge:
        """The join of a cluster's timelines, each as far as the vector has it."""
        total = None
        if timelines := book.get(cluster):
            known = snapshot.columns.threads(vector)
            for agent in np.flatnonzero(known >= timelines.since).tolist():
                total = self._tries.join(total, self._at(timelines[agent], int(known[agent]), reach))
        return total

    def _views(
        self, book: dict[int, _Timelines], snapshot: Snapshot, reach: int, own_only: bool = False
    ) -> tuple[Array, list[Knowledge]]:
        """What lies behind each thread of a snapshot, as a number for each and the list that they index."""
        numbers, views = np.zeros(len(snapshot.threads), np.intp), list[Knowledge]([None])
        clusters, agents = np.divmod(snapshot.threads, self.per_cluster)
        for start, end in snapshot.alike():
            if not (timelines := book.get(cluster := int(clusters[start]))):
                continue
            vector = snapshot.vector(np.array([start]), own=False)
            common = None if own_only else self._behind(book, cluster, vector, snapshot, reach)
            numbers[start:end] = len(views)
            views.append(common)
            for i in (start + np.flatnonzero(timelines.since[agents[start:end]] < _NEVER)).tolist():
                numbers[i] = len(views)
                views.append(self._tries.join(common, self._at(timelines[int(agents[i])], snapshot.time, reach)))
        distinct, views = _numbered(views)
        return distinct[numbers], views


def _numbered(things: list[_T]) -> tuple[Array, list[_T]]:
    """A number for each, and one list of the distinct objects."""
    distinct = {id(thing): thing for thing in things}
    numbers = {key: number for number, key in enumerate(distinct)}
    return np.array([numbers[id(thing)] for thing in things]), list(distinct.values())
