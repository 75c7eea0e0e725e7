"""A burst's accesses to shared and global memory, as events.

Nothing in a burst synchronises, so a check cannot tell its times apart. It needs only who touched which bytes from
which step, and in what order at each address. Most of a loop's turns therefore go into one `Access` for each step.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.bursts.tracing import WIDEST
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.memory.storage import BlockMemory, scatter
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group, run_starts

Memory = Region | BlockMemory
#: One thread's access, as in lanes.c.
ENTRY = np.dtype(
    [(name, np.int64) for name in ("step", "time", "thread", "memory", "offset", "width", "writes", "place")]
    + [("old", np.uint8, WIDEST), ("new", np.uint8, WIDEST)]
)


def turns(m: Machine, log: Array, memories: list[Memory]) -> list[events.Turns]:
    found = []
    for rows in _parts(log["step"] * len(memories) + log["memory"]):
        first, request = log[rows[0]], _request(log, rows, memories)
        kind: events.Kind = "write" if first["writes"] else "read"
        found.append(events.Turns(m.program.steps[first["step"]], kind, request, log["time"][rows]))
    return found


def show(m: Machine, log: Array, memories: list[Memory]) -> None:
    """Emit the accesses and make their stores again. Memory must hold the bytes from before the burst."""
    writes = log["writes"] != 0
    changes = writes.copy()
    if writes.any():
        differs = log["old"][writes] != log["new"][writes]
        changes[writes] = (differs & (np.arange(WIDEST) < log["width"][writes, None])).any(axis=1)

    # Of a thread's turns at one step and address, keep the first and the last, both with and without a change.
    keys = changes, log["thread"], log["step"], log["offset"], log["memory"]
    order = np.lexsort(keys)
    starts = run_starts(*(key[order] for key in keys))
    kept = np.sort(order[starts | (np.roll(starts, -1) & writes.any())])
    log, writes = log[kept], writes[kept]

    # An access belongs to a later round than those before it at its address, unless they all only read.
    rounds = np.zeros(len(log), np.int64)
    if writes.any():
        places = log["offset"] // log["width"].max(), log["memory"]
        order = np.lexsort(places)
        writing, fresh = writes[order], run_starts(*(key[order] for key in places))
        count = np.cumsum((writing | np.roll(writing, 1)) & run_starts(log["time"][order]))
        rounds[order] = count - np.maximum.accumulate(count * fresh)

    parts = _parts((rounds * len(m.program.steps) + log["step"]) * len(memories) + log["memory"])
    for rows in sorted(parts, key=lambda rows: (rounds[rows[0]], rows[0])):
        first, request = log[rows[0]], _request(log, rows, memories)
        m.step = step = m.program.steps[first["step"]]
        assert step.transfer
        if first["writes"]:
            values = log["new"][rows, : request.width]
            m.emit(events.Access("write", request, step.transfer.semantics, None, values))
            scatter(request.memory.data, request.offsets, values)
        else:
            m.emit(events.Access("read", request, step.transfer.semantics))


def _parts(keys: Array) -> Iterator[Array]:
    """The positions of each distinct key, ascending."""
    if len(keys):
        order = np.argsort(keys, kind="stable")
        yield from np.split(order, np.flatnonzero(run_starts(keys[order]))[1:])


def _request(log: Array, rows: Array, memories: list[Memory]) -> access.Request:
    threads, offsets = log["thread"][rows], log["offset"][rows]
    memory, width = memories[log["memory"][rows[0]]], int(log["width"][rows[0]])
    space, places = (
        ("global", offsets + memory.origin) if isinstance(memory, Region) else ("shared", offsets % memory.stride)
    )
    span = int(places.min()), int(places.max()) + width
    return access.Request(
        space, Group(np.flatnonzero(np.bincount(threads))), threads, places, width, memory, offsets, span
    )
