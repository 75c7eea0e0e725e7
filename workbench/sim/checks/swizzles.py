"""Whoever reads a tile must undo the swizzle that its writer applied. A mismatch may be meant, so it is a warning.

TMA and wgmma swizzle absolute addresses. They agree wherever a tile starts, and so does code that does the same. Code
that swizzles offsets within the tile agrees with them only if the tile starts where the pattern does.
"""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

import numpy as np

from workbench.sim import ptx
from workbench.sim.machine import events
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.ptx.flow import reachable

_CHUNK, _LINE = 16, 128
_NO_MAP = -1
_DESCRIPTOR_SWIZZLES = (0, 128, 64, 32)  # by a descriptor's top two bits


def _named(swizzle: int) -> str:
    return f"the {swizzle}-byte swizzle" if swizzle else "no swizzle"


class Swizzles:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        if not _uses_tiles(machine.program):
            return
        #: For each chunk of shared memory: the step that wrote it last, and the swizzle of that step's tensor map.
        self._writers, self._swizzles = np.full((2, len(machine.shared.data) // _CHUNK + 1), _NO_MAP, np.int32)
        self._shifted: dict[tuple[int, int], int] = {}  # the swizzles of loaded tiles that start off their boundary
        machine.subscribe(events.TensorTile, self._tile)
        machine.subscribe_access(self._access, lambda _: ".tensor" in machine.step.instruction.opcode)
        machine.subscribe(events.MatrixProduct, self._product)

    def _tile(self, event: events.TensorTile) -> None:
        m, swizzle = self.machine, event.swizzle
        if not event.loads:
            for offset in event.offsets.tolist():
                self._read("the TMA store's tensor map", offset, swizzle)
            return
        chunks = event.chunks.offsets // _CHUNK
        self._writers[chunks], self._swizzles[chunks] = m.step.index, swizzle
        for offset in event.offsets.tolist():
            if swizzle and offset % (8 * swizzle):
                self._shifted[offset % m.shared.stride, offset % m.shared.stride + event.size] = swizzle

    def _product(self, event: events.MatrixProduct) -> None:
        if not event.descriptors:
            return
        m = self.machine
        blocks = m.threads.block[event.group.ids[:: event.group.size // event.count]].tolist()
        for name, descriptors in event.descriptors.items():
            for block, descriptor in zip(blocks, descriptors.tolist(), strict=True):
                start = block * m.shared.stride + (descriptor & 0x3FFF) * _CHUNK
                self._read(f"{name}'s descriptor", start, _DESCRIPTOR_SWIZZLES[descriptor >> 62])

    def _read(self, reader: str, start: int, swizzle: int) -> None:
        """TMA or wgmma reads the tile at this offset."""
        written = self._swizzles.item(start // _CHUNK)
        if written == swizzle or self._writers[start // _CHUNK] < 0:
            return
        m, past = self.machine, start // _LINE * _LINE % (8 * swizzle or 1)
        writer = m.program.steps[self._writers[start // _CHUNK]]
        if written != _NO_MAP:
            m.warn(
                f"{reader} has {_named(swizzle)}, but the tensor map that loaded this tile at {m.line_of(writer)} has "
                f"{_named(written)}. The elements are read in another order than they were written."
            )
        elif past:
            above = self._writers[(start - past) // _CHUNK]
            if above < 0 or m.line_of(m.program.steps[above]) != m.line_of(writer):  # or the tile starts further up
                self._off_boundary(writer, start // _LINE * _LINE % m.shared.stride, swizzle)

    def _access(self, event: events.Access) -> None:
        m, request = self.machine, event.request
        if request.space != "shared":
            return
        if event.kind == "write" and ".tensor" not in m.step.instruction.opcode:
            chunks = request.offsets // _CHUNK
            self._writers[chunks], self._swizzles[chunks] = m.step.index, _NO_MAP
        elif self._shifted and event.kind == "read" and (event.op or m.step.transfer):
            for (start, end), swizzle in self._shifted.items():
                inside = (request.addresses >= start) & (request.addresses < end)
                offsets = request.offsets[inside]
                boundaries = offsets - request.addresses[inside] + start - start % (8 * swizzle)
                loaded, above = (self._swizzles[x // _CHUNK] == swizzle for x in (offsets, boundaries))
                if (loaded & ~above).any():
                    self._off_boundary(m.step, start, swizzle)

    def _off_boundary(self, step: Step, start: int, swizzle: int) -> None:
        m = self.machine
        if _swizzled_addresses(m.program).isdisjoint(set(step.reads).difference(step.payload)):
            m.warn(
                f"this tile has {_named(swizzle)} and starts at {m.shared_name(start)}, which is not a multiple of "
                f"{8 * swizzle:,}. TMA and wgmma swizzle absolute addresses, so it begins in the middle of the "
                "pattern. This line does not apply its XOR to the address: align the tile, or do that.",
                step,
            )


@lru_cache(maxsize=32)
def _uses_tiles(program: Program) -> bool:
    opcodes = (instruction.opcode for function in program.functions for instruction in function.body or ())
    return any(".tensor" in opcode or opcode.startswith("wgmma") for opcode in opcodes)


@lru_cache(maxsize=32)
def _swizzled_addresses(program: Program) -> set[int]:
    """The registers that are computed from an XOR, which in turn is computed from a shared variable's address."""
    names, results = {variable.name for variable in program.shared}, defaultdict[int, list[int]](list)
    steps = [step for step in program.steps if step.pure]
    for step in steps:
        for register in step.reads:
            results[register] += step.writes

    def names_variable(step: Step) -> bool:
        return any(isinstance(x, ptx.Name) and x.text in names for x in step.instruction.operands)

    addresses = reachable((r for step in steps if names_variable(step) for r in step.writes), results.__getitem__)
    xors = (step for step in steps if step.name in ("xor", "lop3") and not addresses.isdisjoint(step.reads))
    return reachable((r for step in xors for r in step.writes), results.__getitem__)
