"""fence.proxy.async. TMA and wgmma see an ordinary store only if one lies on the way from the store to them."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from workbench.sim.checks.ordering.clocks import Snapshot
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array

_KEPT = 64  # fences of a batch. A store before one that was dropped counts as fenced.
_FOLLOWED = 8  # readers of one instruction for which a fence is looked for in third threads


class _Fences(deque[Snapshot]):
    dropped_at = 0


def _global_fences(launch: Launch) -> dict[int, _Fences]:
    """By the first thread of their batch."""
    return defaultdict(_Fences)


class ProxyFences:
    """A batch's one, as `machine.part(ProxyFences)`."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.clocks = machine, machine.part(Synchronization).clocks
        self._flags = machine.launch.part(Flags)
        self._fences = {"shared": defaultdict[int, _Fences](_Fences), "global": machine.launch.part(_global_fences)}
        machine.subscribe(events.Fence, self._fence)

    def _fence(self, event: events.Fence) -> None:
        if event.semantics.proxy == "async":
            snapshot = self.clocks.snapshot(event.group.ids, self.machine.now)
            for space in [event.only.removesuffix("::cluster")] if event.only else self._fences:
                fences = self._fences[space][self.clocks.first]
                fences.append(snapshot)
                if len(fences) > _KEPT:
                    fences.dropped_at = fences.popleft().time

    def unfenced(self, space: str, batch: int, writers: Array, times: Array, agents: Array, readers: Array) -> Array:
        """The positions of the stores that no fence carries to their readers, which are threads of this batch.

        The writers go by their numbers in the launch, and are of the batch that starts at the thread `batch`.
        `agents` are their stores', in the clocks.
        """
        clocks, theirs, ours = self.clocks, self._fences[space][batch], self._fences[space][self.clocks.first]
        if ours is not theirs and ours.dropped_at:
            return np.zeros(0, np.intp)
        left = np.flatnonzero(times > theirs.dropped_at)
        earliest = times.min()
        fences = [fence for fence in theirs if fence.time > earliest]
        for fence in fences:
            if not len(left):
                return left
            # In the writer's own thread, and behind the reader.
            covered = np.flatnonzero(fence.find(writers[left])[1] & (times[left] < fence.time))
            mine = left[covered]
            late = clocks.unordered_in_launch(writers[mine], np.full(len(mine), fence.time), readers[mine])
            left = np.delete(left, np.delete(covered, late))
            if ours is theirs and len(left):  # In the reader's own thread, after a barrier.
                left = left[~fence.knew(readers[left] + clocks.first, writers[left], times[left], agents[left])]
        for count, reader in enumerate(np.unique(readers[left]).tolist()):
            mine = left[readers[left] == reader]
            for fence in fences if ours is theirs else [*fences, *ours]:
                size = len(fence.threads)
                late = clocks.unordered_in_launch(fence.threads, np.full(size, fence.time), np.full(size, reader))
                if len(mine) and len(late) < size:
                    knowledge = self._flags.knowledge(fence, np.delete(np.arange(size), late))
                    mine = mine[~self._flags.covers(knowledge, fence, writers[mine], times[mine], agents[mine])]
            if len(mine) or count == _FOLLOWED:
                return mine
        return left[:0]
