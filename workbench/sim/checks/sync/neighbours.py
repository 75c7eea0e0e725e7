"""A block may touch another's shared memory only while that block is certain to be running."""

from __future__ import annotations

import numpy as np

from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import firsts

_END_CURE = "Run a cluster barrier before any block of the cluster exits."


class Neighbours:
    def __init__(self, machine: Machine) -> None:
        if machine.threads.shape.cluster_size == 1:
            return
        self.machine = machine
        self.clocks = clocks = machine.part(Synchronization).clocks
        blocks = machine.threads.blocks
        self._touched_at = clocks.vectors(blocks)  # by each agent of the cluster
        self._touched_by = clocks.vectors(blocks)  # the step
        self._known_at_exit = clocks.vectors(blocks)
        self._has_met = np.zeros((machine.threads.count, machine.threads.shape.cluster_size), bool)  # by rank
        machine.subscribe(events.ClusterAddress, self._touch)
        machine.subscribe(events.ThreadExit, self._thread_exit)
        machine.subscribe(events.BlockExit, self._block_exit)

    def _touch(self, event: events.ClusterAddress) -> None:
        m, threads, ids, blocks = self.machine, self.machine.threads, event.threads, event.blocks
        remote = blocks != threads.block[ids]
        if not remote.any():
            return
        ids, blocks = ids[remote], blocks[remote]
        running = m.live_in_block[blocks] > 0
        ranks = blocks % threads.shape.cluster_size
        if not (started := self._has_met[ids, ranks]).all():
            started = self._has_met[ids, ranks] = self.clocks.knows_of_block(ids, ranks)
        if not (running & started).all():
            i = int(np.argmin(running & started))
            thread, target = int(ids[i]), threads.block_name(int(blocks[i]) * threads.shape.slots)
            summary = f"{threads.name(thread)} touches the shared memory of {target}, which "
            if running[i]:
                cure = "Run a cluster barrier before the first access to another block."
                m.report(m.fault("race", summary + "may not have started.", thread, cure=cure))
            else:
                m.report(m.fault("early-exit", summary + "has exited.", thread, cure=_END_CURE))
        if ".async" not in m.step.instruction.opcode:  # for a copy, its block's wait is checked instead
            entries = blocks, self.clocks.agent_of[ids]
            self._touched_at[entries], self._touched_by[entries] = m.now, m.step.index

    def _thread_exit(self, event: events.ThreadExit) -> None:
        m, group = self.machine, event.group
        self.clocks.release(self._known_at_exit, m.threads.block[group.index], group.ids, m.now)

    def _block_exit(self, event: events.BlockExit) -> None:
        m, threads, clocks, group = self.machine, self.machine.threads, self.clocks, event.group
        for block in event.blocks:
            known, touched = self._known_at_exit[block], self._touched_at[block, : clocks.per_cluster]
            known = clocks.with_flags(known, int(block) * threads.shape.slots)
            late = np.flatnonzero(touched > clocks.columns.threads(known))
            for agent in late[firsts(self._touched_by[block, late])].tolist():
                thread = int(group.ids[np.argmax(threads.block[group.index] == block)])
                other = thread - int(clocks.agent_of[thread]) + agent
                step = m.program.steps[self._touched_by[block, agent]]
                summary = (
                    f"{threads.block_name(thread)} exits, though {threads.name(other)} may still be touching its "
                    f"shared memory at {m.line_of(step)}."
                )
                m.report(m.fault("early-exit", summary, thread, other=(step, other), cure=_END_CURE))
