"""No barrier waits for a warp's loads of shared memory, so the TMA copy that follows one can overtake them.

PTX asks for a proxy fence between any load and the copy that next overwrites its bytes. Widely used kernels leave it
out, so it is asked for only where an H100 gave wrong values: bank conflicts delay loads whose values are not yet used.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.layout import bank_costs
from workbench.sim.checks.history import IN_FLIGHT
from workbench.sim.checks.ordering.proxies import ProxyFences
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine import events
from workbench.sim.machine.memory.access import Request
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array

_SLOW = 16  # wavefronts that conflicts add to one warp's loads. On an H100, no copy overtook fewer.
_KEPT = 64  # of the loads under way, and of the slow ones that a barrier has passed
_CURE = "Run fence.proxy.async after the loads and before the barrier, or in the copy's thread after its wait."


@dataclass(eq=False)
class _Load:
    step: Step
    op: str
    request: Request
    time: int
    results: set[int]  # the registers that have its value
    returned_at: Array  # by warp of the batch: IN_FLIGHT until then, and 0 in the warps that did not run it

    @cached_property
    def delay(self) -> Array:
        """By warp, the wavefronts that its conflicts add."""
        group, delay = self.request.group, np.zeros_like(self.returned_at)
        cost, ideal = bank_costs(self.op, group.by_warp(self.request.addresses), group.active)
        delay[group.warps] = cost - ideal
        return delay


class Refills:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._synchronization = machine, machine.part(Synchronization)
        self._fences = machine.part(ProxyFences)
        self._under_way, self._passed = deque[_Load](maxlen=_KEPT), deque[_Load](maxlen=_KEPT)
        self._results: set[int] = set()  # the registers of those under way
        if any(step.instruction.opcode.startswith("cp.async.bulk") for step in machine.program.steps):
            machine.subscribe_access(self._access, self._copies)
            machine.subscribe(events.Issue, self._issue)
            machine.subscribe(events.Burst, lambda _: self._return(slice(None)))
            machine.subscribe(events.Fence, self._fence)
            machine.subscribe(events.MBarrierArrive, lambda event: self._pass(event.threads))
            machine.subscribe(events.BarrierArrive, lambda event: self._pass(event.threads))
            machine.subscribe(events.BarrierComplete, lambda event: self._pass(event.threads))
            machine.subscribe(events.ClusterArrive, lambda event: self._pass(event.group.ids))

    def _access(self, event: events.Access) -> None:
        m, request = self.machine, event.request
        if request.space == "shared" and event.kind == "read" and event.op:
            op = event.op if "." in event.op else f"ld.b{8 * request.width}"
            returned_at = np.zeros(m.threads.count // WARP, np.int64)
            returned_at[request.group.warps] = IN_FLIGHT
            self._under_way.append(_Load(m.step, op, request, m.now, set(m.step.writes), returned_at))
            self._results.update(m.step.writes)
        elif request.space == "shared" and event.kind == "write" and event.semantics.proxy == "async":
            self._refill(request)

    def _copies(self, copies: events.Copies) -> bool:
        if copies.values is not None:
            self._refill(copies.request)
        return True

    def _issue(self, event: events.Issue) -> None:
        step, results = event.step, self._results
        if results and event.active and not (results.isdisjoint(step.reads) and results.isdisjoint(step.payload)):
            used, warps = {*step.reads, *step.payload}, event.active.warps
            for load in reversed(self._under_way):
                if used.isdisjoint(load.results) or not load.returned_at[warps].any():
                    continue
                if step.name != "mov":
                    self._return(warps, load.time)
                    return
                load.results.update(step.writes)  # ptxas removes copies
                results.update(step.writes)

    def _fence(self, event: events.Fence) -> None:
        if event.semantics.proxy == "async" and event.only != "global":
            self._return(event.group.warps)

    def _return(self, warps: Array | slice, up_to: int = IN_FLIGHT) -> None:
        """A warp's loads return in their order."""
        for load in self._under_way:
            if load.time <= up_to:
                load.returned_at[warps] = np.minimum(load.returned_at[warps], self.machine.now)
        self._under_way = deque((load for load in self._under_way if load.returned_at.max() == IN_FLIGHT), _KEPT)
        self._results = {register for load in self._under_way for register in load.results}

    def _pass(self, threads: Array) -> None:
        if not self._under_way:
            return
        warps = np.unique(threads // WARP)
        loads = [load for load in self._under_way if (load.returned_at[warps] == IN_FLIGHT).any()]
        if loads and np.max(sum(x.delay[warps] * (x.returned_at[warps] == IN_FLIGHT) for x in loads)) >= _SLOW:
            self._passed += [load for load in loads if load not in self._passed]

    def _refill(self, copy: Request) -> None:
        m = self.machine
        for load in [x for x in self._passed if x.request.span[0] < copy.span[1] and copy.span[0] < x.request.span[1]]:
            order, offsets = np.argsort(copy.offsets), load.request.offsets
            nearest = order[np.searchsorted(copy.offsets[order], offsets, "right") - 1]
            hit = np.flatnonzero((offsets - copy.offsets[nearest]) // copy.width == 0)
            readers, issuers = load.request.threads[hit], copy.threads[nearest[hit]]
            for i in self._overtaken(load, readers, issuers)[:1].tolist():
                reader, issuer, address = int(readers[i]), int(issuers[i]), int(load.request.addresses[hit[i]])
                summary = (
                    f"The TMA load of {m.threads.name(issuer)} overwrites {m.shared_name(address)}, which "
                    f"{m.threads.name(reader)} loads at {m.line_of(load.step)}. Bank conflicts delay that warp's "
                    "loads, and it reaches the barrier before it uses the value. The copy can then overtake the load."
                )
                other = load.step, reader
                m.report(m.fault("proxy-fence", summary, issuer, address=address, other=other, cure=_CURE))
                self._passed.remove(load)

    def _overtaken(self, load: _Load, readers: Array, issuers: Array) -> Array:
        """The positions at which neither the load's return nor a fence is behind the copy. Any lane may tell of it."""
        clocks, times = self._synchronization.clocks, load.returned_at[readers // WARP]
        lanes = clocks.agent_of[(readers & -WARP)[:, None] + np.arange(WARP)].ravel()
        late = clocks.unordered(lanes, times.repeat(WARP), issuers.repeat(WARP), reads=True)
        late = np.flatnonzero((np.bincount(late // WARP, minlength=len(times)) == WARP) | (times == IN_FLIGHT))
        if not len(late):
            return late
        agents, times = self._synchronization.agents(load.step, readers[late]), np.full(len(late), load.time)
        return late[
            self._fences.unfenced("shared", clocks.first, readers[late] + clocks.first, times, agents, issuers[late])
        ]
