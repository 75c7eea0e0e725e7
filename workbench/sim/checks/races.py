"""Races on shared memory: two accesses to one byte, one of them a write, that no synchronisation orders.

Each cell of memory holds a stamp of its last plain write. Reads are kept in a history until a write or a barrier
settles them. Cells start 16 bytes wide, and split as soon as a narrower access appears.
"""

from __future__ import annotations

import numpy as np

from workbench.sim.checks import advice
from workbench.sim.checks.history import IN_FLIGHT, History, Record
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.proxies import ProxyFences
from workbench.sim.checks.ordering.signals import CTA, REACH
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.checks.sync.scopes import Scopes
from workbench.sim.machine import events
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import SHARED_START, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, WARPGROUP, Array, firsts, run_starts

# A stamp is: time << 36 | step << 16 | ordinary store << 15 | agent. Zero means never written.
_TIME, _STEP, _ORDINARY, _AGENT = 36, 16, 1 << 15, (1 << 15) - 1
_STEP_FIELD = (1 << _TIME) - (1 << _STEP)


class Races:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.memory, self._synchronization = machine, machine.shared, machine.part(Synchronization)
        self.clocks = self._synchronization.clocks
        self._cell = 16
        self._stamps = np.zeros(len(self.memory.data) // self._cell, np.int64)
        self._owner = np.full(len(self._stamps), -1, np.int32)  # scratch: which element of an access has this cell
        self._reads = History()
        self._strong_writes = History()
        self._twins = History()  # writes of the value that another thread wrote, in no order with it
        self._proxy_fences, self._scopes = machine.part(ProxyFences), machine.part(Scopes)
        self._strong: dict[Step, tuple[events.Kind, events.Semantics]] = {}
        self._all_settled = True  # every stamp is behind every thread that can reach its cell
        self._any_async = self._any_ordinary = self._raced = False
        self._in_flight: dict[tuple[events.AsyncStart, MBarrier | None], list[tuple[events.Kind, Record]]] = {}
        #: Loads that write one run of bytes in a block, with its first offset and its end. A pair's share a barrier.
        self._runs_in_flight: dict[tuple[events.AsyncStart, MBarrier | None], list[tuple[int, int]]] = {}
        machine.subscribe_access(self._access, self._copies)
        machine.subscribe(events.AsyncComplete, self._complete)
        machine.subscribe(events.BarrierComplete, self._settle)

    def _access(self, event: events.Access) -> None:
        m, request, operation = self.machine, event.request, event.operation
        if request.space != "shared" or (request.span[1] <= SHARED_START and not operation):
            return  # the system's scratch follows a protocol of its own
        if strong := not operation and idioms.is_strong(m.program, m.step, event):
            self._strong[m.step] = event.kind, event.semantics
        access = Record(m.step, request.offsets, request.width, request.threads, request.span, m.now, strong)
        # A copy between blocks counts as reading its source at once.
        if operation and (operation.unit, event.kind) != ("tma copy", "read") and not access.by_tensor_core:
            access.times = IN_FLIGHT
            self._in_flight.setdefault((operation, event.barrier), []).append((event.kind, access))
        if event.kind == "update":
            access.strong, self._strong[m.step] = True, (event.kind, event.semantics)
            self._update(access)
        elif (values := idioms.values_meant(m.program, m.step, event)) is not None:
            loads = [self._synchronization.barrier_agents[event.barrier.number]] if event.barrier else []
            self._write(access, values, loads, ordinary=not operation)
        else:
            others = event.by_warpgroup and (self._any_ordinary or not self.clocks.alike(request.group, WARPGROUP))
            self._read(access, event.semantics.proxy == "async", range(0, WARPGROUP if others else 1, WARP))

    def _copies(self, copies: events.Copies) -> bool:
        """Check TMA stores as one read, and TMA loads as one write unless they overlap."""
        request = copies.request
        access = Record(self.machine.step, request.offsets, request.width, request.threads, request.span, IN_FLIGHT)
        if copies.values is None:
            for operation in copies.operations:  # each of another thread, which completes only its own part
                self._in_flight[operation, None] = [("read", access)]
            self._read(access, True, range(1))
            return True
        offsets = request.offsets.reshape(len(copies.operations), -1)
        lows, highs = offsets.min(axis=1), offsets.max(axis=1) + request.width
        order, size = np.argsort(lows), offsets.shape[1] * request.width
        if (highs - lows != size).any() or (lows[order[1:]] < highs[order[:-1]]).any():
            return False
        for operation, barrier, low in zip(copies.operations, copies.barriers, lows.tolist(), strict=True):
            self._runs_in_flight.setdefault((operation, barrier), []).append((low, low + size))
        agents = [self._synchronization.barrier_agents[barrier.number] for barrier in copies.barriers]
        self._write(access, copies.values, agents, ordinary=False, disjoint=True)
        return True

    def _complete(self, event: events.AsyncComplete) -> None:
        key, now = (event.operation, event.barrier), self.machine.now
        for low, high in self._runs_in_flight.pop(key, ()):
            stamps = self._stamps[low // self._cell : high // self._cell]
            stamps += (now - IN_FLIGHT << _TIME) * (stamps >> _TIME == IN_FLIGHT if self._raced else 1)
        for kind, access in self._in_flight.pop(key, ()) if event.last else self._in_flight.get(key, ()):
            if event.operation.unit == "tma store":
                access.land_thread(int(event.operation.group.ids[0]), now)
                continue
            if kind == "read" and event.finished is not None:
                access.land(event.finished, event.operation.time if access.by_wgmma else now)
                continue
            if kind == "update" and event.barrier:  # from now on it counts as the mbarrier's write
                self._strong_writes.discard(access)
                agent = self._synchronization.barrier_agents[event.barrier.number]
                self._stamps[self._cells(access.offsets, access.width)] = (
                    now << _TIME | access.step.index << _STEP | agent
                )
                self._all_settled, self._any_async = False, True
                continue
            offsets = access.offsets if event.finished is None else access.offsets[event.finished[access.threads]]
            cells = self._cells(offsets, access.width)
            if self._raced:  # a racing write may have replaced its stamp
                cells = cells[self._stamps[cells] >> _TIME == IN_FLIGHT]
            self._stamps[cells] = self._stamps[cells] & (1 << _TIME) - 1 | now << _TIME

    def _settle(self, event: events.BarrierComplete) -> None:
        """Forget the accesses of threads that have passed a barrier with all who share their memory."""
        threads = self.machine.threads
        if event.blocks is not None and threads.shape.cluster_size == 1:
            finished = None if len(event.blocks) == threads.blocks else np.isin(threads.block, event.blocks)
            for history in (self._reads, self._strong_writes, self._twins):
                history.forget(finished)
            self._all_settled |= finished is None and not self._any_async

    def _read(self, access: Record, by_async_proxy: bool, warps: range) -> None:
        """Check a read and remember it. Thread t + w takes part in thread t's, for each w in `warps`."""
        needs_fence = by_async_proxy and self._any_ordinary
        for warp in warps if needs_fence or not self._all_settled else ():
            cells = self._cells(access.offsets, access.width)
            watchers = (access.threads + warp if warp else access.threads).repeat(cells.shape[1])
            stamps = self._stamps.take(cells).ravel()
            late = self._check_last_write(access, cells.ravel(), stamps, watchers)
            stamps[late] = 0  # no fence would mend a race
            if self._scopes.crossed and self._any_ordinary and len(stored := np.flatnonzero(stamps & _ORDINARY)):
                readers, stores = watchers[stored], stamps[stored]
                writers = self._writers(stores, readers)
                homes = cells.ravel()[stored] * self._cell // self.memory.stride
                self._scopes.check(readers, writers, stores >> _TIME, (stores & _STEP_FIELD) >> _STEP, homes)
            if needs_fence:
                self._check_proxy_fence(cells.ravel(), stamps, watchers)
        if self._strong_writes:
            self._check_history(access, "read", [self._strong_writes], settle=False)
        self._reads.add(access)

    def _write(self, access: Record, values: Array, loads: list[int], ordinary: bool, disjoint: bool = False) -> None:
        """Check a write of `values`, before they are stored. `loads` has the mbarrier of each TMA load in it."""
        for history in (self._reads, self._strong_writes):  # now, so that the cells keep their numbers below
            for past in history.overlapping(access.span):
                self._split(past.width)
        cells = self._cells(access.offsets, access.width)
        per_access, cells = cells.shape[1], cells.ravel()
        threads, values = access.threads.repeat(per_access), values.reshape(-1, self._cell)
        twins = self._same_value_writes(access, cells, threads, values)
        self._check_history(access, "write", [self._reads], settle=not access.strong, exempt=twins)
        if self._twins or self._strong_writes:
            unchanged = (gather(self.memory.data, cells * self._cell, self._cell) == values).all(axis=1)
            self._check_history(access, "write", [self._twins], settle=not access.strong, exempt=unchanged)
            exempt = unchanged if access.strong else twins
            self._check_history(access, "write", [self._strong_writes], settle=not access.strong, exempt=exempt)
        if access.strong:
            if self._is_volatile_store(access):
                self._duplicates(access, cells, threads, values)
            self._strong_writes.add(access)
            return

        if not disjoint:
            twins |= self._duplicates(access, cells, threads, values)
        agents = (
            np.repeat(loads, len(threads) // len(loads))
            if loads
            else self._synchronization.agents(access.step, threads)
        )
        stamps = agents | (access.times << _TIME | access.step.index << _STEP | ordinary * _ORDINARY)
        if twins.any():
            if ordinary:
                offsets = cells[twins] * self._cell
                self._twins.add(Record(access.step, offsets, self._cell, threads[twins], access.span, access.times))
            cells, stamps = cells[~twins], stamps[~twins]
        self._stamps[cells] = stamps
        self._all_settled = False
        self._any_ordinary |= ordinary
        self._any_async |= not ordinary

    def _update(self, access: Record) -> None:
        """Check an atomic operation."""
        cells = self._cells(access.offsets, access.width)
        threads = access.threads.repeat(cells.shape[1])
        self._check_last_write(access, cells.ravel(), self._stamps.take(cells).ravel(), threads, "update")
        self._strong_writes.add(access)  # first, since its own threads may be out of each other's scope
        self._check_history(access, "update", [self._reads, self._twins, self._strong_writes], settle=False)

    def _split(self, width: int) -> None:
        """Make the cells at most this wide, which renumbers them."""
        if width < self._cell:
            self._stamps = self._stamps.repeat(self._cell // width)
            self._owner, self._cell = np.full(len(self._stamps), -1, np.int32), width

    def _cells(self, offsets: Array, width: int) -> Array:
        """The cells of each access, as (accesses, cells in one)."""
        self._split(width)
        first = (offsets >> self._cell.bit_length() - 1)[:, None]
        return first if width == self._cell else first + np.arange(width // self._cell)

    def _late(self, stamps: Array, observers: Array) -> Array:
        """The positions of the stamps that are not behind their observers."""
        if self._any_async:  # A copy leaves long runs of one stamp, and the first of each speaks for the rest.
            starts = np.flatnonzero(run_starts(stamps, observers))
            if 4 * len(starts) < len(stamps) and not len(self._late(stamps[starts], observers[starts])):
                return starts[:0]
        times = stamps >> _TIME
        late = self.clocks.unordered(stamps & _AGENT, times, observers)
        return np.concatenate([np.flatnonzero(times == IN_FLIGHT), late]) if times.max() == IN_FLIGHT else late

    def _check_last_write(
        self, access: Record, cells: Array, stamps: Array, observers: Array, kind: events.Kind = "read"
    ) -> Array:
        late = self._late(stamps, observers)
        if len(late) and self._twins and kind == "read":
            landed = stamps[late] >> _TIME != IN_FLIGHT
            late = late[~(landed & self._behind_a_twin(access, cells[late], observers[late]))]
        if len(late):
            self._report_stamps(kind, observers[late], cells[late], stamps[late])
        return late

    def _behind_a_twin(self, access: Record, cells: Array, observers: Array) -> Array:
        """Whether each reader is ordered after some other write of the cell's present value."""
        excused = np.zeros(len(cells), bool)
        for twin in self._twins.overlapping(access.span):
            twin_cells = twin.offsets[:, None] // self._cell + np.arange(twin.width // self._cell)
            own = twin_cells << 32 | twin.threads[:, None]
            excused |= np.isin(cells << 32 | observers, own)
            for writer in np.flatnonzero(np.isin(twin_cells, cells[~excused]).any(axis=1)):
                readers = np.flatnonzero(~excused & np.isin(cells, twin_cells[writer]))
                writers = np.full(len(readers), writer)
                agents = self._synchronization.agents(twin.step, twin.threads[writers])
                late = self.clocks.unordered(agents, twin.times_at(writers), observers[readers])
                excused[np.delete(readers, late)] = True
        return excused

    def _same_value_writes(self, access: Record, cells: Array, threads: Array, values: Array) -> Array:
        """Check against the last write. One in no order with it is allowed if it stores the same value."""
        twins = np.zeros(len(cells), bool)
        if self._all_settled:
            return twins
        stamps = self._stamps.take(cells)
        late = self._late(stamps, threads)
        if len(late):
            same = (gather(self.memory.data, cells[late] * self._cell, self._cell) == values[late]).all(axis=1)
            same &= (stamps[late] & _ORDINARY != 0) & (access.times != IN_FLIGHT)
            if not same.all():
                racing = late[~same]
                self._report_stamps("write", threads[racing], cells[racing], stamps[racing])
            twins[late[same]] = True
        return twins

    def _duplicates(self, access: Record, cells: Array, threads: Array, values: Array) -> Array:
        """Check the threads of one instruction against each other, and mark all but one writer of each cell."""
        positions = np.arange(len(cells), dtype=np.int32)
        self._owner[cells] = positions
        winners = self._owner.take(cells)
        self._owner[cells] = -1
        losers = winners != positions
        if losers.any():
            differs = losers & (values != values[winners]).any(axis=1)
            if differs.any():
                i = int(np.argmax(differs))
                offset = int(cells[i]) * self._cell
                other = self._party(access.step, int(threads[winners[i]]), self.machine.now, "write")
                self._report("write", int(threads[i]), offset, other)
                losers &= ~differs
        return losers

    def _check_history(
        self, access: Record, kind: events.Kind, histories: list[History], settle: bool, exempt: Array | None = None
    ) -> None:
        """Check an access against earlier ones. With `settle`, drop those whose bytes it overwrites entirely."""
        earlier = [
            (history, past)
            for history in histories
            for past in history.overlapping(access.span)
            if not (past.strong and access.strong) or self._both_volatile(access, past) or self._narrow(access, past)
        ]
        if not earlier:
            return
        self._split(min(past.width for _, past in earlier))
        cells = self._cells(access.offsets, access.width)
        threads, cells = access.threads.repeat(cells.shape[1]), cells.ravel()
        if exempt is not None and exempt.any():
            cells, threads = cells[~exempt], threads[~exempt]

        # Many threads may read or update one cell: the first and the last stand for them.
        for order in (slice(None),) if settle else (slice(None, None, -1), slice(None)):
            self._owner[cells[order]] = threads[order]
            for history, past in earlier:
                owners = self._owner.take(self._cells(past.offsets, past.width))
                rows, columns = np.nonzero(owners >= 0)
                if not len(rows):
                    continue
                self._check_pairs(access, kind, past, history is self._reads, rows, columns, owners[rows, columns])
                if settle and len(rows) == owners.size:
                    history.discard(past)
                elif settle:
                    past.keep(owners.min(axis=1) < 0)
        self._owner[cells] = -1

    def _check_pairs(
        self, access: Record, kind: events.Kind, past: Record, read: bool, rows: Array, columns: Array, observers: Array
    ) -> None:
        """Each observer touches the cell in that column of that row of `past`."""
        times, threads = past.times_at(rows), past.threads[rows]
        late = np.flatnonzero(times == IN_FLIGHT)
        if not len(late):
            agents = self._synchronization.agents(past.step, threads)
            if read and (past.by_tensor_core or past.by_wgmma):
                agents = (self.clocks.warpgroup_of if past.by_wgmma else self.clocks.tensor_core_of)[threads]
            late = self.clocks.unordered(agents, times, observers, reads=read)
        if past.strong and access.strong and not self._both_volatile(access, past):
            blocks = self.machine.threads.block
            late = late[blocks[threads[late]] != blocks[observers[late]]]
        for i in advice.sample(late) if len(late) else ():
            offset, thread, time = int(past.offsets[rows[i]]), int(threads[i]), int(times[i])
            if read or not past.strong or not self._observed(access, past, offset, (time, thread), int(observers[i])):
                other = self._party(
                    past.step, thread, IN_FLIGHT if past.by_tensor_core and read else time, "read" if read else "write"
                )
                self._report(kind, int(observers[i]), offset + int(columns[i]) * self._cell, other)
                return

    def _is_volatile_store(self, access: Record) -> bool:
        kind, semantics = self._strong[access.step]
        return (kind, semantics.order) == ("write", "volatile")

    def _both_volatile(self, access: Record, past: Record) -> bool:
        """Two volatile stores of different values race all the same: either may be the one that stays."""
        return self._is_volatile_store(access) and self._is_volatile_store(past)

    def _narrow(self, access: Record, past: Record) -> bool:
        """Whether two strong accesses race if their threads are in different blocks."""
        clustered = self.machine.threads.shape.cluster_size > 1
        return clustered and any(REACH[self._strong[each.step][1].scope] == CTA for each in (access, past))

    def _observed(self, access: Record, write: Record, offset: int, when: tuple[int, int], observer: int) -> bool:
        """Whether the observer is after a strong read that saw this strong write, made at (time, thread)."""
        for look in (*self._reads.overlapping(write.span), *self._strong_writes.overlapping(write.span)):
            if look.strong and look is not access and idioms.of(self.machine.program).is_used(look.step):
                rows = np.flatnonzero(look.offsets == offset)
                times, threads = look.times_at(rows), look.threads[rows]
                after = (times > when[0]) | ((times == when[0]) & (threads > when[1]))
                agents, count = self.clocks.agent_of[threads[after]], np.count_nonzero(after)
                if len(self.clocks.unordered(agents, times[after], np.full(count, observer), reads=True)) < count:
                    return True
        return False

    def _check_proxy_fence(self, cells: Array, stamps: Array, observers: Array) -> None:
        if not len(pending := np.flatnonzero(stamps & _ORDINARY)):
            return
        m, first, readers, stamps = self.machine, self.clocks.first, observers[pending], stamps[pending]
        writers, times = self._writers(stamps, readers), stamps >> _TIME
        unfenced = self._proxy_fences.unfenced("shared", first, writers + first, times, stamps & _AGENT, readers)
        for i in unfenced[firsts(stamps[unfenced] & _STEP_FIELD)].tolist() if len(unfenced) else ():
            store = self._party(self._step_of(int(stamps[i])), int(writers[i]), int(times[i]), "write")
            reader = self._party(m.step, int(readers[i]), m.now, "read")
            address = int(cells[pending[i]]) * self._cell % self.memory.stride
            advice.report_proxy_fence(m, store, reader, m.shared_name(address), address, "shared")

    def _writers(self, stamps: Array, readers: Array) -> Array:
        """The threads that left these stamps of ordinary stores, each in its reader's cluster."""
        return readers - self.clocks.agent_of[readers] + self.clocks.thread_of[stamps & _AGENT]

    def _step_of(self, stamp: int) -> Step:
        return self.machine.program.steps[(stamp & _STEP_FIELD) >> _STEP]

    def _report_stamps(self, kind: events.Kind, threads: Array, cells: Array, stamps: Array) -> None:
        """One race for each instruction that left one of these stamps."""
        for thread, cell, stamp in np.stack([threads, cells, stamps], axis=1)[firsts(stamps & _STEP_FIELD)].tolist():
            writer = int(self.clocks.thread_of[stamp & _AGENT])
            other = thread - int(self.clocks.agent_of[thread]) + writer if writer >= 0 else None
            earlier = self._party(self._step_of(stamp), other, stamp >> _TIME, "write")
            self._report(kind, thread, cell * self._cell, earlier)

    def _party(self, step: Step, thread: int | None, time: int, kind: events.Kind) -> advice.Party:
        kind, semantics = self._strong.get(step, (kind, events.WEAK))
        number = None if thread is None else thread + self.clocks.first
        return advice.Party(step, number, time, kind, REACH[semantics.scope])

    def _report(self, kind: events.Kind, thread: int, offset: int, earlier: advice.Party) -> None:
        self._raced = True
        m, address = self.machine, offset % self.memory.stride
        later = self._party(m.step, thread, m.now, kind)
        advice.report_race(m, earlier, later, m.shared_name(address), address, "shared")
