"""What each barrier, fence and strong access orders: from their events to the vector clocks and the flags."""

from weakref import WeakKeyDictionary

import numpy as np

from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.clocks import BARRIER_AGENTS, Clocks
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.signals import (
    ACQUIRES,
    CLUSTER,
    CTA,
    GPU,
    REACH,
    RELEASES,
    Fences,
    MemoryFence,
    Signal,
)
from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, Array, Group

_UNACQUIRED = 64  # relaxed waits that may await their fence. An older one counts as having had it.


class Synchronization:
    """Keeps a batch's `clocks`. Checks share one, as `machine.part(Synchronization)`, and see each event after it."""

    def __init__(self, machine: Machine) -> None:
        threads = machine.threads
        self._flags = machine.launch.part(Flags)
        #: The steps whose accesses are their warps'.
        self.warp_wide: set[Step] = set()
        self.machine, self.clocks = machine, Clocks(threads, self._flags, lambda: machine.step in self.warp_wide)
        self._fences: Fences | None = None
        self._last_fence = np.empty((GPU + 1, 0), object)  # [scope, thread]
        self._acquired_at = np.zeros((GPU + 1, threads.count), np.int32)
        self._unacquired: list[tuple[Array, Array, Array]] = []  # what relaxed waits saw, as `Clocks.acquire` takes it
        self._inits: list[tuple[int, int]] = []  # the thread and the time of each mbarrier's
        self._init_fences: list[tuple[Array, Array]] = []  # threads, and the mbarriers that each has published
        self._has_fenced_inits = np.zeros(threads.count, bool)
        self._passed_by: dict[int, Array] = {}  # by named barrier: the clock of those who arrived and did not wait
        # Cluster barriers and mbarriers have two clocks: of the phase under way, and of the last complete one.
        self._clusters: tuple[Array, Array] | None = None
        self._under_way = self._complete = self.clocks.vectors(0)
        #: A try_wait or test_wait whose result the program drops. It may have given up, so it orders nothing.
        self.ignored_wait: Step | None = None
        #: Each mbarrier's column in the clocks.
        self.barrier_agents: list[int] = []
        self._ordinals: dict[int, int] = {}  # of mbarriers, by address
        self._commits: WeakKeyDictionary[events.AsyncStart, Array] = WeakKeyDictionary()  # what each will release
        self._committed = False

        machine.subscribe(events.WarpSync, self._warp_sync)
        machine.subscribe(events.WarpWide, self._warp_wide)
        machine.subscribe(events.AsyncStart, self._async_start)
        machine.subscribe(events.AsyncWait, self._async_wait)
        machine.subscribe(events.AsyncComplete, self._async_complete)
        machine.subscribe(events.Fence, self._fence)
        machine.subscribe_access(self._access, copies=None)
        machine.subscribe(events.MulticastAccess, self._multicast)
        machine.subscribe(events.BarrierArrive, self._barrier_arrive)
        machine.subscribe(events.BarrierComplete, self._barrier_complete)
        machine.subscribe(events.ClusterArrive, self._cluster_arrive)
        machine.subscribe(events.ClusterComplete, self._cluster_complete)
        machine.subscribe(events.ClusterWait, self._cluster_wait)
        machine.subscribe(events.MBarrierInit, self._mbarrier_init)
        machine.subscribe(events.MBarrierArrive, self._mbarrier_arrive)
        machine.subscribe(events.MBarrierComplete, self._mbarrier_complete)
        machine.subscribe(events.MBarrierWait, self._mbarrier_wait)

    def arrivals(self, barrier: MBarrier) -> Array:
        """The vector of all that its arrivals so far have released."""
        return self._under_way[barrier.number]

    def agents(self, step: Step, threads: Array) -> Array:
        """Who, to the clocks, makes these threads' accesses at a step."""
        return (self.clocks.warp_of if step in self.warp_wide else self.clocks.agent_of)[threads]

    def _warp_wide(self, event: events.WarpWide) -> None:
        self.warp_wide.add(self.machine.step)
        self.clocks.warp_wide.meet(event.group.index, self.machine.now)

    def _warp_sync(self, event: events.WarpSync) -> None:
        m, g = self.machine, event.group
        if event.orders_writes and event.masks is None:
            self.clocks.join_warps(g, m.now)
        elif event.orders_writes:
            self.clocks.join(g.ids, np.unique(g.rows << 32 | event.masks, return_inverse=True)[1], m.now)
        elif g.whole_warps or g.size == m.threads.live.reshape(-1, WARP)[g.ids[g.warp_starts] // WARP].sum():
            self.clocks.warp_reads.meet(g.index, m.now)

    def _async_start(self, event: events.AsyncStart) -> None:
        if event.unit == "tcgen05.commit":
            clocks, ids, now, self._committed = self.clocks, event.group.ids, self.machine.now, True
            vector = self._commits[event] = clocks.vectors(1)
            clocks.release(vector, np.zeros(1, np.intp), ids, now)
            vector[0, clocks.tensor_core_of[ids]] = now

    def _async_wait(self, event: events.AsyncWait) -> None:
        if event.unit == "wgmma":
            self.clocks.warp_reads.meet(event.group.index, self.machine.now)

    def _async_complete(self, event: events.AsyncComplete) -> None:
        if barrier := event.barrier:
            self._under_way[barrier.number, self.barrier_agents[barrier.number]] = self.machine.now
        elif event.operation.unit == "wgmma" and event.finished is not None:
            self.clocks.warpgroup_reads.meet(event.finished, event.operation.time)

    def _fence(self, event: events.Fence) -> None:
        m, clocks, ids, order = self.machine, self.clocks, event.group.ids, event.semantics.order
        if event.semantics.proxy != "generic":
            return
        if event.only == "mbarrier_init":
            self._publish_mbarriers(ids)
            return
        reach = REACH[event.semantics.scope]
        if order in ACQUIRES:
            self._acquired_at[: reach + 1, ids] = m.now
            waits, self._unacquired = self._unacquired, []
            for vectors, slots, waiting in waits:
                if (mine := np.isin(waiting, ids)).any():
                    clocks.acquire(vectors, slots[mine], waiting[mine])
                self._unacquired += [(vectors, slots[~mine], waiting[~mine])] * (not mine.all())
        fence = MemoryFence(m.step, clocks.snapshot(ids, m.now), reach, order == "sc")
        if order in ACQUIRES:
            self._flags.fence(fence)
        if order in RELEASES:
            if not self._fences:
                self._fences = Fences(clocks.first, np.zeros_like(self._acquired_at))
                self._last_fence = np.empty(self._acquired_at.shape, object)
            self._fences, self._last_fence[: reach + 1, ids] = self._fences.after(fence), fence

    def _publish_mbarriers(self, ids: Array) -> None:
        """fence.mbarrier_init orders nothing but the mbarrier.init instructions that are behind it."""
        threads, clocks = self.machine.threads, self.clocks
        self._has_fenced_inits[ids] = True
        makers, times = np.array(self._inits, np.intp).reshape(-1, 2).T
        numbers = np.arange(len(makers))
        starts, ends = (np.searchsorted(threads.cluster[ids], threads.cluster[makers], s) for s in ("left", "right"))
        numbers = numbers.repeat(ends - starts)
        fencing = ids[np.arange(len(numbers)) + (ends - np.cumsum(ends - starts))[numbers]]
        late = clocks.unordered(clocks.agent_of[makers[numbers]], times[numbers], fencing)
        self._init_fences.append((np.delete(fencing, late), np.delete(numbers, late)))

    def _access(self, event: events.Access) -> None:
        if event.semantics.order == "weak" or event.operation:
            return
        m, request = self.machine, event.request
        if request.space == "global":
            self._signal(event.kind, event.semantics, request.group, request.addresses)
        elif request.space == "shared":
            before = m.threads.first_cluster * m.threads.shape.cluster_size * m.shared.stride
            self._signal(event.kind, event.semantics, request.group, ~(request.offsets + before))

    def _multicast(self, event: events.MulticastAccess) -> None:
        for replica in range(event.replicas.count if event.semantics.order != "weak" else 0):
            addresses = event.replicas.first + replica * event.replicas.size + event.offsets
            self._signal(event.kind, event.semantics, event.group, addresses)

    def _signal(self, kind: events.Kind, semantics: events.Semantics, group: Group, locations: Array) -> None:
        m, first = self.machine, self.clocks.first
        signal = Signal(m.step, kind, semantics, m.now, group.ids + first, locations.copy(), self._acquired_at, first)
        if kind != "read" and (self._fences or semantics.order in RELEASES):
            signal.snapshot, signal.fences = self.clocks.snapshot(group.ids, m.now), self._fences
            signal.own = self._last_fence[:, group.ids] if self._fences else None
        self._flags.signal(signal)

    def _release_fenced(self, vectors: Array, slots: Array, ids: Array, reach: int) -> None:
        """A relaxed arrival releases what its thread's last fence did."""
        last = self._last_fence[reach, ids] if self._fences else np.empty(0, object)
        for fence in filter(None, dict.fromkeys(last.tolist())):
            theirs = last == fence
            positions = fence.snapshot.find(ids[theirs] + self.clocks.first)[0]
            for slot in np.unique(slots[theirs]).tolist():
                np.maximum(vectors[slot], fence.snapshot.vector(positions[slots[theirs] == slot]), out=vectors[slot])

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
        if event.semantics.order != "relaxed":
            clocks.release(under_way, clusters, group.ids, self.machine.now)
            return
        self._release_fenced(under_way, clusters, group.ids, CLUSTER)
        if self._committed:  # PTX lets any barrier hand tensor memory on.
            self._release_finished(under_way, clusters, group.ids)
        arriving = np.zeros(threads.count, bool)
        arriving[group.index] = True
        for fencing, numbers in self._init_fences:  # an mbarrier's own column stands for its initialisation too
            for number in np.unique(numbers[arriving[fencing]]).tolist():
                maker, time = self._inits[number]
                entry = threads.cluster[maker], self.barrier_agents[number]
                under_way[entry] = max(under_way[entry], time)

    def _cluster_complete(self, event: events.ClusterComplete) -> None:
        if self._clusters:
            self._clusters[1][event.clusters] = self._clusters[0][event.clusters]

    def _cluster_wait(self, event: events.ClusterWait) -> None:
        if self._clusters:
            self.clocks.acquire(self._clusters[1], self.machine.threads.cluster[event.group.index], event.group.ids)

    def _mbarrier_init(self, event: events.MBarrierInit) -> None:
        barriers, cluster_size = self.machine.mbarriers.all, self.machine.threads.shape.cluster_size
        self._inits += [(thread, self.machine.now) for thread in event.threads.tolist()]
        # CUTLASS's sm_100 GEMMs make one barrier after their last fence, for which ptxas emits only a NOP.
        if (fenced := self._has_fenced_inits[event.threads]).any():
            self._init_fences.append((event.threads[fenced], event.numbers[fenced]))
        for barrier in barriers[event.numbers[0] :]:
            ordinal = self._ordinals.setdefault(barrier.address, len(self._ordinals) % BARRIER_AGENTS)
            self.barrier_agents.append(
                self.clocks.per_cluster + barrier.block % cluster_size * BARRIER_AGENTS + ordinal
            )
        if len(barriers) > len(self._under_way):
            grown = [self.clocks.vectors(2 * len(barriers)) for _ in range(2)]  # unused pages cost nothing
            for new, old in zip(grown, (self._under_way, self._complete), strict=True):
                new[: event.numbers[0]] = old[: event.numbers[0]]
            self._under_way, self._complete = grown

    def _mbarrier_arrive(self, event: events.MBarrierArrive) -> None:
        clocks, ids = self.clocks, event.threads
        if event.by:
            self._under_way[event.numbers] = np.maximum(self._under_way[event.numbers], self._commits[event.by])
            return
        if event.semantics.order != "relaxed":
            clocks.release(self._under_way, event.numbers, ids, self.machine.now)
            return
        self._release_fenced(self._under_way, event.numbers, ids, CTA)
        self._release_finished(self._under_way, event.numbers, ids)

    def _release_finished(self, vectors: Array, slots: Array, ids: Array) -> None:
        """What needs no release: reads that have returned, and tcgen05's operations that are known to be complete."""
        clocks, agents = self.clocks, self.clocks.agent_of[ids]
        if self._committed:
            clocks.relay(vectors, slots, ids)
        for scope in (clocks.warp_reads, clocks.warpgroup_reads):
            np.maximum.at(vectors, (slots, scope.column_of[agents]), scope.met_at[ids])
        np.maximum.at(vectors, (slots, clocks.warp_reads.column_of[agents]), clocks.warp.met_at[ids])

    def _mbarrier_wait(self, event: events.MBarrierWait) -> None:
        if not idioms.of(self.machine.program).is_heeded(self.machine.step):
            self.ignored_wait = self.machine.step
            return
        if event.semantics.order != "relaxed":
            self.clocks.acquire(self._complete, event.numbers, event.threads)
            return
        # The barrier's own copies have landed, and the products of its commits. The rest takes a fence.
        numbers, slots = np.unique(event.numbers, return_inverse=True)
        seen, landed = self._complete[numbers], self.clocks.vectors(len(numbers))
        for columns in (slice(self.clocks.warp_reads.column_of[0], None), self.clocks.tensor_cores):
            landed[:, columns] = seen[:, columns]
        entries = np.arange(len(numbers)), np.array(self.barrier_agents)[numbers]
        landed[entries] = seen[entries]
        self.clocks.acquire(landed, slots, event.threads)
        self._unacquired.append((seen, slots, event.threads))
        if len(self._unacquired) > _UNACQUIRED:
            self.clocks.acquire(*self._unacquired.pop(0))

    def _mbarrier_complete(self, event: events.MBarrierComplete) -> None:
        self._complete[event.barrier.number] = self._under_way[event.barrier.number]
