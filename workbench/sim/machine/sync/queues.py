"""Commit groups, as cp.async, TMA stores and wgmma all have them. An operation completes only when it is waited for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.machine.events import AsyncCommit, AsyncComplete, AsyncStart, AsyncWait, Unit
from workbench.sim.machine.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine


@dataclass(eq=False)
class Pending:
    start: AsyncStart
    threads: Array  # those for which it is still in flight
    groups: Array  # its commit group in each of them
    complete: Callable[[Array], None] | None  # takes a mask over the batch's threads


class Queue:
    def __init__(self, machine: Machine, unit: Unit) -> None:
        self.machine, self.unit, threads = machine, unit, machine.threads.count
        self.committed = np.zeros(threads, np.int64)
        self.retired = np.zeros(threads, np.int64)
        self.pending: list[Pending] = []

    def start(self, group: Group, size: int = 0, complete: Callable[[Array], None] | None = None) -> AsyncStart:
        """Start an operation that copies `size` bytes."""
        start = AsyncStart(self.unit, self.machine.step, group, self.machine.now, size)
        self.pending.append(Pending(start, group.ids, self.committed[group.ids], complete))
        self.machine.emit(start)
        return start

    def commit(self, group: Group) -> None:
        self.committed[group.index] += 1
        self.machine.emit(AsyncCommit(self.unit, group))

    def wait(self, group: Group, newest_allowed: int) -> None:
        """Complete all but the newest `newest_allowed` committed groups of these threads."""
        self.retired[group.index] = np.maximum(self.retired[group.index], self.committed[group.index] - newest_allowed)
        self._complete(self.pending, lambda operation: operation.groups < self.retired[operation.threads])
        self.machine.emit(AsyncWait(self.unit, group, newest_allowed))

    def finish(self, threads: Array, operations: list[Pending] | None = None) -> None:
        """Complete operations, committed or not, for the threads marked in a mask over the batch."""
        self._complete(self.pending if operations is None else operations, lambda operation: threads[operation.threads])

    def _complete(self, operations: list[Pending], due: Callable[[Pending], Array]) -> None:
        for operation in operations:
            if (done := due(operation)).any():
                finished = np.zeros(len(self.committed), bool)
                finished[operation.threads[done]] = True
                if operation.complete:
                    operation.complete(finished)
                operation.threads, operation.groups = operation.threads[~done], operation.groups[~done]
                self.machine.emit(AsyncComplete(operation.start, finished, last=not len(operation.threads)))
        self.pending = [operation for operation in self.pending if len(operation.threads)]
