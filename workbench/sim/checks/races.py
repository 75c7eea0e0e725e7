"""Races on shared memory: two accesses to one byte, one of them a write, that no synchronisation orders.

Each cell of memory holds a stamp of its last plain write. Reads are kept in a history until a write or a barrier
settles them. Cells start 16 bytes wide, and split as soon as a narrower access appears.
"""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from workbench.sim.checks.history import IN_FLIGHT, History, Record
from workbench.sim.checks.ordering.flags import is_strong
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import SHARED_START, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, WARPGROUP, Array, Group, firsts

# A stamp is: time << 36 | step << 16 | ordinary store << 15 | agent. Zero means never written.
_TIME, _STEP, _ORDINARY, _AGENT = 36, 16, 1 << 15, (1 << 15) - 1
_STEP_FIELD = (1 << _TIME) - (1 << _STEP)

_DRAIN_CURE = "Refill a stage only after every reader has released it, and release it only after its last read."
_CURES = {
    "cp.async": "Run cp.async.wait_group for that copy's group, then a barrier, before another thread uses its bytes.",
    "wgmma": "Run wgmma.wait_group for that wgmma before releasing or overwriting its tile.",
    "TMA store": "Run cp.async.bulk.wait_group.read in the thread that stored, then a barrier, before reusing it.",
    "TMA load": "Wait on the stage's full barrier before using it. Check that wait's parity, and the expected bytes.",
}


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
        self._fences: list[tuple[int, Group]] = []
        self._all_settled = True  # every stamp is behind every thread that can reach its cell
        self._any_async = self._any_ordinary = self._raced = False
        self._in_flight: dict[tuple[events.AsyncStart, MBarrier | None], list[tuple[events.Kind, Record]]] = {}
        machine.subscribe(events.Access, self._access)
        machine.subscribe(events.AsyncComplete, self._complete)
        machine.subscribe(events.Fence, self._fence)
        machine.subscribe(events.BarrierComplete, self._settle)

    def _access(self, event: events.Access) -> None:
        m, request, operation = self.machine, event.request, event.operation
        if request.space != "shared" or (request.span[1] <= SHARED_START and not operation):
            return  # the system's scratch follows a protocol of its own
        strong = not operation and is_strong(m.program, event.semantics)
        access = Record(m.step, request.offsets, request.width, request.threads, request.span, m.now, strong)
        # A copy between blocks counts as reading its source at once.
        if operation and (operation.unit, event.kind) != ("tma copy", "read"):
            access.times = IN_FLIGHT
            self._in_flight.setdefault((operation, event.barrier), []).append((event.kind, access))
        if event.kind == "update":
            access.strong |= operation is not None
            self._update(access)
        elif event.values is not None:
            agent = self._synchronization.barrier_agents[event.barrier.number] if event.barrier else None
            self._write(access, event.values, agent, ordinary=not operation)
        else:
            others = event.by_warpgroup and (self._any_ordinary or not self.clocks.alike(request.group, WARPGROUP))
            self._read(access, event.semantics.proxy == "async", range(0, WARPGROUP if others else 1, WARP))

    def _complete(self, event: events.AsyncComplete) -> None:
        key, now = (event.operation, event.barrier), self.machine.now
        for kind, access in self._in_flight.pop(key, ()) if event.last else self._in_flight.get(key, ()):
            if kind == "read" and event.finished is not None:
                access.land(event.finished, now)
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

    def _fence(self, event: events.Fence) -> None:
        if event.semantics.proxy == "async" and event.only != "global":
            self._fences.append((self.machine.now, event.group))
            self.clocks.proxy_fence(event.group)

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
            if needs_fence:
                stamps[late] = 0  # no fence would mend a race
                self._check_proxy_fence(cells.ravel(), stamps, watchers)
        if self._strong_writes and not access.strong:
            self._check_history(access, "reads", [(self._strong_writes, "wrote")], settle=False)
        self._reads.add(access)

    def _write(self, access: Record, values: Array, agent: int | None, ordinary: bool) -> None:
        """Check a write of `values`, before they are stored. `agent` is the mbarrier of a TMA load."""
        for history in (self._reads, self._strong_writes):  # now, so that the cells keep their numbers below
            for past in history.overlapping(access.span):
                self._split(past.width)
        cells = self._cells(access.offsets, access.width)
        per_access, cells = cells.shape[1], cells.ravel()
        threads, values = access.threads.repeat(per_access), values.reshape(-1, self._cell)
        twins = self._same_value_writes(access, cells, threads, values)
        histories = [(self._reads, "read"), (self._strong_writes, "wrote")]
        self._check_history(access, "writes", histories, settle=not access.strong, exempt=twins)
        if self._twins:
            unchanged = (gather(self.memory.data, cells * self._cell, self._cell) == values).all(axis=1)
            self._check_history(access, "writes", [(self._twins, "wrote")], settle=True, exempt=unchanged)
        if access.strong:
            self._strong_writes.add(access)
            return

        twins |= self._duplicates(access, cells, threads, values)
        agents = self.clocks.agent_of[threads] if agent is None else np.full(len(threads), agent)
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
        self._check_last_write(access, cells.ravel(), self._stamps.take(cells).ravel(), threads, "updates")
        self._check_history(access, "updates", [(self._reads, "read")], settle=False)
        self._strong_writes.add(access)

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
        times = stamps >> _TIME
        late = self.clocks.unordered(stamps & _AGENT, times, observers)
        return np.concatenate([np.flatnonzero(times == IN_FLIGHT), late]) if times.max() == IN_FLIGHT else late

    def _check_last_write(
        self, access: Record, cells: Array, stamps: Array, observers: Array, verb: str = "reads"
    ) -> Array:
        late = self._late(stamps, observers)
        if len(late) and self._twins:
            landed = stamps[late] >> _TIME != IN_FLIGHT
            late = late[~(landed & self._behind_a_twin(access, cells[late], observers[late]))]
        if len(late):
            self._report_stamps(verb, observers[late], cells[late], stamps[late])
        return late

    def _behind_a_twin(self, access: Record, cells: Array, observers: Array) -> Array:
        """Whether each reader is ordered after some other write of the cell's present value."""
        excused = np.zeros(len(cells), bool)
        agent_of = self.clocks.agent_of
        for twin in self._twins.overlapping(access.span):
            twin_cells = twin.offsets[:, None] // self._cell + np.arange(twin.width // self._cell)
            own = twin_cells << 32 | twin.threads[:, None]
            excused |= np.isin(cells << 32 | observers, own)
            for writer in np.flatnonzero(np.isin(twin_cells, cells[~excused]).any(axis=1)):
                readers = np.flatnonzero(~excused & np.isin(cells, twin_cells[writer]))
                writers = np.full(len(readers), writer)
                late = self.clocks.unordered(
                    agent_of[twin.threads[writers]], twin.times_at(writers), observers[readers]
                )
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
                self._report_stamps("writes", threads[racing], cells[racing], stamps[racing])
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
                self._report("writes", int(threads[i]), offset, "wrote", access.step, int(threads[winners[i]]), False)
                losers &= ~differs
        return losers

    def _check_history(
        self, access: Record, verb: str, histories: list[tuple[History, str]], settle: bool, exempt: Array | None = None
    ) -> None:
        """Check an access against earlier ones. With `settle`, drop those whose bytes it overwrites entirely."""
        earlier = [
            (history, past_verb, past)
            for history, past_verb in histories
            for past in history.overlapping(access.span)
            if not (past.strong and access.strong)
        ]
        if not earlier:
            return
        self._split(min(past.width for _, _, past in earlier))
        cells = self._cells(access.offsets, access.width)
        threads, cells = access.threads.repeat(cells.shape[1]), cells.ravel()
        if exempt is not None and exempt.any():
            cells, threads = cells[~exempt], threads[~exempt]

        self._owner[cells] = threads
        for history, past_verb, past in earlier:
            owners = self._owner.take(self._cells(past.offsets, past.width))
            rows, columns = np.nonzero(owners >= 0)
            if not len(rows):
                continue
            times, observers = past.times_at(rows), owners[rows, columns]
            late = np.flatnonzero(times == IN_FLIGHT)
            if not len(late):
                agents = self.clocks.agent_of[past.threads[rows]]
                late = self.clocks.unordered(agents, times, observers, reads=history is self._reads)
            if len(late):
                i = late[0]
                offset = int(past.offsets[rows[i]] + columns[i] * self._cell)
                other = int(past.threads[rows[i]])
                self._report(verb, int(observers[i]), offset, past_verb, past.step, other, times[i] == IN_FLIGHT)
            if settle and len(rows) == owners.size:
                history.discard(past)
            elif settle:
                past.keep(owners.min(axis=1) < 0)
        self._owner[cells] = -1

    def _check_proxy_fence(self, cells: Array, stamps: Array, observers: Array) -> None:
        """Each ordinary store needs a proxy fence in its own thread, after it and behind the asynchronous reader.

        For wgmma the readers may fence after the barrier instead, as Triton has them do.
        """
        pending = np.flatnonzero(stamps & _ORDINARY)
        if self.machine.step.name == "wgmma":
            known = self.clocks.knew_at_fence(observers[pending], stamps[pending] & _AGENT)
            pending = pending[known < stamps[pending] >> _TIME]
        if not len(pending):
            return
        agents, times = stamps[pending] & _AGENT, stamps[pending] >> _TIME
        writers = observers[pending] - self.clocks.agent_of[observers[pending]] + agents
        unfenced = np.ones(len(pending), bool)
        for time, group in self._fences[bisect_left(self._fences, times.min(), key=lambda fence: fence[0]) :]:
            fenced = np.zeros(self.machine.threads.count, bool)
            fenced[group.index] = True
            covered = np.flatnonzero(unfenced & fenced[writers] & (times < time))
            late = self.clocks.unordered(agents[covered], np.full(len(covered), time), observers[pending[covered]])
            unfenced[np.delete(covered, late)] = False
            if not unfenced.any():
                return
        m, pending, writers = self.machine, pending[unfenced], writers[unfenced]
        for first in firsts(stamps[pending] & _STEP_FIELD):
            i, writer = pending[first], int(writers[first])
            store, reader = self._step_of(int(stamps[i])), int(observers[i])
            address = int(cells[i]) * self._cell % self.memory.stride
            summary = (
                f"{_actor(m.step, m.threads.name(reader), 'reads')} reads {m.shared_name(address)}. "
                f"{m.threads.name(writer).capitalize()} wrote it with an ordinary store at {m.line_of(store)}, and ran "
                "no fence.proxy.async between that store and the barrier that leads here."
            )
            m.report(m.fault("proxy-fence", summary, reader, address=address, other=(store, writer)))

    def _step_of(self, stamp: int) -> Step:
        return self.machine.program.steps[(stamp & _STEP_FIELD) >> _STEP]

    def _report_stamps(self, verb: str, threads: Array, cells: Array, stamps: Array) -> None:
        """One race for each instruction that left one of these stamps."""
        for thread, cell, stamp in np.stack([threads, cells, stamps], axis=1)[firsts(stamps & _STEP_FIELD)].tolist():
            agent, flying = stamp & _AGENT, stamp >> _TIME == IN_FLIGHT
            other = thread - int(self.clocks.agent_of[thread]) + agent if agent < self.clocks.per_cluster else None
            self._report(verb, thread, cell * self._cell, "wrote", self._step_of(stamp), other, flying)

    def _report(
        self, verb: str, thread: int, offset: int, past_verb: str, past: Step, other: int | None, flying: bool
    ) -> None:
        self._raced = True
        m, address = self.machine, offset % self.memory.stride
        first = _actor(past, None if other is None else m.threads.name(other), past_verb)
        if flying:
            doing = "reading" if past_verb == "read" else "writing"
            conflict = f"while {first} at {m.line_of(past)} may still be {doing} it."
        else:
            conflict = f"which {first} {past_verb} at {m.line_of(past)}, and nothing orders the two."
        units = _unit(past, past_verb), _unit(m.step, verb)
        refills = units[1] in ("TMA load", "cp.async") and not (flying and past_verb == "read")
        cure = _DRAIN_CURE if refills else _CURES.get(units[0] or "")
        summary = f"{_actor(m.step, m.threads.name(thread), verb)} {verb} {m.shared_name(address)}, {conflict}"
        m.report(m.fault("race", summary, thread, address=address, other=(past, other), cure=cure))


def _unit(step: Step, verb: str) -> str | None:
    """The asynchronous unit that makes this step's access, if one does."""
    opcode = step.instruction.opcode
    if ".bulk" in opcode:
        return "TMA store" if verb.startswith("read") else "TMA load"
    return next((unit for unit in ("cp.async", "wgmma", "st.async", "red.async") if opcode.startswith(unit)), None)


def _actor(step: Step, thread: str | None, verb: str) -> str:
    unit = _unit(step, verb)
    return (f"the {unit} of {thread}" if thread else f"the {unit}") if unit else thread or "a thread"
