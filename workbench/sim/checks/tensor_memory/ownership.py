"""A block uses only the columns that it holds, and frees them all. A warp stays in its own lanes."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from workbench.layout import TMEM_LANES
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.memory.tensor_memory import Allocation, TensorMemory
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP

_LANES_CURE = (
    "A warp's quarter follows from its index in the block, whatever its role: start at lane 32 * (warp % 4), and put "
    "the lane above bit 16 of the address."
)


def spanned(columns: range) -> str:
    return f"column {columns.start}" if len(columns) == 1 else f"columns {columns.start} to {columns[-1]}"


class Ownership:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._freed: dict[int, list[Allocation]] = defaultdict(list)
        self._last: dict[int, Allocation] = {}
        self._relinquished: dict[int, tuple[Step, int]] = {}
        machine.subscribe(events.TensorAllocation, self._allocation)
        machine.subscribe(events.TensorAccess, self._access)
        machine.subscribe(events.WarpAddress, self._lanes)
        machine.subscribe(events.BlockExit, self._exit)

    def _allocation(self, event: events.TensorAllocation) -> None:
        m, thread, columns = self.machine, event.thread, event.columns
        block, who = int(m.threads.block[thread]), m.threads.name(thread)
        if event.action == "relinquish":
            self._relinquished[block] = m.step, thread
        elif event.action == "dealloc":
            cure = "Let one warp free each allocation once, with the address and the count that it had."
            self._check_held(block, columns, thread, "frees", cure)
            self._freed[block].append(Allocation(columns, m.step, thread))
        else:
            if earlier := self._relinquished.get(block):
                summary = (
                    f"{who} allocates tensor memory, which its block gave up the right to at {m.line_of(earlier[0])}."
                )
                cure = "Run tcgen05.relinquish_alloc_permit after the last allocation."
                m.report(m.fault("tensor-memory", summary, thread, other=earlier, cure=cure))
            if (last := self._last.get(block)) and len(last.columns) < len(columns):
                summary = (
                    f"{who} allocates {len(columns)} columns, after only {len(last.columns)} at {m.line_of(last.step)}."
                )
                cure = "PTX lets no allocation be larger than the one before it. Make the largest first."
                m.report(m.fault("tensor-memory", summary, thread, other=(last.step, last.thread), cure=cure))
            self._last[block] = Allocation(columns, m.step, thread)
            if len(event.blocks) == 2:
                self._check_peer(thread, block ^ 1)

    def _check_peer(self, thread: int, peer: int) -> None:
        """Some of NVIDIA's examples allocate before their cluster barrier's wait. So this is a warning."""
        m, rank = self.machine, peer % self.machine.threads.shape.cluster_size
        if not m.part(Synchronization).clocks.knows_of_block(np.array([thread]), np.array([rank])).all():
            m.warn(
                "a pair allocates tensor memory while one of its blocks may not have started. PTX asks for a cluster "
                "barrier first."
            )

    def _access(self, event: events.TensorAccess) -> None:
        region, verb = event.region, f"{event.kind}s {event.what} in" if event.what else f"{event.kind}s"
        columns = range(region.columns[0], region.columns[-1] + 1)
        if not any(columns[0] in x.columns and columns[-1] in x.columns for x in self._held(region.block)):
            self._check_held(region.block, region.columns.tolist(), int(event.operation.group.ids[0]), verb, None)

    def _held(self, block: int) -> list[Allocation]:
        return self.machine.part(TensorMemory).allocations[block]

    def _check_held(self, block: int, columns: range | list[int], thread: int, verb: str, cure: str | None) -> None:
        m, held = self.machine, self._held(block)
        stray = next((column for column in columns if not any(column in each.columns for each in held)), None)
        if stray is None:
            return
        owner = "its block" if block == m.threads.block[thread] else m.threads.block_name(block * m.threads.shape.slots)
        summary = (
            f"{m.threads.name(thread)} {verb} {spanned(range(columns[0], columns[-1] + 1))} of tensor memory, but "
        )
        if freed := next((each for each in reversed(self._freed[block]) if stray in each.columns), None):
            summary += f"{owner} freed {spanned(freed.columns)} at {m.line_of(freed.step)}."
            cure = cure or "Free the columns only after a barrier that follows their last use."
        else:
            summary += f"{owner} holds {' and '.join(spanned(each.columns) for each in held) or 'none'}."
        other = (freed.step, freed.thread) if freed else None
        m.report(m.fault("tensor-memory", summary, thread, other=other, cure=cure))

    def _lanes(self, event: events.WarpAddress) -> None:
        """DeepGEMM gives every warp lane 0, and notes that the hardware ignores the quarter. So that is a warning."""
        m, thread, lane = self.machine, event.thread, event.lane
        own = int(m.threads.in_block[thread]) % TMEM_LANES
        if lane - own in range(0, WARP - event.lanes + 1, 16):
            return
        text = (
            f"warp {m.threads.in_block[thread] // WARP} of {m.threads.block_name(thread)} names lanes {lane} to "
            f"{lane + event.lanes - 1} of tensor memory, but it can reach only lanes {own} to {own + WARP - 1}"
        )
        if lane in range(0, WARP - event.lanes + 1, 16):
            m.warn(f"{text}. It gets those here, as DeepGEMM expects of a card, though PTX does not say so.")
        else:
            m.report(
                m.fault(
                    "tensor-memory",
                    f"{text}{', or either half of them' * (event.lanes < WARP)}.",
                    thread,
                    cure=_LANES_CURE,
                )
            )

    def _exit(self, event: events.BlockExit) -> None:
        m = self.machine
        for block in self._last.keys() & event.blocks.tolist():
            for each in self._held(block):
                name = m.threads.block_name(each.thread)
                summary = f"{name} exits with {spanned(each.columns)} of tensor memory still allocated."
                cure = "After a barrier that follows their last use, let one warp run tcgen05.dealloc."
                m.report(m.fault("tensor-memory", summary, each.thread, step=each.step, cure=cure))
