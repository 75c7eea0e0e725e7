"""Blackwell's tensor memory: each block's cells, and which of its columns are allocated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from workbench.layout import TMEM_COLUMNS, TMEM_LANES
from workbench.sim.machine.events import AsyncStart, TensorAccess
from workbench.sim.machine.memory.storage import BlockMemory
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import Array

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

CELL = 4  # bytes


@dataclass(frozen=True)
class Allocation:
    columns: range
    step: Step
    thread: int


@dataclass(frozen=True)
class Region:
    """Some columns in some lanes of one block. Both ascend."""

    block: int
    lanes: Array
    columns: Array

    @property
    def cells(self) -> Array:
        """Each cell's number in the batch, as (lanes, columns)."""
        return ((self.block * TMEM_LANES + self.lanes) * TMEM_COLUMNS)[:, None] + self.columns


class TensorMemory(BlockMemory):
    """A batch's one, as `machine.part(TensorMemory)`."""

    space = "tensor"

    def __init__(self, machine: Machine) -> None:
        blocks = machine.threads.blocks
        super().__init__(blocks, TMEM_LANES * TMEM_COLUMNS * CELL, CELL, track_undefined=machine.checked)
        self.machine = machine
        self.allocations: list[list[Allocation]] = [[] for _ in range(blocks)]

    def vacancy(self, block: int, count: int) -> range | None:
        """Where an allocation would go.

        A block that has its SM to itself starts at column 0, and some kernels count on that. Any other may find the
        first columns taken. So it is given the last ones, and a kernel that ignores its address shows it.
        """
        taken = {column for held in self.allocations[block] for column in held.columns}
        places = [range(first, first + count) for first in range(0, TMEM_COLUMNS, count)]
        alone = self.machine.launch.options.room.per_sm == 1
        return next((place for place in places[:: 1 if alone else -1] if taken.isdisjoint(place)), None)

    def allocate(self, block: int, allocation: Allocation) -> None:
        """Its columns hold whatever their last owner left."""
        self.allocations[block].append(allocation)
        columns = allocation.columns
        for array, value in ((self.data, 0xFF), (self.undefined, 0xFF), (self.origins, 0)):
            if array is not None:
                array.reshape(self.pieces, TMEM_LANES, -1)[block, :, columns.start * CELL : columns.stop * CELL] = value

    def read(self, operation: AsyncStart, region: Region, what: str) -> tuple[Array, Array | None]:
        """The cells as (lanes, columns), and the undefined bits of their bytes if there are any."""
        self.machine.emit(TensorAccess("read", operation, region, what))
        return self.peek(operation, region)

    def peek(self, operation: AsyncStart, region: Region) -> tuple[Array, Array | None]:
        """The same with no event, for cells that the operation is about to write."""
        cells = region.cells
        threads = np.broadcast_to(operation.group.ids[0], cells.size)
        undefined = self.machine.undefined.load(self, cells.ravel() * CELL, CELL, threads)
        return self.data.view(np.uint32).take(cells), None if undefined is None else undefined.reshape(*cells.shape, -1)

    def write(self, operation: AsyncStart, region: Region, what: str, values: Array, undefined: Array | None) -> None:
        self.machine.emit(TensorAccess("write", operation, region, what))
        raw = np.ascontiguousarray(values, np.uint32).view(np.uint8).reshape(-1, CELL)
        self.store(region.cells.ravel() * CELL, raw, None if undefined is None else undefined.reshape(-1, CELL))
        self.machine.effects += 1
