"""How a thread learns that tcgen05's operations are complete, and orders them with other threads'."""

from __future__ import annotations

from collections import defaultdict, deque
from functools import partial

import numpy as np

from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.tcgen05 import operands
from workbench.sim.machine.events import AsyncStart, AsyncWait, Semantics, TensorFence, WarpSync
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, Group, Repeated

_ARRIVAL = Semantics("release", "cluster")


class _Commits:
    """A commit arrives only when somebody waits for it. Its thread's earlier commits then arrive first."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._queues: dict[int, deque[tuple[AsyncStart, list[MBarrier]]]] = defaultdict(deque)

    def add(self, start: AsyncStart, barriers: list[MBarrier]) -> None:
        self._queues[int(start.group.ids[0])].append((start, barriers))
        for barrier in barriers:
            barrier.commits[start] = partial(self._complete, start)

    def _complete(self, last: AsyncStart) -> None:
        m, queue, start = self.machine, self._queues[int(last.group.ids[0])], None
        waiting = m.step
        while start is not last:
            start, barriers = queue.popleft()
            for barrier in barriers:
                del barrier.commits[start]
                m.step = start.step
                m.mbarriers.deliver_copies(barrier)
                m.mbarriers.arrive(
                    start.group.ids, np.array([barrier.number]), np.ones(1, np.int64), _ARRIVAL, by=start
                )
        m.step = waiting


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Step:
    """Arrives at an mbarrier, or at the same one in several blocks, when the thread's products and copies are done."""
    size = operands.cta_group(d)
    d.require("mbarrier::arrive::one"), d.require("b64")
    space = d.space("shared::cluster")
    address, base = d.address(space), 0 if space else addresses.start(addresses.SHARED)
    multicast = d.source("u16") if d.flag("multicast::cluster") else None

    def run(m: Machine, g: Group) -> None:
        for one in g.singles:
            operands.blocks_of(m, int(one.ids[0]), size)
            # Triton widens a shared address, and gives it as a generic one.
            targets = address(m, one)
            targets = targets - base * (targets >> 32 != 0)
            if multicast:
                ranks = np.flatnonzero(int(multicast(m, one)[0]) >> np.arange(16) & 1)
                targets = targets & addresses.SHARED_MASK | ranks << addresses.RANK_SHIFT
            if len(targets):
                threads = Repeated(one.ids.repeat(len(targets)))
                request = access.resolve_shared(m, threads, targets, 8, "uses an mbarrier of", remote=True)
                barriers = [m.mbarriers.all[i] for i in m.mbarriers.find(threads.ids, request.offsets).tolist()]
                m.part(_Commits).add(operands.start(m, "tcgen05.commit", one), barriers)
        m.effects += 1

    return d.step(run)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(d: Decoder) -> Step:
    """After it, any one lane may pass the news on."""
    d.require("sync"), d.require("aligned")

    def run(m: Machine, g: Group) -> None:
        m.emit(WarpSync(g, orders_writes=False))
        m.emit(AsyncWait("tcgen05.ld" if d.name.endswith("ld") else "tcgen05.st", g, 0))

    return d.step(run, **together(WARP, complete=True))


@instruction("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(d: Decoder) -> Step:
    """They change no result."""
    return d.step(lambda m, g: m.emit(TensorFence(g, before="before" in d.name)))
