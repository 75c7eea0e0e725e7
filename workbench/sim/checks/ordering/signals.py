"""Strong accesses and memory fences, each with what its threads knew: the parts of release and acquire patterns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from workbench.sim.checks.ordering.clocks import Snapshot
from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import Array, Shape

#: How far apart two threads are, and so how far a scope must reach.
CTA, CLUSTER, GPU = range(3)
REACH = {None: -1, "cta": CTA, "cluster": CLUSTER, "gpu": GPU, "sys": GPU}
RELEASES, ACQUIRES = ("release", "acq_rel", "sc"), ("acquire", "acq_rel", "sc")
_SEQUENTIAL = 32  # fence.sc instructions that a batch remembers. One before those counts as standing anywhere.
_Thread = TypeVar("_Thread", int, Array)


def distance(shape: Shape, a: _Thread, b: _Thread) -> _Thread:
    """Between two threads of a launch."""
    a, b = a // shape.slots, b // shape.slots
    return 1 * (a != b) + (a // shape.cluster_size != b // shape.cluster_size)


@dataclass(eq=False, slots=True)
class MemoryFence:
    step: Step
    snapshot: Snapshot
    reach: int
    #: fence.sc, which __threadfence() is. All such fences have one order, so it need not be in the flag's own thread.
    sequential: bool


@dataclass(frozen=True, slots=True)
class Fences:
    """The releasing fences that a batch has run."""

    first: int  # the batch's first thread
    since: Array  # [scope, thread]: the time of its first fence.sc that reaches so far, or 0; later ones may show
    sequential: tuple[MemoryFence, ...] = ()
    narrowest: int = GPU

    def after(self, fence: MemoryFence) -> Fences:
        if fence.sequential:
            place = slice(fence.reach + 1), fence.snapshot.threads - self.first
            self.since[place] = np.where(self.since[place], self.since[place], fence.snapshot.time)
        sequential = (fence, *self.sequential)[:_SEQUENTIAL] if fence.sequential else self.sequential

        return replace(self, sequential=sequential, narrowest=min(self.narrowest, fence.reach))


@dataclass(eq=False, slots=True)
class Signal:
    """A strong access."""

    step: Step
    kind: events.Kind
    semantics: events.Semantics
    time: int
    threads: Array  # by their numbers in the launch
    locations: Array  # a global address, or for shared memory a negative number
    acquired_at: Array  # [scope, thread of the batch]: the time of its last acquiring fence, now or later
    first: int  # the batch's first thread
    snapshot: Snapshot | None = None  # of a write that may release
    fences: Fences | None = None
    own: Array | None = None  # [scope, thread]: its last `MemoryFence` that reaches so far, or None

    @property
    def reach(self) -> int:
        return REACH[self.semantics.scope]

    @property
    def observes(self) -> bool:
        return self.kind != "write" and self.step.name in ("ld", "atom")  # a reduction's read acquires nothing

    @property
    def releases(self) -> bool:
        return self.snapshot is not None

    @property
    def narrow(self) -> bool:
        """Whether some of what it releases may stay within its cluster."""
        by_fence = self.fences.narrowest if self.fences else GPU
        return min(by_fence, self.reach if self.semantics.order in RELEASES else GPU) < GPU

    @property
    def weight(self) -> int:
        return 32 + len(self.threads) + (self.snapshot.weight if self.snapshot else 0)

    def releasing(self) -> list[bool]:
        """For each thread, whether it may release anything."""
        if self.own is None or self.semantics.order in RELEASES or (self.fences and self.fences.sequential):
            return [self.releases] * len(self.threads)
        return self.own[CTA].astype(bool).tolist()

    def sources(self, positions: Array, reach: int) -> Iterator[tuple[Snapshot, Array]]:
        """The moments that these threads of one cluster release to a thread at the distance `reach`."""
        if not self.snapshot:
            return
        if self.semantics.order in RELEASES and self.reach >= reach:
            yield self.snapshot, positions
            return
        if self.own is None or not self.fences:
            return
        own, threads = self.own[reach, positions], self.threads[positions]
        for fence in filter(None, dict.fromkeys(own.tolist())):
            yield fence.snapshot, np.searchsorted(fence.snapshot.threads, threads[own == fence])

        # Each other thread's last fence.sc that a barrier puts before the write.
        columns = self.snapshot.columns
        start = int(threads[0]) - int(threads[0]) % columns.per_cluster
        known = columns.threads(self.snapshot.vector(positions))
        since = self.fences.since[reach, start - self.first :][: columns.per_cluster]
        wanted = (since > 0) & (since <= known)
        wanted[threads - start] = False
        for fence in self.fences.sequential:
            if not wanted.any():
                return
            members = np.arange(*np.searchsorted(fence.snapshot.threads, [start, start + columns.per_cluster]))
            agents = fence.snapshot.threads[members] - start
            if fence.reach >= reach and (mine := wanted[agents] & (known[agents] >= fence.snapshot.time)).any():
                wanted[agents[mine]] = False
                yield fence.snapshot, members[mine]
        if wanted.any():
            yield self.snapshot, positions
