"""The hardware's barriers: sixteen named ones in each block, and one in each cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.machine.events import (
    BarrierArrive,
    BarrierComplete,
    BarrierWait,
    ClusterArrive,
    ClusterComplete,
    Semantics,
)
from workbench.sim.machine.threads import WARP, Array, Group, run_starts

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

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
        self._passed_by = np.zeros(barriers, bool)  # whether any have arrived without waiting
        #: For a thread that leaves a barrier: how many took part, and how many of them voted true.
        self.voters, self.ayes = np.zeros(count, np.int32), np.zeros(count, np.int32)

    def pass_together(self, group: Group) -> bool:
        """The usual __syncthreads(): if every live thread of the batch is here, all go on at once."""
        m = self.machine
        if group.size != m.threads.live_count or self._counted.any() or self._state.any():
            return False
        m.emit(BarrierComplete(group.ids, m.threads.block[group.index], [], np.arange(m.threads.blocks)))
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
        self._count_warps()
        self._complete()
        released = self._state[group.index] == _RELEASED
        if waits and m.wants(BarrierWait) and len(blocked := group.ids[fresh & ~released]):
            m.emit(BarrierWait(blocked, self._barrier[blocked] % PER_BLOCK, passed=False))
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
        counts, waits = self._expected[barriers], self._waits[ids]
        m.emit(BarrierArrive(ids, barriers, counts, waits, self._site[ids]))
        self._state[ids] = np.where(waits, _COUNTED, _RELEASED)
        np.add.at(self._counted, barriers[first], WARP)

        # Several warps may each use one name with a count of 32. Each is then a barrier of its own.
        if (alone := counts == WARP).any():
            self._counted[barriers[alone]] = 0
            self._release(ids[alone], ids[alone] // WARP, [])
        self._passed_by[barriers[~waits & ~alone]] = True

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
        self._release(ids, self._barrier[ids], names.tolist())

    def _release(self, ids: Array, teams: Array, barriers: list[int]) -> None:
        m = self.machine
        self._state[ids] = _RELEASED
        names, slots, sizes = np.unique(teams, return_inverse=True, return_counts=True)
        self.voters[ids], self.ayes[ids] = sizes[slots], np.bincount(slots, self._votes[ids])[slots]
        whole = (
            barriers and not self._passed_by[barriers].any() and (sizes == m.live_in_block[names // PER_BLOCK]).all()
        )
        self._passed_by[barriers] = False
        m.emit(BarrierComplete(ids, teams, barriers, names // PER_BLOCK if whole else None))


class ClusterBarriers:
    """barrier.cluster, whose arrival and wait are two instructions."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        threads = machine.threads
        self._clusters = threads.blocks // threads.shape.cluster_size
        self._arrivals = np.zeros(threads.count, np.int64)
        self._phase = np.zeros(self._clusters, np.int64)

    def arrive(self, group: Group, semantics: Semantics) -> None:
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
        m.effects += 1
        m.emit(ClusterArrive(group, semantics))

    def passed(self, group: Group) -> Array:
        self._advance()
        arrivals = self._arrivals[group.index]
        return (arrivals > 0) & (arrivals <= self._phase[self.machine.threads.cluster[group.index]])

    def describe(self, group: Group) -> str:
        threads = self.machine.threads
        cluster = threads.cluster[group.ids[0]]
        members = threads.live & (threads.cluster == cluster)
        arrived = np.count_nonzero(self._arrivals[members] > self._phase[cluster])
        return f"the cluster's barrier: {arrived} of {np.count_nonzero(members)} threads have arrived"

    def _advance(self) -> None:
        arrived = self._arrivals.reshape(self._clusters, -1) > self._phase[:, None]
        live = self.machine.threads.live.reshape(self._clusters, -1)
        complete = np.asarray(arrived.any(axis=1) & (arrived | ~live).all(axis=1))
        if complete.any():
            self._phase += complete
            self.machine.emit(ClusterComplete(complete))
