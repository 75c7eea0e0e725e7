"""A record of the barriers and asynchronous operations of the first cluster, in the order in which they ran."""

import numpy as np

from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.barriers import PER_BLOCK
from workbench.sim.machine.sync.mbarriers import MBarrier
from workbench.sim.machine.threads import WARP, WARPGROUP, Array, run_starts

MAX_EVENTS = 1_000_000


class Trace:
    def __init__(self) -> None:
        self.rows: list[dict[str, str | int]] = []
        self.truncated = False

    def subscribe(self, m: Machine) -> None:
        if m.threads.first_cluster == 0:
            _Recorder(m, self)


class _Recorder:
    def __init__(self, m: Machine, trace: Trace) -> None:
        self.machine, self.trace = m, trace
        self._blocked: set[int] = set()  # threads whose present wait on an mbarrier has its row
        m.subscribe(events.ThreadExit, self._exit)
        m.subscribe(events.Access, self._access)
        m.subscribe(events.AsyncStart, self._start)
        m.subscribe(events.TensorAccess, self._tensor_memory)
        m.subscribe(events.TensorAllocation, self._allocation)
        m.subscribe(events.AsyncCommit, self._commit)
        m.subscribe(events.AsyncWait, self._wait)
        m.subscribe(events.MatrixProduct, self._product)
        m.subscribe(events.BarrierArrive, self._barrier_arrive)
        m.subscribe(events.BarrierComplete, self._barrier_complete)
        m.subscribe(events.BarrierWait, lambda e: self._barriers("pass" if e.passed else "block", e.threads, e.names))
        m.subscribe(events.MBarrierInit, self._initialize)
        m.subscribe(events.MBarrierExpect, lambda e: self._mbarrier("expect", e.barrier, e.thread, bytes=e.bytes))
        m.subscribe(events.MBarrierArrive, self._arrive)
        m.subscribe(events.MBarrierBlock, self._block)
        m.subscribe(events.MBarrierWait, self._pass)
        m.subscribe(
            events.MBarrierComplete,
            lambda e: self._mbarrier("complete", e.barrier, None, bytes=e.barrier.delivered_bytes),
        )

    def _exit(self, event: events.ThreadExit) -> None:
        for thread, _ in self._leaders(event.group.ids):
            if not self.machine.threads.live[thread - thread % WARP :][:WARP].any():
                self._add("warp", "exit", thread)

    def _access(self, event: events.Access) -> None:
        request, operation, barrier = event.request, event.operation, event.barrier
        if operation is None or operation.unit.startswith(("wgmma", "tcgen05")) or request.space != "shared":
            return
        thread, address = int(request.threads[0]), request.span[0]
        if barrier:
            state = {"barrier": barrier.address, "phase": barrier.phase}
            if (into := int(request.offsets[0]) // self.machine.shared.stride) != barrier.block:
                state["into"] = into  # the other block of a pair
            self._add("tma", "load", thread, barrier.block, address=address, bytes=operation.bytes, **state)
        elif operation.unit == "cp.async":
            size = request.width * min(request.group.size, WARP)
            self._warps("cp.async", "copy", request.threads, address=address, bytes=size)
        else:
            self._add("tma", "store", thread, address=address, bytes=request.width * len(request.offsets))

    def _start(self, event: events.AsyncStart) -> None:
        if event.unit == "tcgen05.commit":
            self._warps("tcgen05", "commit", event.group.ids)

    def _tensor_memory(self, event: events.TensorAccess) -> None:
        region, thread, name = event.region, int(event.operation.group.ids[0]), event.operation.unit[8:]
        if (name != "mma" or event.kind == "write") and self.machine.threads.cluster[thread] == 0:
            lane, first, last = int(region.lanes[0]), int(region.columns[0]), int(region.columns[-1])
            self._add("tcgen05", name, thread, region.block, lane=lane, column=first, columns=last + 1 - first)

    def _allocation(self, event: events.TensorAllocation) -> None:
        if event.columns:
            self._add("tcgen05", event.action, event.thread, column=event.columns.start, columns=len(event.columns))

    def _commit(self, event: events.AsyncCommit) -> None:
        if event.unit == "cp.async" and "wait_all" not in self.machine.step.instruction.opcode:
            self._warps("cp.async", "commit", event.group.ids, pending=0)
        elif event.unit == "wgmma":
            self._warps("wgmma", "commit", event.group.ids[::WARPGROUP])

    def _wait(self, event: events.AsyncWait) -> None:
        if event.unit == "wgmma":
            self._warps("wgmma", "wait", event.group.ids[::WARPGROUP], pending=event.pending)
        elif event.unit.startswith("tcgen05"):
            self._warps("tcgen05", "wait", event.group.ids)
        elif event.unit != "tma write":
            self._warps(event.unit.removesuffix(" store"), "wait", event.group.ids, pending=event.pending)

    def _product(self, event: events.MatrixProduct) -> None:
        if event.descriptors and event.accumulators:
            for thread, i in self._leaders(event.group.ids[::WARPGROUP]):
                starts = {name.lower(): (int(each[i]) & 0x3FFF) << 4 for name, each in event.descriptors.items()}
                self._add("wgmma", "issue", thread, None, **starts)

    def _barrier_arrive(self, event: events.BarrierArrive) -> None:
        self._barriers("arrive", event.threads[~event.waits], event.barriers[~event.waits] % PER_BLOCK)

    def _barrier_complete(self, event: events.BarrierComplete) -> None:
        for block, name in (divmod(barrier, PER_BLOCK) for barrier in event.barriers):
            self._add("barrier", "complete", None, block, barrier=name)

    def _barriers(self, name: str, threads: Array, barriers: Array) -> None:
        for thread, i in self._leaders(threads):
            self._add("barrier", name, thread, barrier=int(barriers[i]))

    def _initialize(self, event: events.MBarrierInit) -> None:
        for thread, number in zip(event.threads.tolist(), event.numbers.tolist(), strict=True):
            self._mbarrier("init", self.machine.mbarriers.all[number], thread)

    def _arrive(self, event: events.MBarrierArrive) -> None:
        for number in dict.fromkeys(event.numbers.tolist()):
            for thread, _ in self._leaders(event.threads[event.numbers == number]):
                self._mbarrier(
                    "arrive", self.machine.mbarriers.all[number], thread, **{"commit": 1} if event.by else {}
                )

    def _block(self, event: events.MBarrierBlock) -> None:
        for thread, i in self._leaders(event.threads):
            if thread not in self._blocked:
                self._blocked.add(thread)
                self._mbarrier("block", self.machine.mbarriers.all[event.numbers[i]], thread)

    def _pass(self, event: events.MBarrierWait) -> None:
        for thread, i in self._leaders(event.threads):
            self._blocked.discard(thread)
            self._mbarrier("pass", self.machine.mbarriers.all[event.numbers[i]], thread)

    def _mbarrier(self, name: str, barrier: MBarrier, thread: int | None, **columns: int) -> None:
        state = {"barrier": barrier.address, "phase": barrier.phase, "pending": barrier.pending}
        self._add("mbarrier", name, thread, barrier.block, **state, **columns)

    def _leaders(self, ids: Array) -> list[tuple[int, int]]:
        """The first of these threads in each warp that is being traced, and its position among them."""
        positions = np.flatnonzero(run_starts(ids // WARP) & (self.machine.threads.cluster[ids] == 0))
        return list(zip(ids[positions].tolist(), positions.tolist(), strict=True))

    def _warps(self, kind: str, name: str, ids: Array, **columns: int) -> None:
        for thread, _ in self._leaders(ids):
            self._add(kind, name, thread, None, **columns)

    def _add(self, kind: str, name: str, thread: int | None, target: int | None = None, **columns: int) -> None:
        """An event of a thread, or of no thread. `target` is the block whose memory or barrier it concerns."""
        m = self.machine
        block = target if thread is None else int(m.threads.block[thread])
        if block is None or block >= m.threads.shape.cluster_size:
            return
        if len(self.trace.rows) >= MAX_EVENTS:
            self.trace.truncated = True
            return
        warp = -1 if thread is None else int(m.threads.in_block[thread]) // WARP
        line = m.step.instruction.location.outermost
        self.trace.rows.append(
            {
                "name": name,
                "kind": kind,
                "track": f"block {block} " + (f"{kind}s" if thread is None else f"warp {warp}"),
                "start": m.now,
                "detail": ", ".join(f"{key} {value}" for key, value in columns.items()),
                "file": line.file,
                "line": line.line,
                "block": block,
                "warp": warp,
                "target": block if target is None else target,
                **columns,
            }
        )
