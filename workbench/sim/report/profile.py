"""Counts for each instruction: what a profiler would count on the hardware, without any times."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.layout import bank_costs
from workbench.sim.machine import events
from workbench.sim.machine.memory.access import Request
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group, run_starts
from workbench.sim.source import Location

SECTOR = 32
METRICS = {
    "instructions": "PTX instructions issued, counted once a warp",
    "shared_wavefronts": "passes through the shared-memory banks by ld, st, ldmatrix, stmatrix, cp.async and products",
    "ideal_wavefronts": "the passes that the same requests would need without bank conflicts",
    "global_sectors": "32-byte sectors of global memory that warps' requests touch",
    "ideal_sectors": "the sectors that the same bytes would fill if they were adjacent",
    "global_read_bytes": "bytes that threads and TMA read from global memory, before any cache",
    "global_write_bytes": "bytes that threads and TMA write to global memory",
    "tma": "bulk copies",
    "mma": "mma instructions, counted once a warp",
    "wgmma": "wgmma instructions, counted once a warpgroup",
    "tcgen05": "tcgen05.mma instructions, counted once for a block or a pair",
    "flops": "tensor-core operations: two for each multiply-add",
}
_REMEMBERED = 4096  # patterns


@dataclass(frozen=True, eq=False)
class Pattern:
    """One warp's request: the worst that its instruction made."""

    space: str  # "shared" or "global"
    op: str  # such as "ld.b32" or "ldmatrix.x4", as `layout.wavefronts` takes it
    width: int
    addresses: Array  # of the 32 lanes: shared addresses, or byte offsets from the array's first sector
    active: Array
    cost: int  # wavefronts, or sectors
    ideal: int
    block: int
    warp: int
    location: Location
    instruction: str


class Profile:
    def __init__(self) -> None:
        self.counts: dict[str, Counter[Step]] = defaultdict(Counter)
        self.worst: dict[tuple[Step, str], Pattern] = {}
        self._costs: dict[tuple[str, int, int], tuple[int, int, int, int, int]] = {}

    def subscribe(self, m: Machine) -> None:
        issued = self.counts["instructions"]

        def issue(event: events.Issue) -> None:
            issued[event.step] += event.group.warp_count

        def start(event: events.AsyncStart) -> None:
            if event.unit in ("tma load", "tma store", "tma copy"):
                self._add(m, tma=1)

        m.subscribe(events.Issue, issue)
        m.subscribe(events.Burst, partial(self._burst, m))
        m.subscribe(events.AsyncStart, start)
        m.subscribe_access(partial(self._access, m), copies=None)
        m.subscribe(events.MatrixProduct, partial(self._product, m))
        m.subscribe(events.BulkAccess, lambda event: self._traffic(m, event.kind, event.elements.nbytes))
        m.subscribe(events.MulticastAccess, lambda event: self._traffic(m, event.kind, event.group.size * event.width))

    def _add(self, m: Machine, **amounts: int) -> None:
        for metric, amount in amounts.items():
            self.counts[metric][m.step] += amount

    def _traffic(self, m: Machine, kind: events.Kind, size: int) -> None:
        self.counts["global_read_bytes" if kind == "read" else "global_write_bytes"][m.step] += size

    def _product(self, m: Machine, event: events.MatrixProduct) -> None:
        self._add(
            m,
            **{event.instruction.family if event.operation else "mma": event.count},
            flops=2 * event.count * math.prod(event.shape),
        )
        if wavefronts := event.shared_bytes // 128:
            self._add(m, shared_wavefronts=wavefronts, ideal_wavefronts=wavefronts)

    def _access(self, m: Machine, event: events.Access) -> None:
        request, op = event.request, event.op
        if op is None:
            return
        group, width = request.group, request.width
        if (
            request.span[1] - request.span[0] == width
            and (m.step, request.space) in self.worst
            and (request.space == "global" or (width <= 4 and "." not in op))
        ):
            self._count(m, event.kind, request, group.warp_count, group.warp_count)  # all use one address
            return
        if "." not in op:
            op = f"{op}.b{8 * width}"
        if request.space in ("shared", "global"):
            offsets = request.addresses if request.space == "shared" else request.offsets
            self._count(m, event.kind, request, *self._measure(m, request.space, op, width, group, offsets))

    def _burst(self, m: Machine, event: events.Burst) -> None:
        self.counts["instructions"].update(event.warps)
        for turns in event.accesses:
            request, times, m.step = turns.request, turns.times, turns.step
            space, width, threads = request.space, request.width, request.threads
            op, offsets = f"{m.step.name}.b{8 * width}", request.addresses if space == "shared" else request.offsets
            starts = run_starts(times, threads // WARP)
            rows, repeats = np.cumsum(starts) - 1, 1
            if request.group.size == 1:  # a lone thread's requests all cost the same
                rows, repeats = rows[:1], len(rows)
            table, active = np.zeros((rows[-1] + 1, WARP), np.int64), np.zeros((rows[-1] + 1, WARP), bool)
            places = rows, threads[: len(rows)] % WARP
            table[places], active[places] = offsets[: len(rows)], True
            cost, ideal = bank_costs(op, table, active) if space == "shared" else _sectors(table, active, width)
            self._count(m, turns.kind, request, int(cost.sum()) * repeats, int(ideal.sum()) * repeats)
            worst = times == times[starts][np.argmax(cost - ideal)]
            self._measure(m, space, op, width, Group(threads[worst]), offsets[worst])

    def _count(self, m: Machine, kind: events.Kind, request: Request, cost: int, ideal: int) -> None:
        counts, step = self.counts, m.step
        if request.space == "shared":
            counts["shared_wavefronts"][step] += cost
            counts["ideal_wavefronts"][step] += ideal
        else:
            counts["global_sectors"][step] += cost
            counts["ideal_sectors"][step] += ideal
            self._traffic(m, kind, len(request.offsets) * request.width)

    def _measure(self, m: Machine, space: str, op: str, width: int, group: Group, offsets: Array) -> tuple[int, int]:
        # Moving all addresses by a whole word (or sector) changes no cost, and loops mostly do only that.
        unit = max(width, 4) if space == "shared" else SECTOR
        shifted = offsets - int(offsets[0]) // unit * unit
        shape = hash(shifted.astype(np.int32 if space == "shared" else np.int64).tobytes())
        key = space + op, shape, group.lane_pattern
        if key not in self._costs:
            if len(self._costs) >= _REMEMBERED:
                self._costs.clear()
            table, active = group.by_warp(offsets), None if group.whole_warps else group.active
            cost, ideal = bank_costs(op, table, active) if space == "shared" else _sectors(table, active, width)
            row = int(np.argmax((cost - ideal) * 64 + cost))
            self._costs[key] = int(cost.sum()), int(ideal.sum()), row, int(cost[row]), int(ideal[row])
        total, ideal_total, row, worst, worst_ideal = self._costs[key]

        known = self.worst.get((m.step, space))
        if known is None or worst - worst_ideal > known.cost - known.ideal:
            thread = int(group.ids[group.warp_starts][row])
            lanes = group.by_warp(offsets)[row].copy(), group.active[row].copy()
            where = int(m.threads.block_number[thread]), int(m.threads.in_block[thread]) // WARP
            source = m.step.instruction.location, m.step.instruction.text
            self.worst[m.step, space] = Pattern(space, op, width, *lanes, worst, worst_ideal, *where, *source)
        return total, ideal_total


def _sectors(offsets: Array, active: Array | None, width: int) -> tuple[Array, Array]:
    """For each warp, the sectors that it touches, and the fewest that could hold its distinct bytes."""
    ordered = np.sort(offsets if active is None else np.where(active, offsets, -SECTOR), axis=1)

    def distinct(values: Array) -> Array:
        firsts = run_starts(values.ravel()).reshape(-1, WARP)
        firsts[:, 0] = values[:, 0] >= 0
        return np.bitwise_count(np.packbits(firsts).view(np.uint32)).astype(np.int64)

    return distinct(ordered >> 5), -(-distinct(ordered) * width // SECTOR)
