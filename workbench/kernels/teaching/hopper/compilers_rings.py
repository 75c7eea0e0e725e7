"""Rings as a compiler makes them: the same warps load and multiply, so no barrier says that a stage is empty.

With `cp.async` no barrier says that one is full either. Both are then read from the groups that the warps wait for.
"""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.kernels.teaching.hopper.states import Event, Ring

ROLE = "every warp"


class Row(NamedTuple):
    """Of a trace. `block` and `warp` did it, to the memory or the barrier of the block `target`."""

    kind: str
    name: str
    start: int
    block: int
    warp: int
    target: int
    barrier: int
    phase: int
    bytes: int
    address: int
    pending: int
    a: int
    b: int
    column: int
    columns: int
    commit: int
    into: int
    file: str
    line: int

    def event(self, action: str, stage: int, role: str) -> Event:
        return Event(self.start, action, stage, role, warp=self.warp, place=(self.file, self.line))


def _groups(rows: Iterable[Row], kind: str) -> Iterator[tuple[list[Row], Row]]:
    """Each committed group of one warp's operations that has any, with the wait that saw it complete."""
    in_flight: list[list[Row]] = [[]]
    for row in (row for row in rows if row.kind == kind):
        if row.name == "commit":
            in_flight.append([])
        elif row.name != "wait":
            in_flight[-1].append(row)
        while row.name == "wait" and len(in_flight) - 1 > row.pending:
            if group := in_flight.pop(0):
                yield group, row


def ends_of_reads(rows: Sequence[Row], stages: Mapping[int, int], events: list[Event]) -> list[Event]:
    """The events, and the moment at which each load's last wgmma is known to be over.

    `stages` has the stage of each address at which a load begins.
    """
    loads = {stage: [e.time for e in events if (e.action, e.stage) == ("load", stage)] for stage in stages.values()}
    readers = {(e.stage, bisect.bisect(loads[e.stage], e.time)): e.role for e in events if e.action == "multiply"}
    last: dict[tuple[int, int], Row] = {}
    for warp in {row.warp for row in rows if row.kind == "wgmma"}:
        for group, wait in _groups((row for row in rows if row.warp == warp), "wgmma"):
            for load in {(s, bisect.bisect(loads[s], issue.start)) for issue in group for s in _read_by(issue, stages)}:
                last[load] = max(last.get(load, wait), wait, key=lambda row: row.start)
    # A stage that was refilled too early has no such moment.
    ends = [
        wait.event("finish", stage, readers[stage, turn])
        for (stage, turn), wait in last.items()
        if (stage, turn) in readers and bisect.bisect(loads[stage], wait.start) == turn
    ]
    return sorted([*events, *ends], key=lambda event: event.time)


def _read_by(issue: Row, stages: Mapping[int, int]) -> set[int]:
    starts = (max((start for start in stages if start <= address), default=None) for address in (issue.a, issue.b))
    return {stages[start] for start in starts if start is not None}


def ring_of_copies(rows: Sequence[Row], steps: int | None) -> Ring | None:
    """A load is as many groups of `cp.async` as the first wait completes. A stage is where a load goes."""
    first = min((row.warp for row in rows if row.kind == "cp.async"), default=None)
    own = [row for row in rows if row.warp == first]
    groups = list(_groups(own, "cp.async"))
    if not groups:
        return None
    size = sum(wait is groups[0][1] for _, wait in groups)
    loads = [groups[i : i + size] for i in range(0, len(groups), size)]
    places = [sorted({copy.address for group, _ in load for copy in group}) for load in loads]
    numbers = {start: stage for stage, start in enumerate(dict.fromkeys(place[0] for place in places))}
    stages = {address: numbers[place[0]] for place in places for address in place}
    products = [row for row in own if (row.kind, row.name) == ("wgmma", "issue")]
    times, events = [row.start for row in products], []
    for i, (load, place) in enumerate(zip(loads, places, strict=True)):
        stage, start, wait = numbers[place[0]], load[0][0][0], load[-1][1]
        landed = wait.event("landed", stage, ROLE)._replace(barrier=f"cp.async.wait_group {wait.pending}")
        events += [start.event("load", stage, ROLE), landed]
        refills = (loads[later][0][0][0].start for later in range(i + 1, len(loads)) if places[later][0] == place[0])
        until = next(refills, own[-1].start)
        uses = products[bisect.bisect(times, wait.start) : bisect.bisect(times, until)]
        if use := next((row for row in uses if stage in _read_by(row, stages)), None):
            events.append(use.event("multiply", stage, ROLE)._replace(barrier=landed.barrier))
    events = ends_of_reads(rows, stages, sorted(events, key=lambda event: event.time))
    tiles = tuple(divmod(load, steps) for load in range(len(loads))) if steps else ()
    return Ring(events, len(numbers), (ROLE,), tiles, barriers=())
