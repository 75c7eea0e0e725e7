"""Accesses to shared memory that a later one may still conflict with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import Array

IN_FLIGHT = (1 << 27) - 1  # the time of an asynchronous access that has not completed: nothing is after it
_MERGE_AT = 32


@dataclass(eq=False)
class Record:
    """An access, as what one instruction touched: `width` bytes at each offset into the batch's shared memory."""

    step: Step
    offsets: Array
    width: int
    threads: Array
    #: The range of addresses within a block that it spans, to pass over unrelated accesses quickly.
    span: tuple[int, int]
    #: One time for all, or one each.
    times: int | Array = 0
    #: Volatile, relaxed or atomic. Two strong accesses never race.
    strong: bool = False

    @property
    def by_tensor_core(self) -> bool:
        """A read by tcgen05. It has the time of its issue, and no barrier settles it: only a commit does."""
        return self.step.name == "tcgen05"

    @property
    def by_wgmma(self) -> bool:
        """Once it is over, it too has the time of its issue."""
        return self.step.name == "wgmma"

    def times_at(self, positions: Array) -> Array:
        return np.full(len(positions), self.times) if isinstance(self.times, int) else self.times[positions]

    def keep(self, mask: Array) -> None:
        self.offsets, self.threads = self.offsets[mask], self.threads[mask]
        self.times = self.times if isinstance(self.times, int) else self.times[mask]

    def land(self, finished: Array, now: int) -> None:
        """Complete the part that belongs to the threads marked in `finished`, an array over the batch."""
        landing = finished.take(self.threads) & (self.times == IN_FLIGHT)
        self.times = now if landing.all() else np.where(landing, now, self.times)

    def land_thread(self, thread: int, now: int) -> None:
        """The same for one thread, in an access whose threads ascend."""
        self.times = np.full(len(self.threads), self.times) if isinstance(self.times, int) else self.times
        times = self.times[slice(*self.threads.searchsorted([thread, thread + 1]))]
        times[times == IN_FLIGHT] = now

    @property
    def in_flight(self) -> bool:
        return bool(np.any(self.times == IN_FLIGHT))


class History:
    """A set of accesses. Adding one costs nothing; a loop's accesses are merged, so memory stays bounded."""

    def __init__(self) -> None:
        self._by_step: dict[tuple[Step, int], list[Record]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_step)

    def add(self, access: Record) -> None:
        accesses = self._by_step.setdefault((access.step, access.width), [])
        accesses.append(access)
        if len(accesses) % _MERGE_AT == 0:
            # The first is the result of earlier merges. Take it in again only when the rest have caught up with it.
            big = len(accesses[0].offsets) > sum(len(a.offsets) for a in accesses[1:])
            flying = [a for a in accesses[big:] if a.in_flight]
            if landed := [a for a in accesses[big:] if a not in flying]:
                accesses[big:] = [_merge(landed), *flying]

    def overlapping(self, span: tuple[int, int]) -> Iterator[Record]:
        low, high = span
        for accesses in self._by_step.values():
            for access in accesses:
                if access.span[0] < high and low < access.span[1]:
                    yield access

    def discard(self, access: Record) -> None:
        key = access.step, access.width
        self._by_step[key].remove(access)
        if not self._by_step[key]:
            del self._by_step[key]

    def forget(self, finished: Array | None) -> None:
        """Drop the completed accesses of the threads marked in `finished`, or of all threads."""
        for access in [
            access for accesses in self._by_step.values() if not accesses[0].by_tensor_core for access in accesses
        ]:
            if finished is None and isinstance(access.times, int) and access.times != IN_FLIGHT:
                self.discard(access)
                continue
            others = np.zeros(len(access.threads), bool) if finished is None else ~finished[access.threads]
            access.keep(others | (access.times == IN_FLIGHT))
            if not len(access.offsets):
                self.discard(access)


def _merge(accesses: list[Record]) -> Record:
    """One access with only the latest time of each (thread, offset): whatever follows that follows the earlier too."""
    offsets, threads, times = (
        np.concatenate([np.broadcast_to(getattr(a, field), a.offsets.shape) for a in accesses])[::-1]
        for field in ("offsets", "threads", "times")
    )
    latest = np.unique(threads << 32 | offsets, return_index=True)[1]
    span = min(a.span[0] for a in accesses), max(a.span[1] for a in accesses)
    first = accesses[0]
    return Record(first.step, offsets[latest], first.width, threads[latest], span, times[latest], first.strong)
