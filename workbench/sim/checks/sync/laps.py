"""A barrier that is used again and again must not get a lap ahead of any warp.

Threads here move in step, so none ever does. The checks ask whether anything would have kept it from happening.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.checks.sync.parities import Parities, insists
from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, Array, firsts

_HOLD_BACK = (
    "Start the next round only when all have seen this one: after a __syncthreads(), or after they have arrived at a "
    "second, 'empty' barrier. Or give each round a barrier of its own."
)


class Laps:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._synchronization = machine, machine.part(Synchronization)
        self.clocks = self._synchronization.clocks
        self._relaxed_at = 0  # a relaxed arrival holds threads back too, which the clocks do not show
        self._places: dict[tuple[int, int], MBarrier] = {}
        self._expected: dict[int, tuple[int, int, Step]] = {}  # by mbarrier: a lone expect_tx that began its phase
        #: Whose copies have completed on an mbarrier. A copy holds its waiters back too, and carries no clock.
        self._senders = np.zeros(machine.threads.count, bool)
        # By named barrier: a thread that arrived without waiting, and when that round ended for which waiters.
        self._passers: dict[int, int] = {}
        self._rounds: dict[int, tuple[int, Array]] = {}
        machine.subscribe(events.MBarrierInit, self._initialize)  # before `Parities` forgets the waits
        self._parities = machine.part(Parities)
        self._worked_at = np.zeros(machine.threads.count, np.int32)
        machine.subscribe(events.MBarrierUse, self._use)
        machine.subscribe(events.MBarrierExpect, self._expect)
        machine.subscribe(events.AsyncComplete, self._landed)
        machine.subscribe(events.MBarrierArrive, self._arrive)
        machine.subscribe(events.ClusterArrive, self._arrive)
        machine.subscribe(events.MBarrierComplete, self._complete)
        machine.subscribe(events.BarrierArrive, self._named_arrive)
        machine.subscribe(events.BarrierComplete, self._named_complete)

    def _behind(
        self,
        threads: Array,
        times: Array | int,
        observers: Iterable[int],
        known: Array | None = None,
        by_copies: bool = True,
    ) -> Array:
        """Whether each thread's moment is behind an observer or a sender of its cluster, or in the vector `known`."""
        clocks, agents = self.clocks, self.clocks.agent_of[threads]
        known = clocks.vectors(1)[0] if known is None else known

        def reached(vector: Array) -> Array:  # a warp-wide step shows that every lane has come that far
            return np.maximum(clocks.columns.latest(vector[None], 0, agents, True), vector[clocks.warp_of[threads]])

        if (behind := np.maximum(reached(known), self._relaxed_at) >= times).all():
            return behind
        senders = np.flatnonzero(self._senders & (clocks.threads.cluster == clocks.threads.cluster[threads[0]]))
        if len(ids := np.array(sorted({*observers, *senders.tolist() * by_copies}))):
            known = np.maximum(known, clocks.snapshot(ids, self.machine.now).vector(np.arange(len(ids))))
        return behind | (reached(clocks.with_flags(known, int(threads[0]))) >= times)

    def _late_wait(self, barrier: MBarrier, observers: Iterable[int], known: Array | None) -> tuple[int, Step] | None:
        """A thread that waited for the last complete phase, in a warp that is not known to have passed that wait.

        With `known`, the next phase is ending. A warp that only goes from wait to wait keeps up with that in practice,
        as the idle producers of ThunderKittens do.
        """
        m, (phases, times, steps) = self.machine, self._parities.last_waits(barrier)
        if not len(waiters := np.flatnonzero(phases == barrier.phase - 1)):
            return None
        first = barrier.block * m.threads.shape.slots
        if not (behind := self._behind(first + waiters, times[waiters], observers, known)).all():
            late = waiters[~np.isin(waiters // WARP, waiters[behind] // WARP)]
            for waiter in late[(self._worked_at[first + late] > times[late]) | (known is None)][:1].tolist():
                if insists(m.program, step := m.program.steps[steps[waiter]]):
                    return first + waiter, step
        return None

    def _arrive(self, event: events.MBarrierArrive | events.ClusterArrive) -> None:
        if event.semantics.order == "relaxed":
            self._relaxed_at = self.machine.now

    def _work(self, event: events.Access | events.Copies) -> bool:
        if event.request.space != "const":
            self._worked_at[event.request.group.index] = self.machine.now
        return True

    def _landed(self, event: events.AsyncComplete) -> None:
        if event.barrier:
            self._senders[event.operation.group.index] = True

    def _expect(self, event: events.MBarrierExpect) -> None:
        m = self.machine
        if event.barrier.expected_bytes == event.bytes > 0 and ".arrive" not in m.step.instruction.opcode:
            self._expected[event.barrier.number] = event.thread, m.now, m.step

    def _complete(self, event: events.MBarrierComplete) -> None:
        m, barrier = self.machine, event.barrier
        arrivals, address = self._synchronization.arrivals(barrier), barrier.address
        if late := self._late_wait(barrier, (), arrivals):
            summary = (
                f"{m.threads.name(late[0])} waits for phase {barrier.phase - 1} of the mbarrier at "
                f"{m.shared_name(address)}, but nothing keeps phase {barrier.phase} from ending first. "
                "If its warp is that late, the parity has flipped back, and the wait can hang."
            )
            m.report(m.fault("barrier", summary, late[0], address=address, step=late[1], cure=_HOLD_BACK))
        if expected := self._expected.pop(barrier.number, None):
            thread, time, step = expected
            if not self._behind(np.array([thread]), time, (), arrivals, by_copies=False)[0]:
                summary = (
                    f"{m.threads.name(thread)} makes the mbarrier at {m.shared_name(address)} expect bytes, but all "
                    "its arrivals may come first. The phase then ends without those bytes."
                )
                cure = "Let that thread arrive after it, as mbarrier.arrive.expect_tx does, and count that arrival."
                m.report(m.fault("barrier", summary, thread, address=address, step=step, cure=cure))

    def _initialize(self, event: events.MBarrierInit) -> None:
        if not self._places:
            self.machine.subscribe_access(self._work, self._work)
        for thread, number in zip(event.threads.tolist(), event.numbers.tolist(), strict=True):
            barrier = self.machine.mbarriers.all[number]
            if old := self._places.get(place := (barrier.block, barrier.address)):
                self._end(old, thread, "initialises")
            self._places[place] = barrier

    def _use(self, event: events.MBarrierUse) -> None:
        for i in firsts(event.numbers).tolist() if ".inval" in self.machine.step.instruction.opcode else ():
            self._end(self.machine.mbarriers.all[event.numbers[i]], int(event.threads[i]), "invalidates")

    def _end(self, barrier: MBarrier, thread: int, verb: str) -> None:
        m = self.machine
        if late := self._late_wait(barrier, [thread], None):
            summary = (
                f"{m.threads.name(thread)} {verb} the mbarrier at {m.shared_name(barrier.address)}, while "
                f"{m.threads.name(late[0])} may still be waiting on it at {m.line_of(late[1])}."
            )
            m.report(m.fault("race", summary, thread, address=barrier.address, other=late[::-1]))

    def _named_arrive(self, event: events.BarrierArrive) -> None:
        """bar.arrive does not wait, and the barrier would count a second arrival in the same round."""
        m = self.machine
        for name in self._passers.keys() & set(event.barriers[::WARP].tolist()) if self._passers else ():
            if (thread := self._passers[name]) in event.threads[event.barriers == name]:
                time, waiters = self._rounds.get(name, (0, None))
                if waiters is None or (len(waiters) and not self._behind(waiters, time, [thread]).any()):
                    summary = (
                        f"{m.threads.name(thread)} arrives at barrier {name % 16} again, and nothing shows that its "
                        "last arrival's round is over. Both may count in one round, in place of a warp that is late."
                    )
                    m.report(m.fault("barrier", summary, thread, cure=_HOLD_BACK))
                del self._passers[name]
        if (passing := ~event.waits & (event.counts != WARP)).any():
            threads, names = event.threads[passing], event.barriers[passing]
            for i in firsts(names).tolist():
                self._passers[int(names[i])] = int(threads[i])
                self._rounds.pop(int(names[i]), None)

    def _named_complete(self, event: events.BarrierComplete) -> None:
        for name in self._passers.keys() & event.barriers:
            self._rounds.setdefault(name, (self.machine.now, event.threads[event.teams == name]))
