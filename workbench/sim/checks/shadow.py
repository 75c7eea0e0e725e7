"""Who has touched each cell of an array in global memory.

An access is only put on a list at first. It is sorted into cells when another could conflict with it, which for the
inputs and outputs of most kernels is never. Cells start 16 bytes wide, and split when a narrower access appears.
"""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.memory.touched import Touched
from workbench.sim.machine.threads import Array

#: A stamp is: the access's number in the launch << SERIAL | the thread's number in its batch. Zero means none.
SERIAL = 24
THREAD = (1 << SERIAL) - 1
_EXACT = 1 << 20  # accesses of one role that an array remembers. Past that, it keeps the latest one for each cell.
_LIGHTEST = 64  # what an instruction's access counts as, at least
_PAIRS = 1 << 16  # that one instruction is always compared in. Past that they are spread over its threads.


class Role(NamedTuple):
    kind: events.Kind
    reach: int  # of its scope, or -1 if it is weak


READ, WRITE = Role("read", -1), Role("write", -1)


class Ledger:
    """A launch's accesses to global memory, by their numbers."""

    FIRST, TIME, STEP, AGENT, ASYNC = range(5)
    #: As an access's agent, where it is no mbarrier.
    ITS_THREAD, ITS_WARP = -1, -2

    def __init__(self) -> None:
        self._rows = array("q", [0] * 5)

    def add(self, first: int, time: int, step: int, agent: int, by_async_proxy: bool) -> int:
        """`first` is the number in the launch of its batch's first thread."""
        self._rows.extend((first, time, step, agent, by_async_proxy))
        return len(self._rows) // 5 - 1

    def complete(self, serial: int, time: int, agent: int) -> None:
        """`agent` is the mbarrier that it completed on, or ITS_THREAD."""
        self._rows[5 * serial + self.TIME], self._rows[5 * serial + self.AGENT] = time, agent

    def look_up(self, stamps: Array) -> Array:
        """A row for each of the five fields."""
        return np.frombuffer(self._rows, np.int64).reshape(-1, 5).take(stamps >> SERIAL, axis=0).T


@lru_cache(maxsize=256)
def _box_rows(
    shape: tuple[int, ...], strides: tuple[int, ...], width: int
) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    """A box's bytes in one run, those from its first to its last, and its outer axes."""
    axes = list(zip(shape, strides, strict=True))
    while axes and (axes[-1][0] == 1 or axes[-1][1] == width):
        width *= axes.pop()[0]
    return width, width + sum((extent - 1) * stride for extent, stride in axes), tuple(axes)


@dataclass(eq=False, slots=True)
class Touch:
    """One instruction's access: `width` bytes at each offset, or with `rows` at each row of one thread's box."""

    serial: int
    threads: Array
    offsets: Array
    width: int
    span: tuple[int, int]
    rows: tuple[tuple[int, int], ...] | None = None  # the extent and stride of each outer axis

    @classmethod
    def of_box(cls, serial: int, thread: Array, offset: int, elements: Array) -> Touch:
        width, length, rows = _box_rows(elements.shape, elements.strides, elements.itemsize)
        return cls(serial, thread, np.array([offset]), width, (offset, offset + length), rows)

    @property
    def unit(self) -> int:
        """The widest cell that it does not cut."""
        if self.rows is None:
            return self.width & -self.width
        return math.gcd(16, self.width, self.span[0], *(stride for _, stride in self.rows))

    @property
    def size(self) -> int:
        return len(self.offsets) * self.width * math.prod(extent for extent, _ in self.rows or ())

    def cells(self, cell: int) -> tuple[Array, Array]:
        """Its cells, and the thread of each."""
        offsets = self.offsets
        for extent, stride in self.rows or ():
            offsets = (offsets[:, None] + np.arange(extent) * stride).ravel()
        cells = offsets >> cell.bit_length() - 1
        if self.width > cell:
            cells = (cells[:, None] + np.arange(self.width // cell)).ravel()
        return cells, self.threads if len(cells) == len(self.threads) else self.threads.repeat(
            len(cells) // len(self.threads)
        )


class Accesses:
    """Those of one role to one array."""

    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        self._pending: list[Touch] = []
        self._runs: list[tuple[Array, Array]] = []  # cells in order, and their stamps
        self._latest: Array | None = None
        self._weight, self._low, self._high = 0, math.inf, 0

    def overlaps(self, span: tuple[int, int]) -> bool:
        return span[0] < self._high and self._low < span[1]

    def widen(self, span: tuple[int, int]) -> None:
        self._low, self._high = min(self._low, span[0]), max(self._high, span[1])

    def add(self, touch: Touch) -> None:
        self.widen(touch.span)
        self._pending.append(touch)
        self._weight += max(len(touch.offsets), _LIGHTEST)
        if self._weight > _EXACT:
            self.latest()

    def drop_twin_of(self, touch: Touch, ledger: Ledger) -> None:
        """Forget a recent access by the same threads to the same bytes, as the load of `x[i] += 1` is."""
        for past in self._pending[:-17:-1]:
            if (past.span, past.width, past.rows) != (touch.span, touch.width, None):
                continue
            first, time = ledger.look_up(np.array([past.serial, touch.serial]) << SERIAL)[:2]
            same = np.array_equal(past.offsets, touch.offsets) and np.array_equal(past.threads, touch.threads)
            if same and first[0] == first[1] and time[0] <= time[1]:
                self._pending.remove(past)
                self._weight -= max(len(past.offsets), _LIGHTEST)
        if not (self._pending or self._runs) and self._latest is None:
            self._low, self._high = math.inf, 0

    def latest(self) -> Array:
        """Each cell's latest stamp. The others are forgotten."""
        if self._latest is None:
            self._latest = np.zeros(self._shadow.size // self._shadow.cell, np.int64)
        if self._weight:
            for cells, stamps in self._runs:
                np.maximum.at(self._latest, cells, stamps)
            for cells, stamps in self._take_pending():
                self._latest[cells] = stamps
            self._runs, self._weight = [], 0
        return self._latest

    def touched(self, role: Role) -> Touched:
        cell = self._shadow.cell
        first, end = int(self._low) // cell, -(-self._high // cell)
        origin, used = self._shadow.origin + first * cell, self.latest()[first:end] != 0
        return Touched.of_cells("reads" if role.kind == "read" else "writes", origin, cell, used, role.reach >= 0)

    def pairs(self, cells: Array, thorough: bool = True) -> tuple[Array, Array]:
        """Positions in `cells`, and for each the stamp of an access to that cell.

        If there are very many, each position gets a share of its cell's. With `thorough` the shares cover them all.
        """
        self._sort_pending()
        positions, stamps = [np.zeros(0, np.intp)], [np.zeros(0, np.int64)]
        for sorted_cells, sorted_stamps in self._runs:
            starts = np.searchsorted(sorted_cells, cells)
            counts = taken = np.searchsorted(sorted_cells, cells, "right") - starts
            if counts.sum() > _PAIRS:
                sharing = np.bincount(starts[counts > 0], minlength=len(sorted_cells) + 1)[starts]
                share = -(-counts // np.maximum(sharing, 1)) if thorough else 0
                taken = np.minimum(counts, np.maximum(share, 2 + _PAIRS // len(cells)))
            positions.append(mine := np.arange(len(cells)).repeat(taken))
            turns = np.arange(len(mine)) - (np.cumsum(taken) - taken)[mine]
            if taken is not counts:
                turns = (turns * counts[mine] // taken[mine] + mine) % counts[mine]
            stamps.append(sorted_stamps[starts[mine] + turns])
        if self._latest is not None:
            positions.append(mine := np.flatnonzero(self._latest[cells]))
            stamps.append(self._latest[cells[mine]])
        return np.concatenate(positions), np.concatenate(stamps)

    def split(self, parts: int) -> None:
        def finer(cells: Array, stamps: Array) -> tuple[Array, Array]:
            return (cells[:, None] * parts + np.arange(parts)).ravel(), stamps.repeat(parts)

        self._runs = [_in_order(*finer(*run)) for run in self._runs]
        if self._latest is not None:  # pages that nothing has touched stay unmapped
            cells, stamps = finer(used := np.flatnonzero(self._latest), self._latest[used])
            self._latest = np.zeros(len(self._latest) * parts, np.int64)
            self._latest[cells] = stamps

    def _sort_pending(self) -> None:
        if not self._pending:
            return
        if sum(touch.size for touch in self._pending) > 4 * _EXACT * self._shadow.cell:
            self.latest()
            return
        parts = list(self._take_pending())
        while self._runs and len(self._runs[-1][0]) <= 2 * sum(len(cells) for cells, _ in parts):
            parts.insert(0, self._runs.pop())
        cells, stamps = map(np.concatenate, zip(*parts, strict=True))
        if self._shadow.writes.overlaps((0, self._shadow.size)):  # a later write stands for all that it was after
            live = stamps | THREAD >= self._shadow.writes.latest()[cells]
            cells, stamps = cells[live], stamps[live]
        self._runs.append(_in_order(cells, stamps))
        self._weight = sum(len(cells) for cells, _ in self._runs)

    def _take_pending(self) -> Iterator[tuple[Array, Array]]:
        """Their cells and stamps, oldest first. Small ones in a row go together."""
        pending, self._pending, start = self._pending, [], 0
        for end, touch in enumerate(pending, 1):
            small = touch.rows is None and len(touch.offsets) < 1024
            following = pending[end] if end < len(pending) else None
            if small and following and (following.rows, following.width) == (None, touch.width):
                continue
            run, start = pending[start:end], end
            if len(run) > 1:
                serials = np.repeat([t.serial for t in run], [len(t.offsets) for t in run])
                stamps = serials << SERIAL | np.concatenate([t.threads for t in run])
                yield Touch(0, stamps, np.concatenate([t.offsets for t in run]), touch.width, (0, 0)).cells(
                    self._shadow.cell
                )
            else:
                cells, threads = touch.cells(self._shadow.cell)
                yield cells, threads | touch.serial << SERIAL


def _in_order(cells: Array, stamps: Array) -> tuple[Array, Array]:
    order = np.argsort(cells, kind="stable")
    return cells[order], stamps[order]


class Shadow:
    """Of the `size` bytes from the address `origin`."""

    def __init__(self, origin: int, size: int) -> None:
        self.origin, self.size, self.cell = origin, size, 16
        #: Weak writes, of which only each cell's latest matters.
        self.writes = Accesses(self)
        #: All others. Under `WRITE` are weak writes of the value that another thread wrote, in no order with it.
        self.others: dict[Role, Accesses] = defaultdict(lambda: Accesses(self))
        #: The one thread of the launch that has touched it, -1 before any has, and None if there are more.
        self.only_thread: int | None = -1

    def touched(self) -> list[Touched]:
        kinds = [(WRITE, self.writes), *self.others.items()]
        return [each.touched(role) for role, each in kinds if each.overlaps((0, self.size))]

    def fit(self, unit: int) -> None:
        """Make the cells at most this wide, which renumbers them."""
        if unit < self.cell:
            for accesses in (self.writes, *self.others.values()):
                accesses.split(self.cell // unit)
            self.cell = unit
