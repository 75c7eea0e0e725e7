"""A warp stays together at a named barrier, and whoever uses an mbarrier knows that it has been initialised."""

import numpy as np

from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, run_starts


class BarrierUse:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.clocks = machine, machine.part(Synchronization).clocks
        self._live_before = np.zeros(machine.threads.blocks, np.int64)  # at each block's previous barrier
        self._inits = np.zeros((0, 3), np.int64)  # the thread, time and step of each mbarrier's initialisation
        machine.subscribe(events.BarrierArrive, self._arrive)
        machine.subscribe(events.BarrierComplete, self._complete)
        machine.subscribe(events.MBarrierInit, self._initialize)
        machine.subscribe(events.MBarrierUse, self._use)

    def _arrive(self, event: events.BarrierArrive) -> None:
        m = self.machine
        if (split := run_starts(event.steps, event.barriers) & ~run_starts(event.threads // WARP)).any():
            pair = np.argmax(split) - np.arange(2)
            thread, neighbour = event.threads[pair].tolist()
            here, there = (m.program.steps[index] if index >= 0 else m.step for index in event.steps[pair])
            summary = (
                f"{m.threads.name(thread)} is at the barrier at {m.line_of(here)}, while {m.threads.name(neighbour)}, "
                f"in the same warp, is at the one at {m.line_of(there)}."
            )
            m.report(m.fault("divergence", summary, thread, step=here, other=(there, neighbour)))

    def _complete(self, event: events.BarrierComplete) -> None:
        if event.blocks is None:
            return
        live, before = self.machine.live_in_block[event.blocks], self._live_before[event.blocks]
        if ((before > 0) & (live > 0) & ((before - live) % WARP != 0)).any():
            self.machine.warn(
                "some lanes of a warp that took part in an earlier barrier skip this one and exit. "
                "Every thread of the block must reach a __syncthreads() that any of them reaches."
            )
        self._live_before[event.blocks] = live

    def _initialize(self, event: events.MBarrierInit) -> None:
        m = self.machine
        self._inits = np.concatenate([self._inits, [(thread, m.now, m.step.index) for thread in event.threads]])

    def _use(self, event: events.MBarrierUse) -> None:
        m = self.machine
        makers, times, steps = self._inits[event.numbers].T
        late = self.clocks.unordered(self.clocks.agent_of[makers], times, event.threads)
        if len(late):  # fence.mbarrier_init publishes it in the barrier's own column
            agents = np.array(m.part(Synchronization).barrier_agents)[event.numbers[late]]
            late = late[self.clocks.unordered(agents, times[late], event.threads[late])]
        for i in late[:1]:
            thread, maker, step = int(event.threads[i]), int(makers[i]), m.program.steps[steps[i]]
            address = m.mbarriers.all[event.numbers[i]].address
            summary = (
                f"{m.threads.name(thread)} uses the mbarrier at {m.shared_name(address)}, which "
                f"{m.threads.name(maker)} initialised at {m.line_of(step)}, and nothing orders the two."
            )
            cure = "Put __syncthreads() after mbarrier.init, or a cluster barrier if other blocks use it."
            m.report(m.fault("race", summary, thread, address=address, other=(step, maker), cure=cure))
