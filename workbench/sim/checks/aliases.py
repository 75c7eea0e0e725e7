"""A unicast read of what was written by multicast needs fence.proxy.alias on the way from one to the other."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.memory.access import Request
from workbench.sim.machine.memory.multicast import WORD
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group


@dataclass
class _Block:
    """When a block last did each thing."""

    wrote: int = 0  # by multicast
    fenced: int = 0
    observed: int = 0  # a strong read, or any other way of learning from another block
    fenced_before_signal: int = 0
    observed_before_fence: int = 0


class _History:
    """What the batches of a launch share."""

    def __init__(self, launch: Launch) -> None:
        self.time = 0
        self.blocks: dict[int, _Block] = defaultdict(_Block)
        #: For each word of each multicast address: when multimem last wrote it, and its block and step.
        self.writes = {r: np.zeros((r.size // WORD, 3), np.int64) for r in launch.memory.multicast.values()}


class Aliases:
    """The fence lies between the write and a signal of the writer's block, or between the reader's block seeing a
    signal and the read. A block counts as one thread here, and which signal was seen is not followed.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, self.history = machine, machine.launch.part(_History)
        if self.history.writes:
            machine.subscribe(events.Fence, self._fence)
            machine.subscribe(events.ClusterArrive, lambda event: self._signal(event.group))
            machine.subscribe(events.ClusterWait, lambda event: self._observe(event.group))
            machine.subscribe(events.MulticastAccess, self._multicast)
            machine.subscribe(events.Access, self._unicast)

    def _fence(self, event: events.Fence) -> None:
        for block in self._blocks_of(event.group) if event.semantics.proxy == "alias" else ():
            block.fenced, block.observed_before_fence = self.history.time, block.observed

    def _signal(self, group: Group) -> None:
        for block in self._blocks_of(group):
            block.fenced_before_signal = block.fenced

    def _observe(self, group: Group) -> None:
        for block in self._blocks_of(group):
            block.observed = self.history.time

    def _multicast(self, event: events.MulticastAccess) -> None:
        m, writes = self.machine, self.history.writes[event.replicas]
        if event.kind == "read":
            self._observe(event.group)
            return
        for block in self._blocks_of(event.group):
            block.wrote, block.fenced_before_signal = self.history.time, block.fenced
        words = event.offsets[:, None] // WORD + np.arange(event.width // WORD)
        writes[words] = self.history.time, 0, m.step.index
        writes[words, 1] = m.threads.block_number[event.group.index, None]

    def _unicast(self, event: events.Access) -> None:
        if event.operation:
            return
        request, strong = event.request, event.semantics.order != "weak"
        if strong and event.kind != "read":
            self._signal(request.group)
        if strong and event.kind != "write":
            self._observe(request.group)
        if event.kind == "read" and request.space == "global":
            self._check_read(request, strong)

    def _check_read(self, request: Request, strong: bool) -> None:
        m, blocks = self.machine, self.history.blocks
        for replicas, writes in self.history.writes.items():
            offsets = request.addresses - replicas.first
            inside = np.flatnonzero((offsets >= 0) & (offsets < replicas.count * replicas.size))
            words = (offsets[inside, None] + np.arange(0, request.width, WORD)) % replicas.size // WORD
            for row, column in np.argwhere(writes[words, 0]).tolist():
                time, writer, step = writes[words[row, column]].tolist()
                thread = int(request.threads[inside[row]])
                if not self._bridged(time, blocks[writer], blocks[int(m.threads.block_number[thread])], strong):
                    replica, byte = divmod(int(offsets[inside[row]]), replicas.size)
                    write = m.program.steps[step]
                    summary = (
                        f"{m.threads.name(thread)} reads byte {byte:,} of replica {replica} through its ordinary "
                        f"address. It was written through the multicast address at {m.line_of(write)}, and no "
                        "fence.proxy.alias lies between the two."
                    )
                    cure = "Run fence.proxy.alias after the multimem write, before the signal or the read that follows."
                    address = int(request.addresses[inside[row]])
                    m.report(m.fault("proxy-fence", summary, thread, address=address, other=(write, None), cure=cure))
                    return

    def _bridged(self, written: int, writer: _Block, reader: _Block, strong: bool) -> bool:
        if strong:  # the read is itself the look at a signal, and may see another block's write at any moment
            return writer.fenced > written or reader.fenced > reader.wrote
        if writer is reader:
            return reader.fenced > written
        return max(writer.fenced_before_signal, reader.observed_before_fence) > written

    def _blocks_of(self, group: Group) -> list[_Block]:
        self.history.time += 1
        return [self.history.blocks[n] for n in np.unique(self.machine.threads.block_number[group.index]).tolist()]
