"""Whoever reads a tile must undo the swizzle that its writer applied. A mismatch may be meant, so it is a warning.

TMA and wgmma swizzle absolute addresses. They agree wherever a tile starts, and so does code that does the same. Code
that swizzles offsets within the tile agrees with them only if the tile starts where the pattern does.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from workbench.sim.checks.tiles import addressing
from workbench.sim.machine import events
from workbench.sim.machine.memory.access import Request
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine

_CHUNK, _LINE = 16, 128
_NO_MAP, _NO_XOR = -1, -2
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
        #: By the first thread and accumulator of a wgmma: the last one's commit group and descriptors.
        self._last: dict[tuple[int, int], tuple[int, list[int]]] = {}
        self._swizzled_loads = False
        self._fetched: Request | None = None  # the last load from global memory
        machine.subscribe(events.TensorTile, self._tile)
        machine.subscribe_access(self._access, lambda _: ".tensor" in machine.step.instruction.opcode)
        machine.subscribe(events.MatrixProduct, self._product)

    def _tile(self, event: events.TensorTile) -> None:
        m, swizzle = self.machine, event.swizzle
        if event.unit != _CHUNK:  # another pattern, which is not followed
            self._writers[event.chunks.offsets // _CHUNK] = self._swizzles[event.chunks.offsets // _CHUNK] = _NO_MAP
            return
        if not event.loads:
            for offset in event.offsets.tolist():
                self._read("the TMA store's tensor map", offset, swizzle)
            return
        chunks = event.chunks.offsets // _CHUNK
        self._writers[chunks], self._swizzles[chunks] = m.step.index, swizzle
        self._swizzled_loads |= bool(swizzle)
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
        self._check_strides(event, blocks[0], {name: int(each[0]) for name, each in event.descriptors.items()})

    def _check_strides(self, event: events.MatrixProduct, block: int, descriptors: dict[str, int]) -> None:
        """In a tile that TMA has swizzled, a product should take no element twice. One warpgroup stands for all."""
        m, loaded = self.machine, 0
        for name, descriptor in descriptors.items():
            swizzle, rows = _DESCRIPTOR_SWIZZLES[descriptor >> 62], event.shape[name == "B"]
            first, stride = (
                block * m.shared.stride // _CHUNK + (descriptor & 0x3FFF),
                (descriptor >> 32 & 0x3FFF) * _CHUNK,
            )
            ends = self._swizzles.take([first, first + (rows - 1) * swizzle // _CHUNK], mode="clip").tolist()
            loaded += bool(swizzle) and ends[0] == swizzle
            if rows > 8 and stride < 8 * swizzle and ends == [swizzle] * 2:
                m.warn(
                    f"{name}'s descriptor has a stride offset (SBO) of {stride} bytes, but 8 rows of its tile take "
                    f"{8 * swizzle:,}. So its groups of 8 rows overlap. (The bits hold that offset divided by 16.)"
                )
        if not event.accumulators:
            return
        thread, now = int(event.group.ids[0]), list(descriptors.values())
        key, commits = (thread, event.accumulators[0]), int(m.wgmmas.committed[thread])
        (before, earlier), self._last[key] = self._last.get(key, (-1, [])), (commits, now)
        if loaded == 2 and before == commits and all(abs(a - b) < 2 for a, b in zip(now, earlier, strict=False)):
            m.warn(
                "this wgmma adds the same columns of K as the one before it, or half of them. A step of K is 32 bytes, "
                "so it adds 2 to each descriptor."
            )

    def _read(self, reader: str, start: int, swizzle: int) -> None:
        """TMA or wgmma reads the tile at this offset."""
        written = self._swizzles.item(start // _CHUNK)
        if written == swizzle or self._writers[start // _CHUNK] < 0:
            return
        m, past = self.machine, start // _LINE * _LINE % (8 * swizzle or 1)
        writer = m.program.steps[self._writers[start // _CHUNK]]
        if written >= 0:
            m.warn(
                f"{reader} has {_named(swizzle)}, but the tensor map that loaded this tile at {m.line_of(writer)} has "
                f"{_named(written)}. The elements are read in another order than they were written."
            )
        elif swizzle and not past and written == _NO_XOR:
            m.warn(
                f"{reader} has {_named(swizzle)}, but line {writer.instruction.location.own.line} stores the tile with "
                "no XOR in its address. The elements are read in another order than they were written."
            )
        elif past:
            above = self._writers[(start - past) // _CHUNK]
            if above < 0 or m.line_of(m.program.steps[above]) != m.line_of(writer):  # or the tile starts further up
                self._off_boundary(writer, start // _LINE * _LINE % m.shared.stride, swizzle)

    def _access(self, event: events.Access) -> None:
        m, request = self.machine, event.request
        if request.space != "shared":
            self._fetched = request if request.space == "global" and event.kind == "read" else self._fetched
            return
        if event.kind == "write" and ".tensor" not in m.step.instruction.opcode:
            chunks = request.offsets // _CHUNK
            self._writers[chunks], self._swizzles[chunks] = m.step.index, _NO_XOR if self._is_plain() else _NO_MAP
        elif self._swizzled_loads and event.kind == "read" and (event.op or m.step.transfer):
            if m.step in addressing.of(m.program).plain:
                swizzles = self._swizzles[request.offsets // _CHUNK]
                if (moved := (swizzles > 0) & (request.addresses // _LINE & swizzles // _CHUNK - 1 != 0)).any():
                    m.warn(
                        f"this line reads a tile that TMA loaded with {_named(int(swizzles[moved][0]))}, and has "
                        "no XOR in its address. It gets the elements of each row in another order than the array has."
                    )
            for (start, end), swizzle in self._shifted.items():
                inside = (request.addresses >= start) & (request.addresses < end)
                offsets = request.offsets[inside]
                boundaries = offsets - request.addresses[inside] + start - start % (8 * swizzle)
                loaded, above = (self._swizzles[x // _CHUNK] == swizzle for x in (offsets, boundaries))
                if (loaded & ~above).any():
                    self._off_boundary(m.step, start, swizzle)

    def _is_plain(self) -> bool:
        """Whether the present store lacks an XOR. A copy of one run of bytes may be of a swizzled tile."""
        m, known, load = self.machine, addressing.of(self.machine.program), self._fetched
        if m.step in known.copies and load:
            starts = load.addresses[m.threads.block[load.threads] == m.threads.block[load.threads[0]]]
            return bool((np.diff(starts) != load.width).any())
        return m.step in known.plain

    def _off_boundary(self, step: Step, start: int, swizzle: int) -> None:
        m = self.machine
        if addressing.of(m.program).swizzled.isdisjoint(set(step.reads).difference(step.payload)):
            m.warn(
                f"this tile has {_named(swizzle)} and starts at {m.shared_name(start)}, which is not a multiple of "
                f"{8 * swizzle:,}. TMA and wgmma swizzle absolute addresses, so it begins in the middle of the "
                "pattern. This line does not apply its XOR to the address: align the tile, or do that.",
                step,
            )


@lru_cache(maxsize=32)
def _uses_tiles(program: Program) -> bool:
    opcodes = (instruction.opcode for function in program.functions for instruction in function.body or ())
    return any(".tensor" in opcode or opcode.startswith(("wgmma", "tcgen05")) for opcode in opcodes)
