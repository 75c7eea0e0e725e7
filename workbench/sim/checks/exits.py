"""A block must not exit while a copy still uses its shared memory."""

from workbench.sim.machine import events
from workbench.sim.machine.state import Machine


class Exits:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        machine.subscribe(events.BlockExit, self._exit)

    def _exit(self, event: events.BlockExit) -> None:
        m, ended = self.machine, set(event.blocks.tolist())
        for store in m.bulk_stores.pending:
            if m.threads.block[thread := int(store.threads[0])] in ended:
                summary = (
                    f"{m.threads.block_name(thread)} exits while the TMA store of {m.threads.name(thread)} "
                    "may still be reading its shared memory, which the next block will be given."
                )
                m.report(m.fault("early-exit", summary, thread, step=store.start.step))
        for barrier in m.mbarriers.all:
            if barrier.copies and barrier.block in ended:
                text = "a block exits while this copy into its shared memory may still be in flight. Wait for it first."
                m.warn(text, barrier.copies[0].start.step)
