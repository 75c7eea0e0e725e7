"""Warps stay together at a barrier, and blocks in a loop that has one. Users of an mbarrier know that it exists."""

from collections import defaultdict

import numpy as np

from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, run_starts


class BarrierUse:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.clocks = machine, machine.part(Synchronization).clocks
        self._live_before = np.zeros(machine.threads.blocks, np.int64)  # at each block's previous barrier
        self._sites = np.full(machine.threads.count, -1)  # each thread's last barrier, if a __syncthreads()
        #: For each __syncthreads() of the source, the step at which each thread last passed it, or -1.
        self._met: dict[object, Array] = {}
        self._visited: dict[int, Array] = defaultdict(lambda: np.zeros(machine.threads.count, bool))  # by step
        #: For each mbarrier: the thread, time and step of its initialisation, and its own column in the clocks.
        self._inits = np.zeros((4, 0), np.int64)
        machine.subscribe(events.BarrierArrive, self._arrive)
        machine.subscribe(events.BarrierComplete, self._complete)
        machine.subscribe(events.MBarrierInit, self._initialize)
        machine.subscribe(events.MBarrierUse, self._use)

    def _arrive(self, event: events.BarrierArrive) -> None:
        m = self.machine
        self._sites[event.threads] = np.where(event.counts == 0, event.steps, -1)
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
        if event.barriers:
            sites = self._sites[event.threads]
            copies: dict[object, list[int]] = defaultdict(list)  # a compiler may give each role its own
            for site in np.unique(sites[sites >= 0]).tolist():
                copies[self.machine.program.steps[site].instruction.location].append(site)
            for same in copies.values():
                theirs = np.isin(sites, same)
                self._pass(same[0], event.threads[theirs], sites[theirs])
        else:
            self._pass(self.machine.step.index, event.threads, self.machine.step.index)
        live, before = self.machine.live_in_block[event.blocks], self._live_before[event.blocks]
        if ((before > 0) & (live > 0) & ((before - live) % WARP != 0)).any():
            self.machine.warn(
                "some lanes of a warp that took part in an earlier barrier skip this one and exit. "
                "Every thread of the block must reach a __syncthreads() that any of them reaches."
            )
        self._live_before[event.blocks] = live

    def _pass(self, site: int, threads: Array, copies: Array | int) -> None:
        """Some of the threads that last passed a __syncthreads() must not come back to it without the others."""
        m, step = self.machine, self.machine.program.steps[site]
        if step.name != "bar" and "aligned" not in step.instruction.opcode:
            return
        if (place := step.instruction.location) not in self._met:
            self._met[place] = np.full((m.threads.blocks, m.threads.shape.slots), -1, np.int32)
        before = self._met[place]
        if len(threads) == m.threads.count and isinstance(copies, int):
            before.fill(site)
            self._visited[site].fill(True)
            return
        here = np.zeros(before.shape, bool)
        here.ravel()[threads] = True
        blocks = np.asarray(here.any(axis=1))
        absent = (before >= 0) & ~here & (blocks & ~(here & (before < 0)).any(axis=1))[:, None]
        missing = int(np.argmax(absent))
        thread = int(threads[np.argmax(m.threads.block[threads] == m.threads.block[missing])])
        # Threads with different numbers of turns go through a partly unrolled loop at different copies of its barrier.
        unrolled = before.flat[thread] == before.flat[missing] != site and not self._visited[site][missing]
        self._visited[site][threads] = True
        before[blocks] = -1
        before.ravel()[threads] = copies
        if not absent.any() or (unrolled and not m.threads.live[missing]):  # no different from a return between two
            return
        other = m.program.steps[self._sites[missing]] if m.threads.live[missing] and self._sites[missing] >= 0 else None
        summary = (
            f"{m.threads.name(thread)} comes back to this __syncthreads(), but {m.threads.name(missing)} has left "
            f"the loop{f', and is at the barrier at {m.line_of(other)}' if other else ''}."
        )
        cure = "Give every thread of the block the same number of turns, and guard the work inside the loop."
        m.report(m.fault("divergence", summary, thread, step=step, other=other and (other, missing), cure=cure))

    def _initialize(self, event: events.MBarrierInit) -> None:
        m = self.machine
        columns = m.part(Synchronization).barrier_agents[event.numbers[0] :]
        self._inits = np.hstack([self._inits, np.broadcast_arrays(event.threads, m.now, m.step.index, columns)])

    def _use(self, event: events.MBarrierUse) -> None:
        m = self.machine
        makers, times, steps, columns = self._inits.take(event.numbers, axis=1)
        late = self.clocks.unordered(self.clocks.agent_of[makers], times, event.threads)
        if len(late):  # fence.mbarrier_init publishes it in the barrier's own column
            late = late[self.clocks.unordered(columns[late], times[late], event.threads[late])]
        for i in late[:1]:
            thread, maker, step = int(event.threads[i]), int(makers[i]), m.program.steps[steps[i]]
            address = m.mbarriers.all[event.numbers[i]].address
            summary = (
                f"{m.threads.name(thread)} uses the mbarrier at {m.shared_name(address)}, which "
                f"{m.threads.name(maker)} initialised at {m.line_of(step)}, and nothing orders the two."
            )
            cure = "Put __syncthreads() after mbarrier.init, or a cluster barrier if other blocks use it."
            m.report(m.fault("race", summary, thread, address=address, other=(step, maker), cure=cure))
