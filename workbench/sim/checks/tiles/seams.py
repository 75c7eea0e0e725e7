"""Two parts of the dynamic shared array that overlap. PTX does not say where a part ends, so this is only a warning.

What one source line stores is taken for a part. Two parts are suspect if each has bytes of its own, one overwrites the
other's end before anything has read it, and a load then takes the overwritten bytes with the rest of that part.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array
from workbench.sim.source import Location

_WATCHED = 1024  # accesses, of the launch's first block


class Seams:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._room = machine, _WATCHED
        self._accesses: list[tuple[Step, events.Kind, Array, int]] = []
        self._parts: dict[Location, tuple[int, int]] = {}
        if machine.launch.shared_mem and not machine.threads.first_cluster:
            machine.subscribe_access(self._access, self._stop)
            machine.subscribe(events.BlockExit, lambda event: event.blocks[0] == 0 and self._stop())

    def _access(self, event: events.Access) -> None:
        m, request = self.machine, event.request
        if not self._room or request.space != "shared" or request.span[0] < m.program.dynamic_start:
            return
        if len(starts := request.offsets[request.offsets < m.shared.stride]):
            self._accesses.append((m.step, event.kind, starts, request.width))
            if event.kind == "write":
                low, high = self._parts.get(m.step.instruction.location, (m.shared.stride, 0))
                self._parts[m.step.instruction.location] = (
                    min(low, starts.min()),
                    max(high, starts.max() + request.width),
                )
        if len(self._accesses) == _WATCHED:
            self._stop()

    def _stop(self, _: object = None) -> bool:
        """TMA ends the watch too. Its copies are in flight together, so those that overlap are a race."""
        for (first, a), (second, b) in itertools.permutations(self._parts.items(), 2):
            if a[0] < b[0] < a[1] < b[1] or b[0] < a[0] < b[1] < a[1]:
                self._replay(first, second)
        self._room, self._accesses, self._parts = 0, [], {}
        return True

    def _replay(self, victim: Location, intruder: Location) -> None:
        other, unread, read, intruding, lost = range(5)
        m, states, store = self.machine, np.zeros(self.machine.shared.stride, np.uint8), None
        taken: dict[Step, Array] = defaultdict(lambda: np.zeros(5, np.int64))  # by load: its bytes in each state
        for step, kind, starts, width in self._accesses:
            places, line = (starts[:, None] + np.arange(width)).ravel(), step.instruction.location
            old = states[places]
            if kind != "write":
                taken[step] += np.bincount(old, minlength=5)
                states[places[old == unread]] = read
            elif line == intruder:
                states[places], store = np.where((old == unread) | (old == lost), lost, intruding), step
            else:
                states[places] = unread if line == victim else other
        for load, counts in taken.items():
            if store and counts[lost] and counts[unread] + counts[read] and not counts[intruding]:
                (low, high), (start, end) = self._parts[victim], self._parts[intruder]
                m.warn(
                    f"this store overwrites the {min(high, end) - max(low, start):,} bytes from "
                    f"{m.shared_name(max(low, start))}, at one end of what line {victim.outermost.line} stored. "
                    f"Nothing has read them, and {m.line_of(load)} reads them with the rest. If these are two parts "
                    "of the dynamic shared array, they overlap: check their sizes and the indices.",
                    store,
                )
                return
