"""Races on tensor memory. Every access to it is asynchronous, so the first of two must be known to be complete.

A product or a copy is complete for whoever has waited for a later tcgen05.commit of its warp. The clocks keep that, in
a column for each warp's tensor core. A store is complete at its warp's wait. A load is complete at its wait, or once
its result has been used: the CuTe DSL's examples count on that.

Some pairs need no wait, because they run in the order of their issue. `_in_order` has them.

PTX also asks for a fence on each side of the barrier between two threads. Triton and CUTLASS emit neither, so a missing
one is a warning, and only between instructions that were written by hand. So is a missing wait for a load whose result
was used.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from workbench.layout import TMEM_COLUMNS, TMEM_LANES
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.checks.tensor_memory.ownership import spanned
from workbench.sim.machine import events
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group

_LOAD, _STORE, _PRODUCT, _COPY, _FREE = "tcgen05.ld", "tcgen05.st", "tcgen05.mma", "tcgen05.cp", "tcgen05.dealloc"
_COMMIT_CURE = (
    "Run tcgen05.commit after it, in the thread that issued it, and wait for that mbarrier's phase. Check the wait's "
    "parity."
)
_HAND_BACK = "Let that warp arrive at a barrier when it is done with the columns, and wait there first."
_INLINE_PTX = re.compile(r"\b(?:asm|__asm__)[\s\w]*\(")
_CUTLASS = re.compile(r"\bnamespace (?:cute|cutlass)\b[\s\w:]*\{")


@dataclass(eq=False)
class _Use:
    """One operation's access. Its lanes and columns are sets of bits."""

    step: Step
    unit: str
    writes: bool
    thread: int
    lanes: int
    columns: int
    done: int  # when a load or store was complete, or 0. For a product or a copy, when it was issued
    waited: int = 0  # when its warp next ran the wait for its kind
    fenced: int = 0  # when its warp next ran tcgen05.fence::before_thread_sync
    results: set[int] = field(default_factory=set)  # the registers that hold what it loaded

    @property
    def warp(self) -> int:
        return self.thread // WARP

    @property
    def by_tensor_core(self) -> bool:
        return self.unit in (_PRODUCT, _COPY)


def _bits(members: Array) -> int:
    if members[-1] - members[0] == len(members) - 1:
        return (1 << len(members)) - 1 << int(members[0])
    return int.from_bytes(np.packbits(np.bincount(members), bitorder="little").tobytes(), "little")


def _in_order(earlier: _Use, later: _Use) -> bool:
    """PTX lists a copy or a product before a product. The rest are what CUTLASS's GEMMs and attention rely on."""
    if earlier.by_tensor_core and later.by_tensor_core:
        return not (earlier.unit == _PRODUCT and earlier.writes) or (later.unit == _PRODUCT and later.writes)
    return later.unit == _STORE and not earlier.by_tensor_core and earlier.warp == later.warp


@lru_cache(maxsize=32)
def _is_handwritten(source: str) -> bool:
    """Whether a file's instructions are inline PTX of its author's. Otherwise a compiler or CUTLASS has chosen them."""
    return bool(_INLINE_PTX.search(source)) and not _CUTLASS.search(source)


class Hazards:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.clocks = machine, machine.part(Synchronization).clocks
        self._uses: dict[int, list[_Use]] = defaultdict(list)  # by block
        self._in_flight: dict[int, list[_Use]] = defaultdict(list)  # loads and stores, by warp
        self._awaited: set[int] = set()  # the registers that a load in flight may have
        self._known_at_fence: dict[int, Array] = {}  # by warp, at its last tcgen05.fence::after_thread_sync
        self._watching = False
        machine.subscribe(events.TensorAccess, self._access)
        machine.subscribe(events.TensorAllocation, self._allocation)
        machine.subscribe(events.TensorFence, self._fence)
        machine.subscribe(events.AsyncWait, self._wait)

    def _access(self, event: events.TensorAccess) -> None:
        m, region, unit, thread = self.machine, event.region, event.operation.unit, int(event.operation.group.ids[0])
        use = _Use(m.step, unit, event.kind == "write", thread, _bits(region.lanes), _bits(region.columns), 0)
        self._check(use, region.block)
        if use.by_tensor_core:
            use.done = m.now
        else:
            self._in_flight[use.warp].append(use)
        if unit == _LOAD:
            use.results = set(m.step.writes)
            self._awaited |= use.results
            if not self._watching:  # only now, so that other kernels pay nothing at each step
                self._watching = True
                m.subscribe(events.Issue, self._issue)

        def replaced(old: _Use) -> bool:
            covered = not (old.lanes & ~use.lanes or old.columns & ~use.columns)
            return covered and (use.writes or (old.step, old.warp, old.writes) == (use.step, use.warp, False))

        self._uses[region.block] = [old for old in self._uses[region.block] if not replaced(old)] + [use]

    def _allocation(self, event: events.TensorAllocation) -> None:
        """A pair frees together, so both of its warps should be after the last use in either block."""
        m, columns = self.machine, (1 << len(event.columns)) - 1 << min(event.columns.start, TMEM_COLUMNS)
        for block in event.blocks if event.action == "dealloc" else ():
            self._check(_Use(m.step, _FREE, True, event.thread, (1 << TMEM_LANES) - 1, columns, 0), block)

    def _wait(self, event: events.AsyncWait) -> None:
        if event.unit in (_LOAD, _STORE):
            for use in self._of_warps(event.group):
                if use.unit == event.unit:
                    use.waited = use.waited or self.machine.now
            for warp in event.group.warps.tolist():
                for use in self._in_flight[warp]:
                    use.done = self.machine.now * (use.unit == event.unit)
            self._retire()

    def _of_warps(self, group: Group) -> list[_Use]:
        warps, blocks = set(group.warps.tolist()), set(self.machine.threads.block[group.index].tolist())
        return [use for block in blocks for use in self._uses[block] if use.warp in warps]

    def _issue(self, event: events.Issue) -> None:
        step = event.step
        if event.active is None or self._awaited.isdisjoint(step.reads):
            return
        for warp in event.active.warps.tolist():
            for use in self._in_flight[warp]:
                if use.results.isdisjoint(step.reads):
                    continue
                if step.name == "mov":  # ptxas removes copies
                    use.results.update(step.writes)
                else:
                    use.done = self.machine.now
        self._retire()

    def _retire(self) -> None:
        self._awaited = set()
        for warp, uses in list(self._in_flight.items()):
            uses[:] = [use for use in uses if not use.done]
            self._awaited.update(*(use.results for use in uses))
            if not uses:
                del self._in_flight[warp]

    def _fence(self, event: events.TensorFence) -> None:
        m, group = self.machine, event.group
        if not event.before:
            known = self.clocks.vectors(group.warp_count)
            self.clocks.release(known, group.rows, group.ids, m.now)
            self._known_at_fence.update(zip(group.warps.tolist(), known, strict=True))
            return
        for use in self._of_warps(group):
            use.fenced = use.fenced or m.now

    def _lanes_of(self, use: _Use) -> Array:
        return self.clocks.agent_of[use.warp * WARP :][:WARP]

    def _is_behind(self, agents: Array, time: int, thread: int) -> bool:
        """Whether the moment of any of these agents is behind a thread."""
        times, observers = np.full(len(agents), time), np.full(len(agents), thread)
        return len(self.clocks.unordered(agents, times, observers, reads=True)) < len(agents)

    def _check(self, later: _Use, block: int) -> None:
        settled: set[tuple[int, str, int]] = set()
        for earlier in self._uses[block]:
            if not (
                (earlier.writes or later.writes) and earlier.columns & later.columns and earlier.lanes & later.lanes
            ):
                continue
            in_order = _in_order(earlier, later)
            if (in_order and earlier.warp == later.warp) or (earlier.warp, earlier.unit, earlier.done) in settled:
                continue
            settled.add((earlier.warp, earlier.unit, earlier.done))
            agents = self._lanes_of(earlier)
            if earlier.by_tensor_core:
                core = self.clocks.tensor_core_of[[earlier.thread]]
                agents = np.append(agents, core) if in_order else core
            if not earlier.done or not self._is_behind(agents, earlier.done, later.thread):
                self._report(earlier, later, block)
            elif earlier.by_tensor_core or earlier.warp != later.warp:
                self._check_fences(earlier, later, agents)

    def _check_fences(self, earlier: _Use, later: _Use, agents: Array) -> None:
        m, clocks = self.machine, self.clocks
        files = (use.step.instruction.location.file for use in (earlier, later))
        if not all(_is_handwritten(m.launch.sources.file(file)) for file in files):
            return
        why = "Without it, PTX lets the compiler or the card move the access across the barrier."
        known = self._known_at_fence.get(later.warp)
        known = None if known is None else clocks.with_flags(known, later.thread)[None]
        if earlier.unit == _LOAD and not (earlier.waited and self._is_behind(agents, earlier.waited, later.thread)):
            m.warn(
                f"the {later.unit} at {m.line_of(later.step)} takes over the columns of this {_LOAD}, with no "
                "tcgen05.wait::ld before the barrier between them. The load's result has been used, but PTX does not "
                "let that order the two.",
                earlier.step,
            )
        elif later.unit == _FREE:  # PTX's own example of it has no fence.
            return
        elif known is None or clocks.columns.latest(known, 0, agents, True).max() < earlier.done:
            m.warn(
                f"this {later.unit} follows the {earlier.unit} at {m.line_of(earlier.step)} through a barrier, with no "
                f"tcgen05.fence::after_thread_sync after that barrier. {why}"
            )
        elif not earlier.by_tensor_core and not (
            earlier.fenced and self._is_behind(agents, earlier.fenced, later.thread)
        ):
            m.warn(
                f"the {later.unit} at {m.line_of(later.step)} follows this {earlier.unit} through a barrier, with no "
                f"tcgen05.fence::before_thread_sync before that barrier. {why}",
                earlier.step,
            )

    def _report(self, earlier: _Use, later: _Use, block: int) -> None:
        m, shared = self.machine, earlier.columns & later.columns
        columns = spanned(range((shared & -shared).bit_length() - 1, shared.bit_length()))
        elsewhere = block != m.threads.block[later.thread]
        owner = f" in {m.threads.block_name(block * m.threads.shape.slots)}" * bool(elsewhere)
        verb = "frees" if later.unit == _FREE else "writes" if later.writes else "reads"
        summary = (
            f"the {later.unit} of {m.threads.name(later.thread)} {verb} {columns} of tensor memory{owner}, while the "
            f"{earlier.unit} of {m.threads.name(earlier.thread)} at {m.line_of(earlier.step)} may still be "
            f"{'writing' if earlier.writes else 'reading'} there."
        )
        if later.unit == _FREE and elsewhere:  # Some of NVIDIA's examples count on the two warps meeting here.
            m.warn(f"{summary} PTX asks a pair to free tensor memory only after a barrier of both blocks.")
            return
        if (earlier.unit, later.unit, earlier.warp) == (_STORE, _LOAD, later.warp):
            m.warn(f"{summary} Up to its version 9.4 at least, PTX asks for tcgen05.wait::st between the two.")
            return
        waiting = f"Run tcgen05.wait::{earlier.unit[-2:]} after it, and before any barrier that hands the columns on."
        cure = _COMMIT_CURE if earlier.by_tensor_core else _HAND_BACK if earlier.done else waiting
        if (earlier.unit, later.unit) == (_PRODUCT, _LOAD):
            cure += " If the product belongs to a later tile, let its thread wait until these columns have been read."
        m.report(m.fault("race", summary, later.thread, other=(earlier.step, earlier.thread), cure=cure))
