"""Races on global memory, between any two threads of a launch.

Two accesses to a byte race if one writes, nothing orders them, and they are not *morally strong*: both strong, each
with a scope that holds the other's thread.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.sim.checks import advice, stale_loads
from workbench.sim.checks.history import IN_FLIGHT
from workbench.sim.checks.lost_updates import LostUpdates
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.proxies import ProxyFences
from workbench.sim.checks.ordering.signals import GPU, REACH, distance
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.checks.shadow import READ, SERIAL, THREAD, WRITE, Accesses, Ledger, Role, Shadow, Touch
from workbench.sim.checks.sync.scopes import Scopes
from workbench.sim.machine import events, spare_loads
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, firsts


class Footprint:
    """What a launch has touched, as `launch.part(Footprint)`. It holds none of the launch's arrays."""

    def __init__(self, launch: Launch) -> None:
        self.ledger = Ledger()
        self.shadows: dict[int, Shadow] = {}  # by window


class GlobalRaces:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._synchronization = machine, machine.part(Synchronization)
        self.clocks, self._proxy_fences = self._synchronization.clocks, machine.part(ProxyFences)
        footprint = machine.launch.part(Footprint)
        self._ledger, self._shadows = footprint.ledger, footprint.shadows
        self._in_flight: dict[events.AsyncStart, list[int]] = {}
        self._multicasts: dict[events.AsyncStart, list[int]] = {}  # loads that have completed on one barrier
        self._lost_updates, self._scopes = LostUpdates(machine), machine.part(Scopes)
        #: By serial: the TMA stores that have yet to reach memory, with their bytes.
        self._sent: dict[int, tuple[Touch, Array]] = {}
        self._read_only = False  # whether the last load or store went through the read-only cache
        #: Called with each access's region, role and `Touch`.
        self.watchers: list[Callable[[Region, Role, Touch], None]] = []
        machine.subscribe_access(self._access, copies=None)
        machine.subscribe(events.BulkAccess, self._bulk)
        machine.subscribe(events.MulticastAccess, self._multicast)
        machine.subscribe(events.AsyncComplete, self._complete)

    def _access(self, event: events.Access) -> None:
        request, region = event.request, event.request.memory
        if request.space == "global" and isinstance(region, Region):
            users = spare_loads.users(self.machine.program, self.machine.threads.shape).get(self.machine.step)
            if users is not None and event.semantics == events.WEAK:
                if not (used := users[self.clocks.agent_of[request.threads]]).any():
                    return
                request = request.part(used)
            origin, (low, high) = region.origin, request.span
            serial, self._read_only = self._start(event.operation, False), event.semantics.proxy == "readonly"
            touch = Touch(serial, request.threads, request.offsets, request.width, (low - origin, high - origin))
            step, meaning = self.machine.step, idioms.of(self.machine.program)
            role = Role(event.kind, GPU if step in meaning.guesses else REACH[event.semantics.scope])
            if step in meaning.unguarded:
                role = Role(event.kind, REACH[None])
            elif event.semantics.order == "volatile":
                self._lost_updates.access(event, region)
            self._touch(region, touch, role, idioms.values_meant(self.machine.program, step, event), event.operation)
            if (
                event.semantics.order == "volatile"
                and role == Role("read", GPU)
                and stale_loads.is_suspect(self.machine)
            ):
                self._check_release(region, touch, role, Role("write", GPU))
                self._check_release(region, touch, role, Role("update", GPU))

    def _bulk(self, event: events.BulkAccess) -> None:
        if event.elements.size and (region := self._region(event.address)):
            serial, offset = self._start(event.operation, True), event.address - region.origin
            touch = Touch.of_box(serial, event.operation.group.ids, offset, event.elements)
            if event.values is not None:
                self._sent[serial] = touch, event.values
            self._touch(region, touch, Role(event.kind, REACH[event.semantics.scope]), event.values, event.operation)

    def _multicast(self, event: events.MulticastAccess) -> None:
        replicas = event.replicas
        if region := self._region(replicas.first):
            starts = replicas.first - region.origin + replicas.size * np.arange(replicas.count)
            offsets, threads = (event.offsets[:, None] + starts).ravel(), event.group.ids.repeat(replicas.count)
            span = int(offsets.min()), int(offsets.max()) + event.width
            touch = Touch(self._start(None, False), threads, offsets, event.width, span)
            self._touch(region, touch, Role(event.kind, REACH[event.semantics.scope]), None, None)

    def _region(self, address: int) -> Region | None:
        region = self.machine.launch.memory.region(address >> addresses.WINDOW_BITS)
        return None if region is None or region.constant else region

    def _start(self, operation: events.AsyncStart | None, by_async_proxy: bool) -> int:
        m = self.machine
        agent = Ledger.ITS_WARP if m.step in self._synchronization.warp_wide else Ledger.ITS_THREAD
        time = IN_FLIGHT if operation else m.now
        serial = self._ledger.add(self.clocks.first, time, m.step.index, agent, by_async_proxy)
        if operation:
            self._in_flight.setdefault(operation, []).append(serial)
        return serial

    def _complete(self, event: events.AsyncComplete) -> None:
        """An access has one time and one agent: those of its first completion, or none after a multicast's second."""
        operation, barrier = event.operation, event.barrier
        if serials := self._in_flight.pop(operation, None):
            agent = self._synchronization.barrier_agents[barrier.number] if barrier else Ledger.ITS_THREAD
            for serial in serials:
                self._ledger.complete(serial, self.machine.now, agent)
                self._sent.pop(serial, None)
            if "multicast" in operation.step.instruction.opcode:
                self._multicasts[operation] = serials
        elif self._multicasts:
            for serial in self._multicasts.pop(operation, ()):
                self._ledger.complete(serial, 0, Ledger.ITS_THREAD)

    def _touch(
        self, region: Region, touch: Touch, role: Role, values: Array | None, operation: events.AsyncStart | None
    ) -> None:
        for watcher in self.watchers:
            watcher(region, role, touch)
        shadow = self._shadows.get(window := region.start >> addresses.WINDOW_BITS)
        if shadow is None:
            shadow = self._shadows[window] = Shadow(region.origin, len(region.data))
        shadow.fit(touch.unit)
        own = shadow.writes if role == WRITE else shadow.others[role]
        if shadow.only_thread is not None:
            thread = int(touch.threads[0]) + self.clocks.first
            alone = not operation and shadow.only_thread in (-1, thread) and (touch.threads == touch.threads[0]).all()
            shadow.only_thread = thread if alone else None
            if alone:
                own.add(touch)
                return
        if role.kind != "read" and 0 <= role.reach < GPU:  # its own threads may be out of each other's scope
            own.add(touch)
            self._check(region, shadow, touch, role, values)
            return
        suspect = shadow.writes.overlaps(touch.span) or self._rivals(shadow, touch, role)
        if role != WRITE:
            if suspect:
                self._check(region, shadow, touch, role, values)
            own.add(touch)
        elif suspect or (touch.rows is None and not (touch.offsets[1:] > touch.offsets[:-1]).all()):
            self._write(region, shadow, touch, values)
        else:
            own.add(touch)

    def _rivals(self, shadow: Shadow, touch: Touch, role: Role) -> list[tuple[Role, Accesses]]:
        return [
            (other, accesses)
            for other, accesses in shadow.others.items()
            if (role.kind != "read" or (other.kind != "read" and other != WRITE))
            and min(role.reach, other.reach) < GPU
            and accesses.overlaps(touch.span)
        ]

    def _write(self, region: Region, shadow: Shadow, touch: Touch, values: Array | None) -> None:
        """Check a weak write, before its values are stored, and stamp its cells."""
        (cells, threads), last = touch.cells(shadow.cell), shadow.writes.latest()
        stamps, old = threads | touch.serial << SERIAL, last.take(cells)
        last[cells] = stamps
        distinct = np.array_equal(last.take(cells), stamps)
        if distinct and READ in shadow.others:
            shadow.others[READ].drop_twin_of(touch, self._ledger)
        shadow.writes.widen(touch.span)
        if distinct and not old.any() and not self._rivals(shadow, touch, WRITE):
            return
        last[cells] = positions = np.arange(len(cells))
        winners = last.take(cells)
        last[cells] = old
        twins = self._check(region, shadow, touch, WRITE, values)
        if not distinct:
            differs = winners != positions
            if values is not None:
                rows = values.reshape(len(cells), -1)
                differs &= (rows != rows[winners]).any(axis=1)
            if differs.any():
                i = int(np.argmax(differs))
                self._report(region, shadow, WRITE, int(threads[i]), int(cells[i]), WRITE, int(stamps[winners[i]]))
            twins |= (winners != positions) & ~differs
        last[cells[~twins]] = stamps[~twins]
        if twins.any():
            offsets = cells[twins] * shadow.cell
            shadow.others[WRITE].add(Touch(touch.serial, threads[twins], offsets, shadow.cell, touch.span))

    def _check(self, region: Region, shadow: Shadow, touch: Touch, role: Role, values: Array | None) -> Array:
        """Report the races with earlier accesses. Marks the cells that get the value of an unordered write again."""
        cells, threads = touch.cells(shadow.cell)
        written = shadow.writes.overlaps(touch.span)
        last = shadow.writes.latest().take(cells) if written else np.zeros(len(cells), np.int64)
        earlier = [(WRITE, positions := np.flatnonzero(last), last[positions])]
        for other, accesses in sorted(self._rivals(shadow, touch, role), key=lambda rival: rival[0].kind == "read"):
            reach = min(role.reach, other.reach)
            positions, stamps = accesses.pairs(cells, thorough=reach < 0)
            live = stamps | THREAD >= last[positions]
            if reach >= 0:
                theirs = self._ledger.look_up(stamps)[Ledger.FIRST] + (stamps & THREAD)
                live &= distance(self.machine.threads.shape, theirs, threads[positions] + self.clocks.first) > reach
            earlier.append((other, positions[live], stamps[live]))

        twins = np.zeros(len(cells), bool)
        for other, positions, stamps in earlier:
            if not len(positions):
                continue
            late = self._late(stamps, threads[positions], other.kind == "read")
            if touch.rows is not None and other.kind != "read":
                ordered = np.delete(positions, late)
                self._check_proxy_fence(region, shadow, role, cells[ordered], threads[ordered], np.delete(stamps, late))
            elif self._read_only and role == READ and other.kind != "read":
                ordered = np.delete(positions, late)
                self._check_read_only(region, shadow, cells[ordered], threads[ordered], np.delete(stamps, late))
            if self._scopes.crossed and role.kind != "write" and other == WRITE:
                self._check_scopes(np.delete(threads[positions], late), np.delete(stamps, late))
            if len(late) and values is not None and other.kind == "write":
                now = self._written(region, shadow, cells[positions[late]], stamps[late])
                same = (now == values.reshape(len(cells), -1)[positions[late]]).all(axis=1)
                twins[positions[late[same]]], late = True, late[~same]
            elif other.kind == "read":
                late = late[~twins[positions[late]]]
            steps = self._ledger.look_up(stamps[late])[Ledger.STEP]
            for step in steps[firsts(steps)].tolist() if len(late) else ():
                for i in advice.sample(late[steps == step]):
                    race = int(threads[positions[i]]), int(cells[positions[i]]), other, int(stamps[i])
                    if not self._excused(shadow, touch, role, *race):
                        self._report(region, shadow, role, *race)
                        break
        return twins

    def _written(self, region: Region, shadow: Shadow, cells: Array, stamps: Array) -> Array:
        """The bytes that these writes give their cells, now or once they land."""
        values, serials = gather(region.data, cells * shadow.cell, shadow.cell), stamps >> SERIAL
        for serial in self._sent.keys() & np.unique(serials).tolist() if self._sent else ():
            (touch, sent), theirs = self._sent[serial], serials == serial
            order = np.argsort(own := touch.cells(shadow.cell)[0])
            values[theirs] = sent.reshape(len(own), -1)[order[np.searchsorted(own, cells[theirs], sorter=order)]]
        return values

    def _check_scopes(self, threads: Array, stamps: Array) -> None:
        first, times, steps, _, _ = self._ledger.look_up(stamps)
        writers, size = first - self.clocks.first + (stamps & THREAD), self.clocks.per_cluster
        near = writers // size == threads // size
        self._scopes.check(threads[near], writers[near], times[near], steps[near], None)

    def _late(self, stamps: Array, observers: Array, reads: bool = False) -> Array:
        """The positions of the stamps that are not behind their observers."""
        first, times, _, agents, _ = self._ledger.look_up(stamps)
        threads = first + (stamps & THREAD)
        late = self.clocks.unordered_in_launch(threads, times, observers, self._agents(threads, agents), reads=reads)
        return np.union1d(late, np.flatnonzero(times == IN_FLIGHT)) if times.max() == IN_FLIGHT else late

    def _agents(self, threads: Array, listed: Array) -> Array:
        """In the clocks, from the ledger's."""
        own = threads % self.clocks.per_cluster
        return np.where(listed < 0, np.where(listed == Ledger.ITS_WARP, self.clocks.warp_of[own], own), listed)

    def _excused(
        self, shadow: Shadow, touch: Touch, role: Role, thread: int, cell: int, other: Role, stamp: int
    ) -> bool:
        """Whether the thread is after a write of the same value, or after a strong read that observed that write."""
        m, at = self.machine, np.array([cell])
        if other == WRITE and role.kind == "read" and WRITE in shadow.others:
            stamps = shadow.others[WRITE].pairs(at)[1]
            stamps = stamps[stamps | THREAD >= stamp]
        elif other.kind != "read" and other.reach >= 0 and not self._ledger.look_up(np.array(stamp))[Ledger.ASYNC]:
            looks = [a.pairs(at)[1] for r, a in shadow.others.items() if r.kind != "write" and r.reach >= 0]
            stamps = np.concatenate([at[:0], *looks])
            stamps = stamps[(stamps > stamp) & (stamps >> SERIAL != touch.serial)]
            steps = self._ledger.look_up(stamps)[Ledger.STEP]
            used = [s for s in np.unique(steps).tolist() if idioms.of(m.program).is_used(m.program.steps[s])]
            stamps = stamps[np.isin(steps, used)]
        else:
            return False
        return len(stamps) > 0 and len(self._late(stamps, np.full(len(stamps), thread))) < len(stamps)

    def _check_proxy_fence(
        self, region: Region, shadow: Shadow, role: Role, cells: Array, threads: Array, stamps: Array
    ) -> None:
        first, times, steps, listed, by_async_proxy = self._ledger.look_up(stamps)
        for batch in np.unique(first[by_async_proxy == 0]).tolist():
            mine = np.flatnonzero((first == batch) & (by_async_proxy == 0))
            writers = batch + (stamps[mine] & THREAD)
            agents = self._agents(writers, listed[mine])
            mine = mine[self._proxy_fences.unfenced("global", batch, writers, times[mine], agents, threads[mine])]
            for i in mine[firsts(steps[mine])].tolist():
                address = shadow.origin + int(cells[i]) * shadow.cell
                parties = self._party(WRITE, int(stamps[i])), self._me(role, int(threads[i]))
                advice.report_proxy_fence(self.machine, *parties, region.place(address), address, "global")

    def _check_release(self, region: Region, touch: Touch, role: Role, other: Role) -> None:
        """Look into a volatile load of what another block's store or reduction wrote, in no order with it."""
        m, shadow = self.machine, self._shadows[region.start >> addresses.WINDOW_BITS]
        if other not in shadow.others or not shadow.others[other].overlaps(touch.span):
            return
        cells, threads = touch.cells(shadow.cell)
        positions, stamps = shadow.others[other].pairs(cells, thorough=False)
        if other.kind == "write":  # only the last counts, where every term of a sum does
            last = np.zeros(len(cells), np.int64)
            np.maximum.at(last, positions, stamps)
            positions, stamps = np.arange(len(cells)), last
        cells, threads = cells[positions], threads[positions]
        writers = self._ledger.look_up(stamps)[Ledger.FIRST] + (stamps & THREAD)
        live = stamps > (shadow.writes.latest()[cells] if shadow.writes.overlaps(touch.span) else 0)
        theirs = np.flatnonzero(live & (distance(m.threads.shape, writers, threads + self.clocks.first) > 0))
        for i in advice.sample(theirs[self._late(stamps[theirs], threads[theirs])]) if len(theirs) else ():
            thread, cell, stamp = int(threads[i]), int(cells[i]), int(stamps[i])
            address, parties = shadow.origin + cell * shadow.cell, (self._party(other, stamp), self._me(role, thread))
            is_data = not idioms.of(m.program).is_used(parties[0].step)  # and no ticket
            flag = is_data and stale_loads.is_suspect(m) and stale_loads.unreleased_flag(m, *parties, address)
            if flag and not self._excused(shadow, touch, role, thread, cell, other, stamp):
                advice.report_stale_load(m, *parties, flag, region.place(address), address)
                return

    def _check_read_only(self, region: Region, shadow: Shadow, cells: Array, threads: Array, stamps: Array) -> None:
        """No fence reaches the cache behind ld.global.nc, so it may miss another block's write for good."""
        first, _, steps, _, _ = self._ledger.look_up(stamps)
        apart = distance(self.machine.threads.shape, first + (stamps & THREAD), threads + self.clocks.first)
        theirs = np.flatnonzero(apart)
        for i in theirs[firsts(steps[theirs])].tolist():
            address = shadow.origin + int(cells[i]) * shadow.cell
            parties = self._party(WRITE, int(stamps[i])), self._me(READ, int(threads[i]))
            advice.report_read_only(self.machine, *parties, region.place(address), address)

    def _party(self, role: Role, stamp: int) -> advice.Party:
        first, time, step = self._ledger.look_up(np.array(stamp))[:3].tolist()
        return advice.Party(self.machine.program.steps[step], first + (stamp & THREAD), time, *role)

    def _me(self, role: Role, thread: int) -> advice.Party:
        return advice.Party(self.machine.step, thread + self.clocks.first, self.machine.now, *role)

    def _report(
        self, region: Region, shadow: Shadow, role: Role, thread: int, cell: int, other: Role, stamp: int
    ) -> None:
        address, parties = shadow.origin + cell * shadow.cell, (self._party(other, stamp), self._me(role, thread))
        advice.report_race(self.machine, *parties, region.place(address), address, "global")
