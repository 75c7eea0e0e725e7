"""Synchronisation through memory: a release store or atomic, and the load or atomic that sees it."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from workbench.sim import ptx
from workbench.sim.checks.ordering.clocks import Clocks
from workbench.sim.machine import events
from workbench.sim.machine.program import Program
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

MAX_FLAGS = 4096  # locations with a clock of their own; further ones share, which can hide a race but never invents one


def is_strong(program: Program, semantics: events.Semantics) -> bool:
    """Whether an access may synchronise. A volatile one counts as weak, unless the kernel seems to rely on it."""
    return _volatile_synchronizes(program) if semantics.order == "volatile" else semantics.order != "weak"


@lru_cache(maxsize=32)
def _volatile_synchronizes(program: Program) -> bool:
    return any(map(_hand_made_synchronization, program.functions))


def _hand_made_synchronization(function: ptx.Function) -> bool:
    """Whether it has an atomic outside global memory, or a loop that only watches a volatile location."""
    body = function.body or []
    for end, last in enumerate(body):
        if last.opcode.startswith(("atom.", "red.")) and ".global" not in last.opcode:
            return True
        if last.opcode.startswith("bra") and last.operands and isinstance(target := last.operands[0], ptx.Name):
            top = next((s.labels[target.text] for s in last.scope.chain() if target.text in s.labels), end)
            loop = [i.opcode for i in body[top:end]] if end - top < 64 else []
            if any(op.startswith("ld.volatile") for op in loop) and not any(op.startswith("st.") for op in loop):
                return True
    return False


class Flags:
    """A strong write releases if it says so, or else what its thread's last fence did. Every strong read acquires."""

    def __init__(self, machine: Machine, clocks: Clocks) -> None:
        self.machine, self.clocks = machine, clocks
        self._fenced_at = np.zeros(machine.threads.count, np.int32)
        self._slots: dict[tuple[int, int], int] = {}
        self._vectors = clocks.vectors(0)
        machine.subscribe(events.Fence, self._fence)
        machine.subscribe(events.Access, self._access)

    def _fence(self, event: events.Fence) -> None:
        if event.semantics.proxy == "generic" and event.only != "mbarrier_init":
            self._fenced_at[event.group.index] = self.machine.now

    def _access(self, event: events.Access) -> None:
        if event.operation or not is_strong(self.machine.program, event.semantics):
            return
        request = event.request
        locations = request.offsets if request.space in ("shared", "local") else request.addresses
        if event.kind != "read":
            self._write(request.group, locations, release=event.semantics.order in ("release", "acq_rel"))
        if event.kind != "write":
            self._read(request.group, locations)

    def _write(self, group: Group, locations: Array, release: bool) -> None:
        releasing = (self._fenced_at[group.index] > 0) | release
        if releasing.any():
            ids = group.ids[releasing]
            keys = self._keys(ids, locations[releasing])
            slots = np.array([self._slots.setdefault(key, len(self._slots) % MAX_FLAGS) for key in keys])
            if slots.max() >= len(self._vectors):
                self._vectors = np.concatenate([self._vectors, self.clocks.vectors(int(slots.max()) + 1)])
            times = np.full(len(ids), self.machine.now) if release else self._fenced_at[ids]
            for time in np.unique(times).tolist():
                # What was done after the fence carries a later time, and is left out.
                used, where = np.unique(slots[times == time], return_inverse=True)
                known = self.clocks.vectors(len(used))
                self.clocks.release(known, where, ids[times == time], time)
                self._vectors[used] = np.maximum(self._vectors[used], np.minimum(known, time))

    def _read(self, group: Group, locations: Array) -> None:
        if self._slots:
            slots = np.array([self._slots.get(key, -1) for key in self._keys(group.ids, locations)])
            if (known := slots >= 0).any():
                self.clocks.acquire(self._vectors, slots[known], group.ids[known])

    def _keys(self, ids: Array, locations: Array) -> list[tuple[int, int]]:
        return list(zip(self.machine.threads.cluster[ids].tolist(), locations.tolist(), strict=True))
