"""A launch with `overlap=True` may start while the one before it runs, until it has passed griddepcontrol.wait.

A flag that the earlier launch releases and this one acquires does as well, for what it releases.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.sim.checks.global_races import Footprint, GlobalRaces
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.signals import ACQUIRES, GPU
from workbench.sim.checks.shadow import THREAD, WRITE, Ledger, Role, Touch
from workbench.sim.machine import events
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.program import Program
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, firsts
from workbench.sim.ptx.names import readable
from workbench.sim.source import Sources

_UNFINISHED = 4  # launches in a row that may still be running
_CURE = (
    "Run griddepcontrol.wait (cudaGridDependencySynchronize(), or wb::wait_for_previous_kernel()) before this access, "
    "or launch without overlap=True."
)


@dataclass
class _Launch:
    name: str
    program: Program
    sources: Sources
    footprint: Footprint
    flags: Flags
    triggers: bool = False  # it lets the next launch start before its own blocks have exited


class _Stream(threading.local):
    """The simulator has one stream for each of Python's threads."""

    unfinished: tuple[_Launch, ...] = ()


_STREAM = _Stream()


class Dependency:
    """Made for every launch, in their order."""

    def __init__(self, overlap: bool) -> None:
        self._before, _STREAM.unfinished = _STREAM.unfinished if overlap else (), ()
        self._own: _Launch | None = None
        self._waited = self._triggered_early = False

    def subscribe(self, m: Machine) -> None:
        if self._own is None:
            parts = m.launch.part(Footprint), m.launch.part(Flags)
            self._own = _Launch(readable(m.program.entry.name), m.program, m.launch.sources, *parts)
            _STREAM.unfinished = (self._own, *self._before)[:_UNFINISHED]
        waited_at = np.zeros(m.threads.count, np.int32)
        m.subscribe(events.GridDependency, partial(self._control, m, waited_at))
        if self._before:
            m.part(GlobalRaces).watchers.append(partial(self._touch, m, waited_at))

    def _control(self, m: Machine, waited_at: Array, event: events.GridDependency) -> None:
        assert self._own
        if event.action == "wait":
            times = waited_at[event.group.index]
            waited_at[event.group.index], self._waited = np.where(times, times, m.now), True
            if np.count_nonzero(waited_at) >= m.threads.live_count and waited_at[m.threads.live].all():
                m.part(GlobalRaces).watchers.clear()
        else:
            self._own.triggers = True
            self._triggered_early |= not self._waited
        before = self._before if self._triggered_early or not self._waited else ()
        _STREAM.unfinished = (self._own, *before)[:_UNFINISHED]

    def _touch(self, m: Machine, waited_at: Array, region: Region, role: Role, touch: Touch) -> None:
        kind = role.kind
        for launch in () if waited_at[touch.threads].all() else self._before:
            if not (shadow := launch.footprint.shadows.get(region.start >> addresses.WINDOW_BITS)):
                continue
            shadow.fit(touch.unit)
            cells, threads = touch.cells(shadow.cell)
            cells = cells + (region.origin - shadow.origin) // shadow.cell
            inside = (cells >= 0) & (cells < shadow.size // shadow.cell) & (waited_at[threads] == 0)
            cells, threads = cells[inside], threads[inside]
            for (past, reach), accesses in [(WRITE, shadow.writes), *shadow.others.items()]:
                if min(reach, role.reach) == GPU:
                    continue
                if accesses.overlaps((0, shadow.size)) and (past != "read" or (kind != "read" and launch.triggers)):
                    stamps = accesses.latest()[cells]
                    hits = np.flatnonzero(stamps)
                    hits = hits[~_is_after(m, waited_at, threads[hits])]
                    hits = hits[~_behind_a_flag(m, launch, stamps[hits], threads[hits])]
                    steps = launch.footprint.ledger.look_up(stamps[hits])[Ledger.STEP]
                    for i in firsts(steps).tolist():
                        address = shadow.origin + int(cells[hits[i]]) * shadow.cell
                        text = f"{'reads' if kind == 'read' else 'writes'} {region.place(address)}"
                        _report(m, int(threads[hits[i]]), text, address, launch, int(steps[i]), past)


def _is_after(m: Machine, moments: Array, threads: Array) -> Array:
    """Whether each thread is after the moment of any thread of its cluster. Those with none have 0."""
    clocks = m.part(GlobalRaces).clocks
    ids, where = np.unique(threads, return_inverse=True)
    after, by_cluster = moments[ids] > 0, moments.reshape(-1, clocks.per_cluster)
    if len(asked := np.flatnonzero(~after & np.asarray(by_cluster.any(axis=1))[ids // clocks.per_cluster])):
        snapshot = clocks.snapshot(ids[asked], m.now)
        for start, end in snapshot.alike():
            thread = int(ids[asked[start]])
            known = clocks.columns.threads(clocks.with_flags(snapshot.vector(np.array([start])), thread))
            times = by_cluster[thread // clocks.per_cluster]
            after[asked[start:end]] = ((times > 0) & (times <= known)).any()
    return after[where]


def _behind_a_flag(m: Machine, earlier: _Launch, stamps: Array, threads: Array) -> Array:
    """Whether each thread is after a look at a flag that releases the earlier launch's access, and after an acquire."""
    clocks, behind = m.part(GlobalRaces).clocks, np.zeros(len(threads), bool)
    first, times, *_ = earlier.footprint.ledger.look_up(stamps)
    for signal in m.launch.part(Flags).recent.values() if earlier.flags.used and len(threads) else ():
        if signal.observes and signal.first == clocks.first and idioms.of(m.program).decides(signal.step):
            acquired = signal.semantics.order in ACQUIRES and signal.reach == GPU
            for location in np.unique(signal.locations).tolist():
                looked = np.zeros(m.threads.count, np.int32)
                looked[signal.threads[signal.locations == location] - clocks.first] = signal.time
                asked = np.flatnonzero(~behind & _is_after(m, looked, threads))
                if len(asked) and not acquired:  # by a fence since the look
                    fences = signal.acquired_at[GPU] * (signal.acquired_at[GPU] > signal.time)
                    asked = asked[_is_after(m, fences, threads[asked])]
                writers = first[asked] + (stamps[asked] & THREAD)
                behind[asked] = earlier.flags.published(location, writers, times[asked])
    return behind


def _report(m: Machine, thread: int, text: str, address: int, launch: _Launch, index: int, past: str) -> None:
    step = launch.program.steps[index]
    summary = (
        f"{m.threads.name(thread)} {text} before any griddepcontrol.wait. With overlap=True the earlier launch of "
        f"{launch.name} may still be running, and it {'reads' if past == 'read' else 'writes'} that byte at its "
        f"{m.line_of(step)}."
    )
    file = step.instruction.location.outermost.file
    other = (step, None) if launch.sources.file(file) == m.launch.sources.file(file) else None
    m.report(m.fault("race", summary, thread, address=address, other=other, cure=_CURE))
