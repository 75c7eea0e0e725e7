"""TMA reads a tensor map through a cache of its own, the tensormap proxy. A map that a kernel writes must cross to it.

The writer's block releases it with a fence, and each block that uses it acquires it with another. A map that the host
or an earlier launch wrote needs neither. Within a block, fences count in the order in which they ran.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.sim.machine.events import Access, AsyncComplete, AsyncStart, AsyncWait, BulkAccess, Fence
from workbench.sim.machine.memory import tensormaps
from workbench.sim.machine.memory.addresses import WINDOW_BITS
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.memory.provenance import PARAMETERS
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array

if TYPE_CHECKING:
    from workbench.sim.machine.grid import Launch

_LINE = 64  # bytes; a map is two of them
_RELEASE = "fence.proxy.tensormap::generic.release"
_ACQUIRE = "fence.proxy.tensormap::generic.acquire"


class _Fenced(NamedTuple):
    time: int
    scope: str | None


class _Ledger:
    """The launch's writes and fences, by a clock that all batches share. Blocks go by their place in launch order."""

    def __init__(self, launch: Launch) -> None:
        self.time = 0
        #: For each line of a region, its last write: the time, the block and the step's index.
        self.writes: dict[Region, Array] = {}
        self.releases: dict[int, list[_Fenced]] = defaultdict(list)  # by block
        self.acquires: dict[tuple[int, int], list[_Fenced]] = defaultdict(list)  # by block and address
        program = launch.program
        copies = [
            i for f in program.functions for i in f.body or () if i.opcode.startswith("cp.") and ".tensor" in i.opcode
        ]
        steps = [step for step in program.steps if step.name == "cp" and ".tensor" in step.instruction.opcode]
        #: False if every copy is known to take its map from the kernel's parameters.
        self.has_maps_in_memory = len(steps) < len(copies) or any(
            program.provenance.roots(s) - {PARAMETERS} for s in steps
        )


class MapFences:
    def __init__(self, m: Machine) -> None:
        self.machine, self.ledger = m, m.launch.part(_Ledger)
        self._first_block = m.threads.first_cluster * m.threads.shape.cluster_size
        self._in_flight: dict[AsyncStart, int] = {}  # each copy's map
        if self.ledger.has_maps_in_memory:
            m.subscribe(AsyncComplete, lambda event: self._in_flight.pop(event.operation, None))
            m.subscribe(AsyncWait, self._wait)
            m.subscribe(Access, self._write)
            m.subscribe(Fence, self._fence)
            m.subscribe(BulkAccess, self._use)

    def _blocks(self, threads: Array) -> Array:
        return self.machine.threads.block[threads] + self._first_block

    def _write(self, event: Access) -> None:
        request, ledger = event.request, self.ledger
        if event.kind == "read" or not isinstance(region := request.memory, Region):
            return
        for copy, address in self._in_flight.items():
            if request.span[0] < address + tensormaps.SIZE and address < request.span[1]:
                self._check_in_flight(request.addresses, request.threads, region, copy)
        if region not in ledger.writes:
            ledger.writes[region] = np.zeros((region.end // _LINE - region.start // _LINE + 2, 3), np.int64)
        ledger.time += 1
        lines, last = request.addresses // _LINE - region.start // _LINE, ledger.writes[region]
        last[lines] = ledger.time, 0, self.machine.step.index
        last[lines, 1] = self._blocks(request.threads)

    def _check_in_flight(self, addresses: Array, threads: Array, region: Region, copy: AsyncStart) -> None:
        m, address = self.machine, self._in_flight[copy]
        for thread in threads[(addresses >= address) & (addresses < address + tensormaps.SIZE)][:1].tolist():
            summary = (
                f"{m.threads.name(thread)} changes the tensor map at {region.place(address)}, which the copy "
                f"started at {m.line_of(copy.step)} may still be reading."
            )
            cure = "Wait for that copy first, or give the new map a place of its own."
            other = copy.step, int(copy.group.ids[0])
            m.report(m.fault("race", summary, thread, address=address, other=other, cure=cure))

    def _wait(self, event: AsyncWait) -> None:
        """Any wait of the issuing thread for its bulk copies will do. CUTLASS relies on that for its loads too."""
        if event.unit == "tma store":
            waiting = set(event.group.ids.tolist())
            self._in_flight = {c: at for c, at in self._in_flight.items() if waiting.isdisjoint(c.group.ids.tolist())}

    def _fence(self, event: Fence) -> None:
        if event.semantics.proxy != "tensormap":
            return
        ledger, blocks = self.ledger, self._blocks(event.group.ids)
        ledger.time += 1
        fenced = _Fenced(ledger.time, event.semantics.scope)
        if event.semantics.order == "release":
            for block in set(blocks.tolist()):
                ledger.releases[block].append(fenced)
        elif event.addresses is not None:
            for key in set(zip(blocks.tolist(), event.addresses.tolist(), strict=True)):
                ledger.acquires[key].append(fenced)

    def _use(self, event: BulkAccess) -> None:
        m, ledger, address = self.machine, self.ledger, event.tensor_map
        region = None if address is None else m.launch.memory.region(address >> WINDOW_BITS)
        if address is None or region is None or region.constant:
            return
        self._in_flight[event.operation] = address
        if region not in ledger.writes:
            return
        line = address // _LINE - region.start // _LINE
        written, writer, index = max(ledger.writes[region][line : line + tensormaps.SIZE // _LINE].tolist())
        if not written:
            return
        thread, size = int(event.operation.group.ids[0]), m.threads.shape.cluster_size
        user = int(self._blocks(np.array([thread]))[0])
        narrow = () if user == writer else ("cta",) if user // size == writer // size else ("cta", "cluster")
        releases = _since(ledger.releases[writer], written)
        released = min((fence.time for fence in releases if fence.scope not in narrow), default=None)
        acquires = _since(ledger.acquires[user, address], released or 0)
        if released is None:
            lack = "released it only to a scope without this block" if releases else "did not release it afterwards"
            self._report(thread, address, region, m.program.steps[index], f"The writer's block {lack}.")
        elif all(fence.scope in narrow for fence in acquires):
            lack = "acquired it only from a scope without the writer" if acquires else "did not acquire it afterwards"
            self._report(thread, address, region, m.program.steps[index], f"It was released, but this block {lack}.")

    def _report(self, thread: int, address: int, region: Region, write: Step, lack: str) -> None:
        m = self.machine
        summary = (
            f"{m.threads.name(thread)} gives TMA the tensor map at {region.place(address)}, which this launch wrote "
            f"at {m.line_of(write)}. {lack}"
        )
        cure = (
            f"After the write, run {_RELEASE}.gpu, or write with tensormap.cp_fenceproxy. "
            f"Then run {_ACQUIRE}.gpu on the map in each block that uses it."
        )
        m.report(m.fault("proxy-fence", summary, thread, address=address, other=(write, None), cure=cure))


def _since(fences: list[_Fenced], time: int) -> list[_Fenced]:
    return fences[bisect_right(fences, time, key=lambda fence: fence.time) :]
