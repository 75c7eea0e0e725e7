"""All threads of a warpgroup run the same setmaxnreg, and in the direction that it names."""

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARPGROUP


class RegisterCounts:
    """Warps need not run it at one time or one line, so they are compared when their block ends."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self._launched = machine, machine.threads.live.copy()
        #: For each thread: how many it has run, and the last one's count and step.
        self._runs, self._counts, self._steps = np.zeros((3, machine.threads.count), np.int32)
        machine.subscribe(events.RegisterCount, self._set)

    def _set(self, event: events.RegisterCount) -> None:
        m, index = self.machine, event.group.index
        if not self._runs.any():
            m.subscribe(events.BlockExit, self._exit)
        held = np.where(self._runs[index], self._counts[index], event.at_entry or event.count)
        if (wrong := held > event.count if event.grows else held < event.count).any():
            i = int(np.argmax(wrong))
            thread, (used, other) = int(event.group.ids[i]), ("inc", "dec") if event.grows else ("dec", "inc")
            summary = f"{m.threads.name(thread)} has {held[i]} registers, and runs setmaxnreg.{used} to {event.count}."
            cure = f"Use setmaxnreg.{other}. The count is the new total, and __launch_bounds__ decides the first."
            m.report(m.fault("limit", summary, thread, cure=cure))
        self._runs[index] += 1
        self._counts[index], self._steps[index] = event.count, m.step.index

    def _exit(self, event: events.BlockExit) -> None:
        m = self.machine
        ended = np.flatnonzero(self._launched & np.isin(m.threads.block, event.blocks))
        leaders = ended - m.threads.in_block[ended] % WARPGROUP
        differs = (self._runs[ended] != self._runs[leaders]) | (self._counts[ended] != self._counts[leaders])
        if differs.any():
            i = int(np.argmax(differs))
            other, thread = sorted((int(ended[i]), int(leaders[i])), key=lambda thread: self._runs[thread])
            summary = (
                f"{m.threads.name(thread)} sets its registers to {self._counts[thread]} with setmaxnreg, but "
                f"{m.threads.name(other)}, in the same warpgroup, does not."
            )
            cure = "Run setmaxnreg in all 128 threads of the warpgroup, before choosing a warp or a thread."
            m.report(m.fault("divergence", summary, thread, step=m.program.steps[self._steps[thread]], cure=cure))
