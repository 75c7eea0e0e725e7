"""`x += 1` on volatile global memory, when another thread's update comes between the load and the store.

PTX calls no pair of strong accesses a race, and a lock may guard volatile data with too few fences. So this check asks
nothing of their order. It reports only an update that this run did lose, which none does inside a lock.
"""

from __future__ import annotations

import numpy as np

from workbench.sim.checks import advice
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.signals import GPU
from workbench.sim.machine import events
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array

_ADDRESS, _RIVAL, _STEP, _TIME = range(4)


class LostUpdates:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        #: By load, [field, thread]: the address whose store is still to come, and who has stored there since, or -1.
        self._open: dict[Step, Array] = {}

    def access(self, event: events.Access, region: Region) -> None:
        m, request = self.machine, event.request
        updates = idioms.of(m.program).updates
        if m.step in updates:
            self._store(updates[m.step], request.threads, request.addresses.astype(np.int64), region)
        elif m.step in updates.values():
            if m.step not in self._open:
                self._open[m.step] = np.full((4, m.threads.count), -1, np.int64)
            state = self._open[m.step]
            state[_ADDRESS, request.threads], state[_RIVAL, request.threads] = request.addresses, -1

    def _store(self, load: Step, threads: Array, addresses: Array, region: Region) -> None:
        m = self.machine
        if load not in self._open:
            return
        own = self._open[load]
        mine = own[_ADDRESS, threads] == addresses
        threads, addresses = threads[mine], addresses[mine]
        if not len(threads):
            return
        places, first = np.unique(addresses, return_index=True)
        own[_ADDRESS, threads[first]] = -1  # of those who store to one address at once, the first is in time
        for state in self._open.values():
            waiting = np.flatnonzero(state[_ADDRESS] >= 0)
            nearest = np.searchsorted(places, state[_ADDRESS, waiting]).clip(max=len(places) - 1)
            rivals = threads[first[nearest]]
            overtaken = (places[nearest] == state[_ADDRESS, waiting]) & (rivals != waiting)
            state[_RIVAL, waiting[overtaken]] = rivals[overtaken]
            state[_STEP:, waiting[overtaken]] = [[m.step.index], [m.now]]
        own[_ADDRESS, threads] = -1
        for i in np.flatnonzero(own[_RIVAL, threads] >= 0)[:1].tolist():
            thread, address = int(threads[i]), int(addresses[i])
            rival, step, time = own[_RIVAL:, thread].tolist()
            start = m.threads.first_cluster * m.threads.shape.cluster_size * m.threads.shape.slots
            earlier = advice.Party(m.program.steps[step], start + rival, time, "write", GPU)
            later = advice.Party(m.step, start + thread, m.now, "write", GPU)
            advice.report_lost_update(m, earlier, later, region.place(address), address)
