"""A block should not exit while a copy still writes its shared memory.

A TMA store may still be reading it: on an H100, the next block never spoilt one.
"""

from workbench.sim.machine import events
from workbench.sim.machine.state import Machine


class Exits:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        machine.subscribe(events.BlockExit, self._exit)

    def _exit(self, event: events.BlockExit) -> None:
        m, ended = self.machine, set(event.blocks.tolist())
        for barrier in m.mbarriers.all:
            if barrier.copies and barrier.block in ended:
                text = "a block exits while this copy into its shared memory may still be in flight. Wait for it first."
                m.warn(text, barrier.copies[0].start.step)
