"""What each kind of barrier orders: from their events to the vector clocks."""

import numpy as np

from workbench.sim.checks.ordering.clocks import BARRIER_AGENTS, Clocks
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array


class Synchronization:
    """Keeps a batch's `clocks`. Checks share one, as `machine.part(Synchronization)`, and see each event after it."""

    def __init__(self, machine: Machine) -> None:
        threads = machine.threads
        self.machine, self.clocks = machine, Clocks(threads)
        Flags(machine, self.clocks)
        self._passed_by: dict[int, Array] = {}  # by named barrier: the clock of those who arrived and did not wait
        self._fenced = np.zeros(threads.count, bool)  # since the thread's last arrival at the cluster's barrier
        # Cluster barriers and mbarriers have two clocks: of the phase under way, and of the last complete one.
        self._clusters: tuple[Array, Array] | None = None
        self._under_way = self._complete = self.clocks.vectors(0)
        #: Each mbarrier's column in the clocks.
        self.barrier_agents: list[int] = []
        self._ordinals: dict[int, int] = {}  # of mbarriers, by address

        machine.subscribe(events.WarpSync, self._warp_sync)
        machine.subscribe(events.AsyncWait, self._async_wait)
        machine.subscribe(events.AsyncComplete, self._async_complete)
        machine.subscribe(events.Fence, self._fence)
        machine.subscribe(events.BarrierArrive, self._barrier_arrive)
        machine.subscribe(events.BarrierComplete, self._barrier_complete)
        machine.subscribe(events.ClusterArrive, self._cluster_arrive)
        machine.subscribe(events.ClusterComplete, self._cluster_complete)
        machine.subscribe(events.ClusterWait, self._cluster_wait)
        machine.subscribe(events.MBarrierInit, self._mbarrier_init)
        machine.subscribe(events.MBarrierArrive, self._mbarrier_arrive)
        machine.subscribe(events.MBarrierComplete, self._mbarrier_complete)
        machine.subscribe(events.MBarrierWait, lambda e: self.clocks.acquire(self._complete, e.numbers, e.threads))

    def _warp_sync(self, event: events.WarpSync) -> None:
        m, g = self.machine, event.group
        if event.orders_writes and event.masks is None:
            self.clocks.join_warps(g, m.now)
        elif event.orders_writes:
            self.clocks.join(g.ids, np.unique(g.rows << 32 | event.masks, return_inverse=True)[1], m.now)
        elif g.whole_warps or g.size == m.threads.live.reshape(-1, WARP)[g.ids[g.warp_starts] // WARP].sum():
            self.clocks.warp_reads.meet(g, m.now)

    def _async_wait(self, event: events.AsyncWait) -> None:
        if event.unit == "wgmma":
            self.clocks.warpgroup_reads.meet(event.group, self.machine.now)

    def _async_complete(self, event: events.AsyncComplete) -> None:
        if barrier := event.barrier:
            self._under_way[barrier.number, self.barrier_agents[barrier.number]] = self.machine.now

    def _fence(self, event: events.Fence) -> None:
        if event.semantics.proxy == "generic":
            self._fenced[event.group.index] = True

    def _barrier_arrive(self, event: events.BarrierArrive) -> None:
        if (passing := ~event.waits & (event.counts != WARP)).any():
            names, slots = np.unique(event.barriers[passing], return_inverse=True)
            vectors = self.clocks.vectors(len(names))
            self.clocks.release(vectors, slots, event.threads[passing], self.machine.now)
            for name, vector in zip(names.tolist(), vectors, strict=True):
                self._passed_by[name] = np.maximum(vector, self._passed_by.get(name, 0))

    def _barrier_complete(self, event: events.BarrierComplete) -> None:
        known = {barrier: self._passed_by.pop(barrier, 0) for barrier in event.barriers}
        if event.blocks is not None:
            self.clocks.join_blocks(event.blocks, self.machine.now)
        elif len(event.threads):
            names, slots = np.unique(event.teams, return_inverse=True)
            vectors = self.clocks.vectors(len(names))
            for slot, name in enumerate(names.tolist()):
                vectors[slot] = known.get(name, 0)
            self.clocks.release(vectors, slots, event.threads, self.machine.now)
            self.clocks.acquire(vectors, slots, event.threads)

    def _cluster_arrive(self, event: events.ClusterArrive) -> None:
        threads, clocks, group = self.machine.threads, self.clocks, event.group
        count, clusters = threads.blocks // threads.shape.cluster_size, threads.cluster[group.index]
        under_way, _ = self._clusters = self._clusters or (clocks.vectors(count), clocks.vectors(count))
        # A relaxed arrival shows that the block has started, which time 1 stands for, and orders nothing more.
        entries = clusters, clocks.agent_of[group.index]
        under_way[entries] = np.maximum(under_way[entries], 1)
        # After fence.mbarrier_init or any wider fence, it releases all the same.
        if (releasing := self._fenced[group.index] | (event.semantics.order != "relaxed")).any():
            clocks.release(under_way, clusters[releasing], group.ids[releasing], self.machine.now)
        self._fenced[group.index] = False

    def _cluster_complete(self, event: events.ClusterComplete) -> None:
        if self._clusters:
            self._clusters[1][event.clusters] = self._clusters[0][event.clusters]

    def _cluster_wait(self, event: events.ClusterWait) -> None:
        if self._clusters:
            self.clocks.acquire(self._clusters[1], self.machine.threads.cluster[event.group.index], event.group.ids)

    def _mbarrier_init(self, event: events.MBarrierInit) -> None:
        barriers, cluster_size = self.machine.mbarriers.all, self.machine.threads.shape.cluster_size
        for barrier in barriers[event.numbers[0] :]:
            ordinal = self._ordinals.setdefault(barrier.address, len(self._ordinals) % BARRIER_AGENTS)
            self.barrier_agents.append(
                self.clocks.per_cluster + barrier.block % cluster_size * BARRIER_AGENTS + ordinal
            )
        if len(barriers) > len(self._under_way):
            spare = self.clocks.vectors(len(barriers))
            self._under_way, self._complete = (
                np.concatenate([old, spare]) for old in (self._under_way, self._complete)
            )

    def _mbarrier_arrive(self, event: events.MBarrierArrive) -> None:
        self.clocks.release(self._under_way, event.numbers, event.threads, self.machine.now)

    def _mbarrier_complete(self, event: events.MBarrierComplete) -> None:
        self._complete[event.barrier.number] = self._under_way[event.barrier.number]
