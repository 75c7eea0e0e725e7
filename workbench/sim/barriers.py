"""The hardware's barriers: sixteen named ones in each block, and one in each cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.threads import WARP, Array, Group, run_starts

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

PER_BLOCK = 16
_RUNNING, _ARRIVED, _COUNTED, _RELEASED = range(4)


class Barriers:
    """A barrier counts whole warps. A warp is counted once all its live lanes have arrived."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        count, barriers = machine.threads.count, machine.threads.blocks * PER_BLOCK
        self._state = np.zeros(count, np.int8)
        self._barrier = np.zeros(count, np.intp)  # block * 16 + name
        self._waits = np.zeros(count, bool)
        self._site = np.zeros(count, np.int32)  # the step, where the instruction demands one for the whole warp
        self._votes = np.zeros(count, bool)
        self._counted = np.zeros(barriers, np.int64)
        self._expected = np.zeros(barriers, np.int64)  # 0 for the whole block
        self._live_before = np.zeros(machine.threads.blocks, np.int64)  # at each block's previous barrier
        self._known: dict[int, Array] = {}  # the vector clock of those who arrived and did not wait
        #: For a thread that leaves a barrier: how many took part, and how many of them voted true.
        self.voters, self.ayes = np.zeros(count, np.int32), np.zeros(count, np.int32)

    def pass_together(self, group: Group) -> bool:
        """The usual __syncthreads(): if every live thread of the batch is here, all go on at once."""
        m = self.machine
        if group.size != m.threads.live_count or self._counted.any() or self._state.any():
            return False
        self._order_blocks(np.arange(m.threads.blocks))
        m.effects += 1
        return True

    def arrive(self, group: Group, names: Array, counts: Array, waits: bool, aligned: bool, votes: Array) -> Array:
        """Enter the threads that have not arrived yet, and say which may leave."""
        m = self.machine
        if (fresh := self._state[group.index] == _RUNNING).any():
            ids, names, counts = group.ids[fresh], names[fresh], counts[fresh]
            if (bad := (names >= PER_BLOCK) | (counts % WARP != 0)).any():
                i = int(np.argmax(bad))
                summary = f"{m.threads.name(int(ids[i]))} uses barrier {names[i]} with a count of {counts[i]}."
                cure = "A block has barriers 0 to 15, and a count must be a multiple of 32."
                raise m.fault("barrier", summary, int(ids[i]), cure=cure)
            barriers = m.threads.block[ids] * PER_BLOCK + names
            self._state[ids], self._barrier[ids], self._waits[ids] = _ARRIVED, barriers, waits
            self._site[ids], self._votes[ids] = m.step.index if aligned else -1, votes[fresh]
            self._expected[barriers] = counts
            m.effects += 1
            if m.trace and not waits:
                m.trace.named_barriers(m, ids, "arrive", names)
        self._count_warps()
        self._complete()
        released = self._state[group.index] == _RELEASED
        if m.trace and waits:
            blocked = group.ids[fresh & ~released]
            m.trace.named_barriers(m, blocked, "block", self._barrier[blocked] % PER_BLOCK)
        self._state[group.ids[released]] = _RUNNING
        return released

    def describe(self, group: Group) -> str:
        thread = int(group.ids[0])
        barrier = int(self._barrier[thread])
        if self._state[thread] == _ARRIVED:
            return f"the rest of its warp to reach barrier {barrier % PER_BLOCK}"
        return (
            f"barrier {barrier % PER_BLOCK}: {self._counted[barrier]} of {self._needed()[barrier]} threads have arrived"
        )

    def _count_warps(self) -> None:
        m = self.machine
        arrived = (self._state == _ARRIVED).reshape(-1, WARP)
        whole = arrived.any(axis=1) & (arrived | ~m.threads.live.reshape(-1, WARP)).all(axis=1)
        ids = np.flatnonzero(arrived & whole[:, None])
        if not len(ids):
            return
        first, barriers = run_starts(ids // WARP), self._barrier[ids]
        if m.checks and (split := run_starts(self._site[ids], barriers) & ~first).any():
            thread, neighbour = (int(ids[np.argmax(split) - back]) for back in (0, 1))
            here, there = (
                m.program.steps[self._site[t]] if self._site[t] >= 0 else m.step for t in (thread, neighbour)
            )
            summary = (
                f"{m.threads.name(thread)} is at the barrier at {m.line_of(here)}, while {m.threads.name(neighbour)}, "
                f"in the same warp, is at the one at {m.line_of(there)}."
            )
            raise m.fault("divergence", summary, thread, step=here, other=(there, neighbour))
        self._state[ids] = np.where(self._waits[ids], _COUNTED, _RELEASED)
        np.add.at(self._counted, barriers[first], WARP)

        # Several warps may each use one name with a count of 32. Each is then a barrier of its own.
        if (alone := self._expected[barriers] == WARP).any():
            self._counted[barriers[alone]] = 0
            self._release(ids[alone], ids[alone] // WARP, [])
        if m.checks and (passing := ~self._waits[ids] & ~alone).any():
            names, slots = np.unique(barriers[passing], return_inverse=True)
            vectors = m.checks.clocks.vectors(len(names))
            m.checks.clocks.release(vectors, slots, ids[passing], m.now)
            for name, vector in zip(names.tolist(), vectors, strict=True):
                self._known[name] = np.maximum(vector, self._known.get(name, 0))

    def _needed(self) -> Array:
        threads = self.machine.threads
        live_warps = threads.live.reshape(threads.blocks, -1, WARP).any(axis=2).sum(axis=1)
        return np.where(self._expected > 0, self._expected, live_warps.repeat(PER_BLOCK) * WARP)

    def _complete(self) -> None:
        m, needed = self.machine, self._needed()
        full = (self._counted > 0) & (self._counted >= needed)
        if not full.any():
            return
        if (over := full & (self._counted > needed) & (self._expected > 0)).any():
            barrier = int(np.argmax(over))
            thread = int(np.flatnonzero(self._barrier == barrier)[-1])
            summary = (
                f"{self._counted[barrier]} threads of {m.threads.block_name(thread)} arrive together at barrier "
                f"{barrier % PER_BLOCK}, whose count is {needed[barrier]}. Which of them meet is left to chance."
            )
            raise m.fault(
                "barrier", summary, thread, cure="Give each group of warps its own barrier, or raise the count."
            )
        ids = np.flatnonzero((self._state == _COUNTED) & full[self._barrier])
        names = np.flatnonzero(full)
        self._counted[full] = 0
        if m.trace:
            for block, name in (divmod(barrier, PER_BLOCK) for barrier in names.tolist()):
                m.trace.add(m, "barrier", "complete", None, block, barrier=name)
        self._release(ids, self._barrier[ids], names.tolist())

    def _release(self, ids: Array, teams: Array, barriers: list[int]) -> None:
        m = self.machine
        known = {barrier: self._known.pop(barrier) for barrier in barriers if barrier in self._known}
        if not len(ids):
            return
        self._state[ids] = _RELEASED
        names, slots, sizes = np.unique(teams, return_inverse=True, return_counts=True)
        self.voters[ids], self.ayes[ids] = sizes[slots], np.bincount(slots, self._votes[ids])[slots]
        if m.checks is None:
            return
        if barriers and not known and (sizes == m.live_in_block[names // PER_BLOCK]).all():
            self._order_blocks(names // PER_BLOCK)
            return
        vectors = m.checks.clocks.vectors(len(names))
        for slot, name in enumerate(names.tolist()):
            vectors[slot] = known.get(name, 0)
        m.checks.clocks.release(vectors, slots, ids, m.now)
        m.checks.clocks.acquire(vectors, slots, ids)

    def _order_blocks(self, blocks: Array) -> None:
        m = self.machine
        if m.checks:
            live, before = m.live_in_block[blocks], self._live_before[blocks]
            if ((before > 0) & (live > 0) & ((before - live) % WARP != 0)).any():
                m.warn(
                    "some lanes of a warp that took part in an earlier barrier skip this one and exit. "
                    "Every thread of the block must reach a __syncthreads() that any of them reaches."
                )
            self._live_before[blocks] = live
            m.checks.clocks.join_blocks(blocks, m.now)
            if m.threads.shape.cluster_size == 1:
                m.checks.races.settle(None if len(blocks) == m.threads.blocks else np.isin(m.threads.block, blocks))


class ClusterBarriers:
    """barrier.cluster, whose arrival and wait are two instructions."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        threads = machine.threads
        self._clusters = threads.blocks // threads.shape.cluster_size
        self._arrivals = np.zeros(threads.count, np.int64)
        self._phase = np.zeros(self._clusters, np.int64)
        self._publishes = np.zeros(threads.count, bool)
        self._vectors: tuple[Array, Array] | None = None  # of the phase under way, and of the last complete one

    def fence_inits(self, group: Group) -> None:
        """After fence.mbarrier_init or any wider fence, even a relaxed arrival publishes."""
        self._publishes[group.index] = True

    def arrive(self, group: Group, relaxed: bool) -> None:
        m = self.machine
        clusters = m.threads.cluster[group.index]
        self._advance()
        if (twice := self._arrivals[group.index] > self._phase[clusters]).any():
            thread = int(group.ids[np.argmax(twice)])
            summary = f"{m.threads.name(thread)} arrives at the cluster's barrier twice, with no wait between."
            raise m.fault(
                "barrier", summary, thread, cure="Pair each barrier.cluster.arrive with a barrier.cluster.wait."
            )
        self._arrivals[group.index] += 1
        m.launch.memory.aliases.signal(m, group.ids)
        m.effects += 1
        if m.checks:
            clocks = m.checks.clocks
            self._vectors = self._vectors or (clocks.vectors(self._clusters), clocks.vectors(self._clusters))
            # A relaxed arrival shows that the block has started, which time 1 stands for, and orders nothing more.
            place = clusters, clocks.agent_of[group.index]
            self._vectors[0][place] = np.maximum(self._vectors[0][place], 1)
            if (releasing := self._publishes[group.index] | (not relaxed)).any():
                clocks.release(self._vectors[0], clusters[releasing], group.ids[releasing], m.now)
            self._publishes[group.index] = False

    def passed(self, group: Group) -> Array:
        self._advance()
        arrivals = self._arrivals[group.index]
        return (arrivals > 0) & (arrivals <= self._phase[self.machine.threads.cluster[group.index]])

    def leave(self, group: Group) -> None:
        m = self.machine
        m.launch.memory.aliases.observe(m, group.ids)
        if m.checks and self._vectors:
            m.checks.clocks.acquire(self._vectors[1], m.threads.cluster[group.index], group.ids)

    def describe(self, group: Group) -> str:
        threads = self.machine.threads
        cluster = threads.cluster[group.ids[0]]
        members = threads.live & (threads.cluster == cluster)
        arrived = np.count_nonzero(self._arrivals[members] > self._phase[cluster])
        return f"the cluster's barrier: {arrived} of {np.count_nonzero(members)} threads have arrived"

    def _advance(self) -> None:
        arrived = self._arrivals.reshape(self._clusters, -1) > self._phase[:, None]
        live = self.machine.threads.live.reshape(self._clusters, -1)
        complete = arrived.any(axis=1) & (arrived | ~live).all(axis=1)
        self._phase += complete
        if self._vectors:
            self._vectors[1][complete] = self._vectors[0][complete]
