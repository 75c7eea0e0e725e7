"""Writes down what each warp of the sampled blocks does: its landmarks, its requests, and who waits for whom.

Every kind of barrier becomes *gates*. A gate is one phase of one barrier. It opens at the last of its signals.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.trace.requests import Requests
from workbench.profiling.model.trace.sampling import Sliced
from workbench.profiling.model.trace.sites import Site
from workbench.sim.machine import events
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.barriers import PER_BLOCK
from workbench.sim.machine.threads import WARP, Array, Group, run_starts

Access = tuple[int, int]  # a line of the PTX, and the window of an array that it reads or writes
NAMED, CLUSTER, MBARRIER = range(3)
_PHASE_BITS, _KIND_BITS = 32, 2


def gate(kind: int, number: Array | int, phase: Array | int) -> Array:
    return np.asarray((number << _KIND_BITS | kind) << _PHASE_BITS | phase)


def gate_parts(gates: Array) -> tuple[Array, Array, Array]:
    """The kind, number and phase of each."""
    barriers = gates >> _PHASE_BITS
    return barriers & (1 << _KIND_BITS) - 1, barriers >> _KIND_BITS, gates & (1 << _PHASE_BITS) - 1


@dataclass(frozen=True)
class Log:
    """A row for each time that a warp met a landmark (a negative line) or made an event, in the simulator's order."""

    warps: Array
    lines: Array
    requests: Array
    bases: Array
    #: The rows that signal a gate or wait at one, and their gates.
    gate_rows: Array
    gates: Array


class FirstPlaces(dict[Access, Array]):
    """For each access, the first address that each cluster has given it, or 0."""

    def note(self, m: Machine, access: Access, threads: Array, places: Array) -> None:
        if access not in self:
            self[access] = np.zeros(m.threads.cluster[-1] + 1, np.int64)
        if not self[access].all():
            owners = m.threads.cluster[threads]
            new = run_starts(owners) & (self[access][owners] == 0)
            self[access][owners[new]] = places[new]


class Recorder:
    def __init__(self, kernel: Sliced) -> None:
        self.kernel, self.requests = kernel, Requests()
        self.machine: Machine
        #: The step at which each access was first made, and the TMA copies so far.
        self.first_touch: dict[Access, tuple[int, int]] = {}
        self.first_places = FirstPlaces()
        #: The lanes and the addresses of each atomic on global memory, and whether it adds floats.
        self.atomics: list[tuple[Array, Array, bool]] = []
        self.ran: set[Step] = set()
        self._entries: list[tuple[int, Array, Array | None, int]] = []
        self._rows = 0
        self._gates: list[tuple[Array, Array]] = []
        self._operations: dict[events.AsyncStart, tuple[int, int]] = {}  # their entries and rows
        self._late: dict[int, deque[int]] = defaultdict(deque)  # each warp's arrivals that follow its copies
        self._generations: Counter[int] = Counter()

    def subscribe(self, m: Machine) -> None:
        self.machine = m
        count = m.threads.count // WARP
        self._at_barrier, self._cluster_phase = np.full(count, -1), np.zeros(count, np.int64)
        m.subscribe(events.Issue, self._issue)
        m.subscribe(events.BarrierArrive, self._barrier_arrive)
        m.subscribe(events.BarrierComplete, self._barrier_complete)
        m.subscribe(events.ClusterArrive, lambda event: self._cluster(event.group, arrives=True))
        m.subscribe(events.ClusterWait, lambda event: self._cluster(event.group, arrives=False))
        m.subscribe(events.MBarrierArrive, self._arrive)
        m.subscribe(events.MBarrierWait, lambda event: self._mbarriers(event.threads, event.numbers, -1))
        m.subscribe(events.AsyncStart, self._start)
        m.subscribe(events.BulkAccess, self._bulk)
        m.subscribe(events.AsyncComplete, self._complete)

    @property
    def copies(self) -> int:
        return len(self._operations)

    def log(self) -> Log:
        lines, warps, requests, bases = zip(*self._entries, strict=True) if self._entries else ((),) * 4
        sizes, none = list(map(len, warps)), np.zeros(self.machine.threads.count // WARP, np.int64)
        asked = [none[:size] if each is None else each for each, size in zip(requests, sizes, strict=True)]
        rows, gates = zip(*self._gates, strict=True) if self._gates else ((), ())
        lines_, bases_ = (np.repeat(np.array(column, np.int64), sizes) for column in (lines, bases))
        return Log(_joined(warps), lines_, _joined(asked), bases_, _joined(rows), _joined(gates))

    def _add(self, warps: Array, requests: Array | None = None, base: int = 0, sign: int = 1) -> int:
        """Gives the first of the new rows."""
        self._entries.append((sign * self.machine.step.instruction.ptx_line, warps, requests, base))
        self._rows += len(warps)
        return self._rows - len(warps)

    def _issue(self, event: events.Issue) -> None:
        step, active, alignment = event.step, event.active, self.kernel.alignment
        line = step.instruction.ptx_line
        if step in self.kernel.landmarks and (group := active if line in alignment.conditional else event.group):
            self._add(group.warps, sign=-1)
        if active is None:
            return
        self.ran.add(step)
        if site := self.kernel.sites.get(step):
            self._request(site, active)
        elif line not in alignment.copies:
            return
        elif step.name in ("bar", "barrier") and "cluster" not in step.instruction.opcode:
            gates = self._at_barrier[active.warps]
            self._gates.append((self._add(active.warps) + np.flatnonzero(gates >= 0), gates[gates >= 0]))
        elif step.instruction.opcode.startswith("cp.async.mbarrier"):
            for row, warp in enumerate(active.warps.tolist(), self._add(active.warps)):
                self._late[warp].append(row)

    # Requests

    def _request(self, site: Site, active: Group) -> None:
        m = self.machine
        for group, places, window in site.addresses(m, active):
            in_global = window >= addresses.FIRST_ALLOCATION
            in_lines, lands = in_global or site.space == "local", site.destination and site.destination(m, group)
            self._add(group.warps, *self.requests.of_warps(site.op, site.width, group, places, in_lines, lands))
            if in_global:
                self.first_touch.setdefault((m.step.instruction.ptx_line, window), (m.now, self.copies))
                self.first_places.note(m, (m.step.instruction.ptx_line, window), group.ids, places)
                region = m.launch.memory.region(window)
                if not (region and region.start <= places[places.argmin()] and places[places.argmax()] < region.end):
                    list(
                        access.resolve(m, group, "global", places, site.width, "writes" if site.op == "st" else "reads")
                    )
            if in_global and site.op == "atom":
                self.atomics.append((group.ids, places, "f" in m.step.instruction.opcode.rpartition(".")[2]))

    def _start(self, event: events.AsyncStart) -> None:
        if event.unit in ("tma load", "tma write", "tma copy", "st.async"):
            warps = event.group.warps[:1]
            request, _ = self.requests.of_box(0, np.empty(0), event.bytes)
            self._operations[event] = len(self._entries), self._add(warps, request)

    def _bulk(self, event: events.BulkAccess) -> None:
        if event.elements.size:
            entry, _ = self._operations[event.operation]
            request, base = self.requests.of_box(event.address, event.elements, event.operation.bytes)
            self._entries[entry] = *self._entries[entry][:2], request, base
            access = event.operation.step.instruction.ptx_line, event.address >> addresses.WINDOW_BITS
            self.first_touch.setdefault(access, (self.machine.now, self.copies))
            self.first_places.note(self.machine, access, event.operation.group.ids[:1], np.array([event.address]))

    # Gates

    def _complete(self, event: events.AsyncComplete) -> None:
        if event.barrier and event.operation in self._operations:
            row = self._operations[event.operation][1]
            self._gates.append((np.array([row]), gate(MBARRIER, event.barrier.number, event.barrier.phase)[None]))

    def _arrive(self, event: events.MBarrierArrive) -> None:
        if self.machine.step.instruction.opcode.startswith("mbarrier.arrive"):
            self._mbarriers(event.threads, event.numbers, 0)
            return
        barrier = self.machine.mbarriers.all[event.numbers[0]]
        rows = [self._late[warp].popleft() for warp in set((event.threads // WARP).tolist()) if self._late[warp]]
        self._gates.append(
            (np.array(rows, np.int64), np.full(len(rows), gate(MBARRIER, barrier.number, barrier.phase)))
        )

    def _mbarriers(self, threads: Array, numbers: Array, shift: int) -> None:
        """An arrival belongs to a barrier's present phase, and a wait that has passed to the one before."""
        warps, barriers = threads // WARP, self.machine.mbarriers.all
        firsts = run_starts(warps, numbers)
        warps, numbers = warps[firsts], numbers[firsts]
        phases, new = np.array([barriers[number].phase for number in numbers.tolist()]) + shift, run_starts(warps)
        rows, real = self._add(warps[new]) + np.cumsum(new) - 1, phases >= 0
        self._gates.append((rows[real], gate(MBARRIER, numbers[real], phases[real])))

    def _barrier_arrive(self, event: events.BarrierArrive) -> None:
        firsts = run_starts(event.threads // WARP)
        barriers = event.barriers[firsts]
        gates = gate(NAMED, barriers, np.array([self._generations[barrier] for barrier in barriers.tolist()]))
        self._at_barrier[event.threads[firsts] // WARP] = np.where(event.counts[firsts] == WARP, -1, gates)

    def _barrier_complete(self, event: events.BarrierComplete) -> None:
        if event.barriers or event.blocks is None:
            self._generations.update(event.barriers)
        else:  # all came to a __syncthreads() at once
            self._generations[-1] += 1
            barriers = np.arange(len(self._at_barrier)) // (self.machine.threads.shape.slots // WARP) * PER_BLOCK
            self._at_barrier[:] = gate(NAMED, barriers, (1 << _PHASE_BITS - 1) + self._generations[-1])

    def _cluster(self, group: Group, arrives: bool) -> None:
        warps = group.warps
        self._cluster_phase[warps] += arrives
        gates = gate(CLUSTER, self.machine.threads.cluster[warps * WARP], self._cluster_phase[warps])
        self._gates.append((self._add(warps) + np.arange(len(warps)), gates))


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *arrays])
