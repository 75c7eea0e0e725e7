"""Data that goes from one block of a cluster to another needs a release and an acquire of the cluster's scope.

An mbarrier's default scope is the block. That is enough to hand a stage back, as CUTLASS does, so the vector clocks
take no notice of it. This check keeps coarser clocks that do, with one entry for each block, and asks them only about
loads of what another block stored.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.signals import ACQUIRES, CLUSTER, REACH, RELEASES
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, firsts, run_starts

_CURE = (
    "Arrive with .release.cluster and wait with .acquire.cluster, or put fence.acq_rel.cluster before the arrival and "
    "after the wait."
)


class Scopes:
    """A batch's one, as `machine.part(Scopes)`."""

    def __init__(self, machine: Machine) -> None:
        self.machine, size = machine, machine.threads.shape.cluster_size
        #: Whether a thread has arrived at another block's mbarrier.
        self.crossed = False
        if size == 1:
            return
        #: [block, rank]: the time up to which that block's stores have been acquired; seen; released by a fence.
        self._acquired, self._seen, self._fenced = np.zeros((3, machine.threads.blocks, size), np.int64)
        self._released: dict[int, Array] = defaultdict(lambda: np.zeros(size, np.int64))  # by mbarrier, or ~cluster
        machine.subscribe(events.Fence, self._fence)
        machine.subscribe(events.MBarrierArrive, lambda e: self._arrive(e.threads, e.numbers, e.semantics))
        machine.subscribe(events.MBarrierWait, lambda e: self._wait(e.threads, e.numbers, e.semantics))
        clusters = ~machine.threads.cluster
        machine.subscribe(events.ClusterArrive, lambda e: self._arrive(e.group.ids, clusters[e.group.ids], e.semantics))
        machine.subscribe(events.ClusterWait, lambda e: self._wait(e.group.ids, clusters[e.group.ids], e.semantics))

    def check(self, readers: Array, writers: Array, times: Array, steps: Array, homes: Array | None) -> None:
        """The present step reads what `writers` stored at these times and steps. Barriers have ordered the two.

        For shared memory, `homes` has the block of each address. On an H100 its loads were stale only if the writer had
        stored into another block and released too narrowly, so the other cases are warnings.
        """
        m, blocks = self.machine, self.machine.threads.block
        entries = blocks[readers], m.threads.rank[writers]
        late = np.flatnonzero((blocks[readers] != blocks[writers]) & (self._acquired[entries] < times))
        if not len(late) or m.launch.part(Flags).used:  # a flag may have ordered them
            return
        space = "global" if homes is None else "shared"
        for i in late[firsts(steps[late])].tolist():
            reader, writer, store = int(readers[i]), int(writers[i]), m.program.steps[steps[i]]
            narrow = "arrival" if self._seen[entries][i] < times[i] else "wait"
            text = (
                f"{m.threads.name(reader)} reads {space} memory that {m.threads.name(writer)} wrote at "
                f"{m.line_of(store)}. An mbarrier lies between, but its {narrow} has only the scope of the block."
            )
            if homes is None or (narrow == "arrival" and homes[i] != blocks[writer]):
                m.report(m.fault("race", text, reader, other=(store, writer), cure=_CURE))
            else:
                m.warn(f"{text} PTX does not promise the new value. {_CURE}")

    def _pairs(self, threads: Array, barriers: Array) -> list[tuple[int, int]]:
        size = self.machine.threads.blocks
        keys = barriers * size + self.machine.threads.block[threads]
        return [divmod(key, size) for key in set(keys[run_starts(keys)].tolist())]

    def _own(self, block: int) -> Array:
        known = self._acquired[block].copy()
        known[block % len(known)] = self.machine.now
        return known

    def _fence(self, event: events.Fence) -> None:
        order, scope, proxy = event.semantics.order, event.semantics.scope, event.semantics.proxy
        if proxy == "generic" and event.only != "mbarrier_init" and REACH[scope] >= CLUSTER:
            for block in np.unique(self.machine.threads.block[event.group.index]).tolist():
                if order in ACQUIRES:
                    np.maximum(self._acquired[block], self._seen[block], out=self._acquired[block])
                if order in RELEASES:
                    self._fenced[block] = self._own(block)

    def _arrive(self, threads: Array, barriers: Array, semantics: events.Semantics) -> None:
        wide = semantics.order in RELEASES and REACH[semantics.scope] >= CLUSTER
        fenced = self._fenced.max(axis=1)
        for barrier, block in self._pairs(threads, barriers):
            self.crossed |= barrier >= 0 and self.machine.mbarriers.all[barrier].block != block
            if wide or fenced[block]:
                released = self._own(block) if wide else self._fenced[block]
                self._released[barrier] = np.maximum(self._released[barrier], released)

    def _wait(self, threads: Array, barriers: Array, semantics: events.Semantics) -> None:
        wide = semantics.order in ACQUIRES and REACH[semantics.scope] >= CLUSTER
        for barrier, block in self._pairs(threads, barriers):
            for known in (self._seen, self._acquired)[: 1 + wide] if barrier in self._released else ():
                np.maximum(known[block], self._released[barrier], out=known[block])
