"""The operands of a memory access: its address, and its registers with the record of their undefined bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim import access, addresses, ptx
from workbench.sim.checks.undefined import as_holes
from workbench.sim.decode import DTYPES, Decoder
from workbench.sim.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

Locator = Callable[["Machine", Group], access.Place]


def shared_operand(d: Decoder, space: str | None, width: int, verb: str, operand: ptx.Operand | None = None) -> Locator:
    """Takes an address that must be in shared memory, whether or not it is written as a generic one."""
    read = d.address(space, operand)
    base = 0 if space else addresses.start(addresses.SHARED)
    return lambda m, g: access.shared_place(m, g, read(m, g) - base, width, verb, remote=space != "shared")


def barrier_operand(d: Decoder, space: str | None) -> Locator:
    return shared_operand(d, space, 8, "uses an mbarrier of")


def vector_length(d: Decoder) -> int:
    return int((d.option("v2", "v4", "v8") or "v1")[1])


class Loaded:
    """The registers that an access fills."""

    def __init__(self, d: Decoder, kind: str, items: Sequence[ptx.Operand]) -> None:
        self.dtype, self._write = DTYPES[kind], d.destinations(kind, items=items)
        self.registers = [d.register(item) for item in items]
        self.width = self.dtype.itemsize * len(items)

    def set(self, m: Machine, g: Group, data: Array, holes: Array | None = None) -> None:
        """Both are (threads, bytes). `holes` is as `checks.undefined` describes."""
        self._write(m, g, data.view(self.dtype))
        if m.checks and holes is not None:
            masks = np.ascontiguousarray(holes, np.uint8).view(self.dtype)
            origins = holes.reshape(g.size, len(self.registers), -1).max(axis=2)
            for register, mask, origin in zip(self.registers, masks.T, origins.T, strict=True):
                if register is not None:
                    m.checks.undefined.set(register, g, mask, origin)


class Stored:
    """The registers that an access writes out."""

    def __init__(self, d: Decoder, kind: str, items: Sequence[ptx.Operand]) -> None:
        self.dtype, self._read = DTYPES[kind], d.sources(kind, items=items)
        self._numbers = [d.register(item) for item in items]
        self.registers = tuple(number for number in self._numbers if number is not None)
        self.width = self.dtype.itemsize * len(items)

    def get(self, m: Machine, g: Group) -> tuple[Array, Array | None]:
        """The bytes, and their holes if there are any. Both are (threads, bytes)."""
        values, size = self._read(m, g).view(np.uint8), self.dtype.itemsize
        if not m.checks or m.checks.undefined.masks.keys().isdisjoint(self.registers):
            return values, None
        holes = np.zeros(values.shape, np.int64)
        for i, register in enumerate(self._numbers):
            if register is not None and (mask := m.checks.undefined.mask(register, g)) is not None:
                bits = mask.astype(self.dtype).view(np.uint8).reshape(-1, size)
                origins = m.checks.undefined.origin_of((register,), g)
                holes[:, i * size : (i + 1) * size] = as_holes(origins[:, None], bits)
        return values, holes if holes.any() else None
