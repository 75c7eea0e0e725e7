"""What a kernel did in the simulator, from its events and counters. No technique is judged from the text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.runtime.launch.run import Run
from workbench.sim.machine import events
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Group

_LOADS = ("cp.async", "tma load")


@dataclass
class Seen:
    """The totals of all the launches of one trial. A warp goes by its block's number and its own."""

    runs: Sequence[Run] = ()
    opcodes: Counter[str] = field(default_factory=Counter)
    """How many threads ran each PTX opcode."""
    blocks: int = 0
    writers: int = 0
    """The most threads that stored to global memory together."""
    flops: Counter[str] = field(default_factory=Counter)
    """Tensor-core operations, by family and input type, such as "wgmma e4m3" or "mma block-scaled"."""
    bytes: Counter[str] = field(default_factory=Counter)
    """That each asynchronous unit was asked to copy, and that threads wrote, as in "shared stores". "tma landed" is
    what TMA's loads delivered, to however many blocks."""
    swizzles: set[tuple[str, int]] = field(default_factory=set)
    """Of TMA's boxes: "load" or "store", and the width."""
    loading_warps: set[tuple[int, int]] = field(default_factory=set)
    multiplying_warps: set[tuple[int, int]] = field(default_factory=set)
    accumulators: set[tuple[int, int]] = field(default_factory=set)
    """Those in tensor memory, each by its block's number and its first column."""
    ends_before_stores: bool = False
    """Whether a block ended while a TMA store could still be reading its shared memory."""
    products: int = 0
    """Tensor-core instructions, counted once for each block that ran them together."""
    overlapped: int = 0
    """Those of `products` that ran while an asynchronous load of the same block was in flight."""

    def count(self, metric: str) -> int:
        """One of `sim.METRICS`."""
        return sum(run.report.counts[metric] for run in self.runs)

    def ran(self, *parts: str) -> int:
        """How many threads ran an instruction whose opcode has all these parts."""
        return sum(threads for opcode, threads in self.opcodes.items() if all(part in opcode for part in parts))

    def subscribe(self, m: Machine) -> None:
        self.blocks += m.threads.blocks
        loads: dict[events.AsyncStart, set[int]] = {}  # in flight, with their blocks
        alone: dict[events.AsyncStart, set[int]] = {}  # wgmmas in flight, with the blocks that have no load beside them

        def blocks(group: Group) -> set[int]:
            return set(np.unique(m.threads.block_number[group.ids]).tolist())

        def warps(group: Group) -> set[tuple[int, int]]:
            firsts = group.ids[group.warp_starts]
            numbers = m.threads.block_number[firsts], m.threads.in_block[firsts] // WARP
            return set(zip(*(array.tolist() for array in numbers), strict=True))

        def issue(event: events.Issue) -> None:
            if event.active:
                self.opcodes[event.step.instruction.opcode] += event.active.size

        def access(event: events.Access) -> None:
            request = event.request
            if event.kind != "read":
                self.bytes[f"{request.space} stores"] += len(request.offsets) * request.width
                self.writers = max(self.writers, request.group.size * (request.space == "global"))

        def start(event: events.AsyncStart) -> None:
            self.bytes[event.unit] += event.bytes
            if event.unit in _LOADS:
                loads[event] = blocks(event.group)
                self.loading_warps |= warps(event.group)
                for waiting in alone.values():
                    self.overlapped += len(waiting & loads[event])
                    waiting -= loads[event]

        def complete(event: events.AsyncComplete) -> None:
            if event.operation.unit == "tma load":
                self.bytes["tma landed"] += event.operation.bytes
            for in_flight in (loads, alone):
                if event.last:
                    in_flight.pop(event.operation, None)

        def multiply(event: events.MatrixProduct) -> None:
            kind = event.instruction
            inputs = "block-scaled" if kind.scales else kind.a_type
            self.flops[f"{kind.family} {inputs}"] += 2 * event.count * int(np.prod(event.shape))
            self.multiplying_warps |= warps(event.group)
            mine = blocks(event.group)
            waiting = mine.difference(*loads.values())
            self.products += len(mine)
            self.overlapped += len(mine) - len(waiting)
            if event.operation:
                alone[event.operation] = waiting

        def tensor_memory(event: events.TensorAccess) -> None:
            if (event.operation.unit, event.kind) == ("tcgen05.mma", "write"):
                self.accumulators.add((min(blocks(event.operation.group)), int(event.region.columns[0])))

        def end(event: events.BlockExit) -> None:
            storing = (m.threads.block[store.threads] for store in m.bulk_stores.pending)
            self.ends_before_stores |= any(np.isin(theirs, event.blocks).any() for theirs in storing)

        m.subscribe(events.BlockExit, end)
        m.subscribe(events.Issue, issue)
        m.subscribe_access(access, copies=None)
        m.subscribe(events.AsyncStart, start)
        m.subscribe(events.AsyncComplete, complete)
        m.subscribe(events.MatrixProduct, multiply)
        m.subscribe(events.TensorAccess, tensor_memory)
        m.subscribe(
            events.TensorTile, lambda tile: self.swizzles.add(("load" if tile.loads else "store", tile.swizzle))
        )
