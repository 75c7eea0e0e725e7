"""The operands of a memory access: its address, and its registers with the record of their undefined bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.machine.undefined import of_each, with_origins
from workbench.sim.ptx.types import DTYPES

Locator = Callable[[Machine, Group], access.Request]


def shared_operand(d: Decoder, space: str | None, width: int, verb: str, operand: ptx.Operand | None = None) -> Locator:
    """Takes an address that must be in shared memory, whether or not it is written as a generic one."""
    read = d.address(space, operand)
    base = 0 if space else addresses.start(addresses.SHARED)
    return lambda m, g: access.resolve_shared(m, g, read(m, g) - base, width, verb, remote=space != "shared")


def barrier_operand(d: Decoder, space: str | None) -> Locator:
    return shared_operand(d, space, 8, "uses an mbarrier of")


def own_barrier_operand(d: Decoder, space: str | None, verb: str) -> Locator:
    """The same, for what PTX allows only on a barrier of the thread's own block."""
    locate = barrier_operand(d, space)

    def checked(m: Machine, g: Group) -> access.Request:
        request = locate(m, g)
        if m.threads.shape.cluster_size > 1 and space != "shared":
            blocks = request.offsets // m.shared.stride
            if (remote := blocks != m.threads.block[g.index]).any():
                thread, block = int(g.ids[np.argmax(remote)]), int(blocks[np.argmax(remote)])
                owner = m.threads.block_name(block * m.threads.shape.slots)
                summary = f"{m.threads.name(thread)} {verb} an mbarrier of {owner}. Only that block's threads may."
                cure = "Give each block its own barrier to wait on. Others may arrive at it, with `_` for the result."
                raise m.fault("barrier", summary, thread, cure=cure)
        return request

    return checked


def vector_length(d: Decoder) -> int:
    return int((d.option("v2", "v4", "v8") or "v1")[1])


class Loaded:
    """The registers that an access fills."""

    def __init__(self, d: Decoder, kind: str, items: Sequence[ptx.Operand]) -> None:
        kind, items = d.halves(kind, items)
        self.dtype, self.write = DTYPES[kind], d.destinations(kind, items=items)
        self.registers = [d.register(item) for item in items]
        self.width = self.dtype.itemsize * len(items)

    def set(self, m: Machine, g: Group, data: Array, undefined: Array | None = None) -> None:
        """Both are (threads, bytes). machine/undefined.py describes `undefined`."""
        self.write(m, g, data.view(self.dtype))
        if undefined is not None:
            masks = np.ascontiguousarray(undefined, np.uint8).view(self.dtype)
            origins = of_each(undefined, self.dtype.itemsize).reshape(g.size, -1)
            for register, mask, origin in zip(self.registers, masks.T, origins.T, strict=True):
                if register is not None:
                    m.undefined.set(register, g, mask, origin)


class Stored:
    """The registers that an access writes out."""

    def __init__(self, d: Decoder, kind: str, items: Sequence[ptx.Operand]) -> None:
        kind, items = d.halves(kind, items)
        self.dtype, self.read = DTYPES[kind], d.sources(kind, items=items)
        self._numbers = [d.register(item) for item in items]
        self.registers = tuple(number for number in self._numbers if number is not None)
        self.width = self.dtype.itemsize * len(items)

    def get(self, m: Machine, g: Group) -> tuple[Array, Array | None]:
        """The bytes, and their undefined bits if there are any. Both are (threads, bytes)."""
        values, size = self.read(m, g).view(np.uint8), self.dtype.itemsize
        if m.undefined.masks.keys().isdisjoint(self.registers):
            return values, None
        undefined = np.zeros(values.shape, np.int64)
        for i, register in enumerate(self._numbers):
            if register is not None and (mask := m.undefined.mask(register, g)) is not None:
                bits = mask.astype(self.dtype).view(np.uint8).reshape(-1, size)
                origins = m.undefined.origin_of((register,), g)
                undefined[:, i * size : (i + 1) * size] = with_origins(origins[:, None], bits)
        return values, undefined if undefined.any() else None
