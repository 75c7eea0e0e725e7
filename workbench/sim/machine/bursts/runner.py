"""Decides when threads run in a burst, and hands their state to lanes.c and back."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.bursts import replay
from workbench.sim.machine.bursts.tracing import Tape
from workbench.sim.machine.memory import access, addresses, local_arrays
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group
from workbench.toolchain import zig

MAX_THREADS = 512  # for more, NumPy is as quick
WARM_UP = 1024  # steps. A shorter launch never waits for lanes.c to compile.
FIRST_TRY = 24  # visits to a step, which by then have cost about as much as tracing its loop
WORTHWHILE = 100  # steps, below which a burst costs more than it saves
_LONGEST = 1 << 20  # steps times threads, so that progress and Ctrl-C get their turn
_LONGEST_WITH_NUMPY = 1 << 13
_LOG_ROOM = 1 << 15
_RANK, _FIRST, _END, _GUARD, _NEGATED, _TARGET, _MEMORY, _MEMORY_END, _ISSUED, _WARPS = range(10)  # lanes.c's Step


class _Burst(ctypes.Structure):
    """As in lanes.c."""

    _POINTERS = "operations steps memories log slots threads places group active offsets"
    _NUMBERS = "lanes log_room rank_limit time_limit now logged stores resume"
    _fields_ = (*((n, ctypes.c_void_p) for n in _POINTERS.split()), *((n, ctypes.c_int64) for n in _NUMBERS.split()))


@cache
def _library() -> ctypes.CDLL:
    return zig.own_library(Path(__file__).with_name("lanes.c"))


@dataclass(frozen=True)
class Outcome:
    groups: dict[int, Group]  # the threads, by the step that they have come to
    steps: int
    effort: float  # about how many of the scheduler's own steps would take as long
    ran: list[int]  # the steps, each once


class Bursts:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._tape = machine, Tape(machine)
        self._steps = np.zeros((0, 10), np.int64)
        self._operations = np.zeros((0, 7), np.int64)
        self._untraced: set[int] = set()  # steps that lie in a loop
        self._log = np.empty(_LOG_ROOM, replay.ENTRY)
        self._memories: list[replay.Memory] = []
        self._table = np.zeros((0, 8), np.int64)
        self._mapped: tuple[int, ...] = ()  # what the table was made from
        threads = machine.threads
        self._local_bases, self._shared_bases = threads.ids, threads.block * machine.shared.stride
        self._zeros, self._own_rank = np.zeros(threads.count, np.int64), threads.rank << addresses.RANK_SHIFT

    def run(self, pc: int, group: Group, rank_limit: int | None, room: int) -> Outcome | None:
        """Run at most `room` steps, while they rank below `rank_limit`. None if no burst can start."""
        m, tape = self.machine, self._tape
        self._trace_from(pc)
        if self._steps[pc, _FIRST] < 0 or m.undefined.branches or not m.undefined.masks.keys().isdisjoint(tape.inputs):
            return None
        slots = np.empty((max(tape.slots, 1), group.size), np.uint64)
        slots[list(tape.constants.values())] = np.array(list(tape.constants), np.uint64)[:, None]
        for slot, read in tape.inputs.values():
            slots[slot] = read(m)[group.index]
        self._map_memory()
        places, scratch = np.full(group.size, pc, np.int64), np.empty((3, group.size), np.int64)
        threads = np.ascontiguousarray(group.ids, np.int64)
        arrays = self._operations, self._steps, self._table, self._log, slots, threads, places, *scratch
        limits = 1 << 62 if rank_limit is None else rank_limit, m.now + min(room, _LONGEST // group.size)
        burst = _Burst(*(x.ctypes.data for x in arrays), group.size, _LOG_ROOM, *limits, m.now)
        self._steps[:, _ISSUED:] = calls = 0
        run, pointer = _library().run, ctypes.byref(burst)
        while run(pointer):
            tape.for_numpy[burst.resume](slots)
            calls += 1
            if calls == _LONGEST_WITH_NUMPY:
                burst.time_limit = burst.now + 1

        for key in tape.outputs:
            slot, read = tape.inputs[key]
            read(m)[group.index] = slots[slot]
        steps, m.now = burst.now - m.now, burst.now
        m.effects += burst.stores
        log, ran = self._log[: burst.logged], np.flatnonzero(self._steps[:, _ISSUED])
        counts = {m.program.steps[index]: int(self._steps[index, _WARPS]) for index in ran.tolist()}
        m.emit(events.Burst(counts, replay.turns(m, log, self._memories)))
        if m.checked and len(log):
            _library().undo(pointer)
            replay.show(m, log, self._memories)
        groups = {place: Group(group.ids[places == place]) for place in set(places.tolist())}
        effort = WORTHWHILE + calls + steps * (3 + group.size) / 400 + len(log) / 20
        return Outcome(groups, steps, effort, ran.tolist())

    def _trace_from(self, pc: int) -> None:
        """Trace the steps in loops that can be reached from this one through traced steps."""
        steps = self.machine.program.steps
        if new := steps[len(self._steps) :]:  # a function is decoded at its first call
            rows = [(s.rank, -1, -1, -1, s.negated, s.targets[0] if s.name == "bra" else -1, 0, 0, 0, 0) for s in new]
            self._steps = np.vstack([self._steps, rows])
            loops = self.machine.program.loops()
            self._untraced |= {s.index for s in new if any(s.rank in loop for loop in loops)}
        pending = [pc]
        for index in pending:
            if index in self._untraced:
                self._untraced.remove(index)
                if trace := self._tape.trace(steps[index]):
                    self._steps[index, _FIRST : _GUARD + 1] = trace
                    pending += steps[index].successors
        if len(self._operations) != len(self._tape.operations):
            self._operations = np.array(self._tape.operations, np.int64)

    def _map_memory(self) -> None:
        """Give each traced load and store the ranges of generic addresses that it may use."""
        m, zeros, steps = self.machine, self._zeros, self._steps
        memories: list[replay.Memory] = [m.local, m.shared, *m.launch.memory.regions.values()]
        shadows = [memory.undefined is None for memory in memories]
        if (state := (len(self._operations), m.local.size, *shadows)) == self._mapped:
            return
        self._mapped = state
        self._local_bases = m.threads.ids * m.local.stride
        self._memories = memories[1:]
        numbers, rows = {memory: number for number, memory in enumerate(self._memories)}, list[list[int]]()
        for index in np.flatnonzero(steps[:, _FIRST] >= 0).tolist():
            m.step, steps[index, _MEMORY] = m.program.steps[index], len(rows)
            transfer = m.step.transfer
            for memory, start, end in access.allowed(m, transfer.space, bool(transfer.readers)) if transfer else ():
                if isinstance(memory, Region):
                    head = [start, end, memory.origin, -1 if memory.constant else numbers[memory]]
                    arrays = [memory.data, memory.undefined, zeros, zeros]
                else:
                    origin = addresses.start(addresses.LOCAL if memory is m.local else addresses.SHARED)
                    tag = start >> local_arrays.SHIFT << local_arrays.SHIFT
                    head = [origin + start, origin + end, origin + tag, numbers.get(memory, -1)]
                    own = [zeros, self._local_bases] if memory is m.local else [self._own_rank, self._shared_bases]
                    arrays = [memory.data, memory.undefined, *own]
                tail = [0 if array is None else array.ctypes.data for array in arrays]
                for shift in (0, *m.launch.memory.mirrors.shifts_to(head[0])):
                    rows.append([*(address - shift for address in head[:3]), head[3], *tail])
            steps[index, _MEMORY_END] = len(rows)
        self._table = np.array(rows, np.int64)
