"""mbarriers: phases that complete when their arrivals and their bytes are all in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.machine.events import (
    AsyncComplete,
    AsyncStart,
    MBarrierArrive,
    MBarrierComplete,
    MBarrierExpect,
    MBarrierInit,
    MBarrierUse,
    Semantics,
)
from workbench.sim.machine.memory.storage import gather, scatter
from workbench.sim.machine.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

LIMIT = (1 << 20) - 1  # of an arrival count, and of a count of bytes
_MAGIC = 0x6D626172  # an mbarrier's eight bytes hold this and its number, so overwriting them shows


@dataclass
class Delivery:
    """Something asynchronous that will complete on a barrier."""

    start: AsyncStart
    land: Callable[[], None]


@dataclass(eq=False)
class MBarrier:
    number: int
    block: int
    address: int
    count: int
    pending: int
    phase: int = 0
    arrived: int = 0
    expected_bytes: int = 0
    delivered_bytes: int = 0
    copies: list[Delivery] = field(default_factory=list)
    late_arrivals: list[Callable[[], None]] = field(default_factory=list)  # of cp.async.mbarrier.arrive
    #: Each tcgen05.commit that has yet to arrive, oldest first, with what brings that about and takes it off the list.
    commits: dict[AsyncStart, Callable[[], None]] = field(default_factory=dict)


class MBarriers:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.all: list[MBarrier] = []

    def initialize(self, group: Group, offsets: Array, counts: Array) -> None:
        m, known = self.machine, len(self.all)
        offsets, first = np.unique(offsets, return_index=True)
        for offset, thread, count in zip(
            offsets.tolist(), group.ids[first].tolist(), counts[first].tolist(), strict=True
        ):
            if not 1 <= count <= LIMIT:
                summary = f"{m.threads.name(thread)} gives an mbarrier a count of {count:,}; it must be 1 to {LIMIT:,}."
                raise m.fault("barrier", summary, thread)
            block, address = divmod(offset, m.shared.stride)
            self.all.append(MBarrier(len(self.all), block, address, count, count))
        numbers = np.arange(known, len(self.all))
        scatter(m.shared.data, offsets, (numbers | _MAGIC << 32).view(np.uint8).reshape(-1, 8))
        m.emit(MBarrierInit(group.ids[first], numbers))

    def invalidate(self, group: Group, offsets: Array) -> None:
        self.find(group.ids, offsets)
        scatter(self.machine.shared.data, offsets, np.full((len(offsets), 8), 0xFF, np.uint8))

    def find(self, ids: Array, offsets: Array) -> Array:
        """The numbers of the barriers that threads `ids` use at these offsets."""
        m = self.machine
        words = gather(m.shared.data, offsets, 8).view(np.int64)[:, 0]
        if (bad := words >> 32 != _MAGIC).any():
            thread, address = int(ids[np.argmax(bad)]), int(offsets[np.argmax(bad)]) % m.shared.stride
            summary = (
                f"{m.threads.name(thread)} uses {m.shared_name(address)} as an mbarrier, but none has been "
                "initialised there, or it has since been overwritten."
            )
            cure = "Run mbarrier.init and then a barrier first, and keep the tiles clear of the mbarriers."
            raise m.fault("uninitialized", summary, thread, address=address, cure=cure)
        numbers = words & 0xFFFF_FFFF
        m.emit(MBarrierUse(ids, numbers))
        return numbers

    def expect(self, ids: Array, numbers: Array, amounts: Array) -> None:
        """Raise the bytes that the present phases wait for; a negative amount counts as delivered."""
        m = self.machine
        for thread, number, amount in zip(ids.tolist(), numbers.tolist(), amounts.tolist(), strict=True):
            barrier = self.all[number]
            barrier.expected_bytes += max(amount, 0)
            barrier.delivered_bytes -= min(amount, 0)
            if barrier.expected_bytes > LIMIT:
                summary = f"{m.threads.name(thread)} makes an mbarrier expect more than {LIMIT:,} bytes in one phase."
                raise m.fault("barrier", summary, thread, address=barrier.address)
            m.emit(MBarrierExpect(thread, barrier, amount))
            self._advance(barrier)
        m.effects += 1

    def arrive(
        self,
        ids: Array,
        numbers: Array,
        counts: Array,
        semantics: Semantics,
        *,
        drop: bool = False,
        by: AsyncStart | None = None,
    ) -> Array:
        """Count arrivals, and return the phase that each fell in."""
        m = self.machine
        totals: Counter[int] = Counter()
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            totals[number] += count
        phases = np.array([self.all[number].phase for number in numbers.tolist()])
        for number, total in totals.items():
            barrier = self.all[number]
            if total > barrier.pending:
                thread = int(ids[numbers == number][-1])
                together = f" as one of {total} arrivals" * (total > 1)
                needs = f"only {barrier.pending} more" if barrier.pending else "no more arrivals"
                summary = f"{m.threads.name(thread)} arrives{together}, but the phase needs {needs}: "
                summary += f"{self.describe(barrier)}."
                cure = (
                    None if barrier.pending else "Wait until the stage has been used and released before refilling it."
                )
                raise m.fault("barrier", summary, thread, address=barrier.address, cure=cure)
            barrier.pending -= total
            barrier.arrived += total
            barrier.count -= total * drop
        m.emit(MBarrierArrive(ids, numbers, semantics, by))
        for number in totals:
            self._advance(self.all[number])
        m.effects += 1
        return phases

    def passed(self, numbers: Array, parities: Array) -> Array:
        """Whether the phase with each parity is over. Waiting is what makes the copies that it lacks complete."""
        phases = np.zeros(len(self.all), np.int64)
        for key in np.flatnonzero(np.bincount(numbers * 2 + parities)).tolist():
            barrier = self.all[key >> 1]
            if barrier.phase & 1 == key & 1:
                self._deliver(barrier)
            phases[barrier.number] = barrier.phase
        return phases[numbers] & 1 != parities

    def describe(self, barrier: MBarrier) -> str:
        delivered = barrier.delivered_bytes + sum(copy.start.bytes for copy in barrier.copies)
        return (
            f"the mbarrier at {self.machine.shared_name(barrier.address)} is in phase {barrier.phase} "
            f"(parity {barrier.phase & 1}), with {barrier.arrived} of {barrier.arrived + barrier.pending} arrivals; "
            f"it expects {barrier.expected_bytes:,} bytes and has been sent {delivered:,}"
        )

    def _deliver(self, barrier: MBarrier) -> None:
        while barrier.late_arrivals:
            barrier.late_arrivals.pop(0)()
        phase = barrier.phase
        while barrier.commits and barrier.pending and barrier.phase == phase:
            next(iter(barrier.commits.values()))()
        self.deliver_copies(barrier)

    def deliver_copies(self, barrier: MBarrier) -> None:
        """Complete a phase's copies, if they are all that it lacks."""
        m = self.machine
        if barrier.pending == 0 and barrier.copies:
            for copy in barrier.copies:
                copy.land()
                m.emit(AsyncComplete(copy.start, barrier=barrier))
                barrier.delivered_bytes += copy.start.bytes
            barrier.copies.clear()
            m.effects += 1
            self._advance(barrier)

    def _advance(self, barrier: MBarrier) -> None:
        if barrier.pending == 0 and barrier.expected_bytes == barrier.delivered_bytes:
            self.machine.emit(MBarrierComplete(barrier))
            barrier.phase += 1
            barrier.pending, barrier.arrived = barrier.count, 0
            barrier.expected_bytes = barrier.delivered_bytes = 0
