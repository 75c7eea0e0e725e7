"""A program's allocations. Each is a NumPy array, which the simulator knows by an address of its own.

A device pointer is that address, so host code cannot follow it. Pinned and managed memory is mapped by both
processes. Its pointer is the program's own, and the simulator is told that it mirrors the array.
"""

import bisect
import mmap
import os
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench import sim
from workbench.frontends.programs.errors import Code, ProgramError, Refused
from workbench.frontends.programs.process import Process
from workbench.sim.machine.memory.addresses import WINDOW_BITS

Kind = Literal["device", "pinned", "managed", "registered"]

CAPACITY = 80 << 30
PAGE = mmap.PAGESIZE
HOST_END = 1 << 48  # past every address of the host's
_SHARED_START = 1 << 45  # far from all that Linux maps by itself
_MARGIN = 1 << 24  # around each allocation, in which an address still counts as that one's


@dataclass(eq=False)
class Block:
    pointer: int
    data: np.ndarray
    """Bytes. Of registered memory, a copy that is kept in step around each launch."""
    size: int
    kind: Kind
    name: str
    address: int
    """The simulator's."""
    is_variable: bool = False
    freed: str = ""
    """Such as "by cudaFree at main.cu:9"."""

    @property
    def is_shared(self) -> bool:
        return self.kind in ("pinned", "managed")


class Heap:
    def __init__(self) -> None:
        self.live: dict[int, Block] = {}  # by the simulator's window
        self.mirrors = sim.Mirrors()
        self.used = 0
        self._blocks: list[Block] = []  # by pointer, the freed ones too
        self._next = _SHARED_START

    def close(self) -> None:
        """Let go of the memory now. A fault's traceback may hold the heap for long."""
        for block in self.live.values():
            block.data = np.empty(0, np.uint8)

    def allocate(self, size: int, kind: Kind, name: str, process: Process) -> Block:
        """Its bytes are unwritten."""
        try:
            if self.used + size > min(CAPACITY, os.sysconf("SC_PHYS_PAGES") * PAGE // 2):  # half is for the marks
                raise MemoryError
            pointer, data = (None, np.empty(size, np.uint8)) if kind == "device" else self._share(size, process)
        except MemoryError:
            if size > CAPACITY:
                raise Refused(Code.MEMORY_ALLOCATION) from None
            raise ProgramError(
                f"This machine has too little memory for {name}, of {size:,} bytes, beside {self.used:,} in use. "
                "Use smaller sizes."
            ) from None
        block = self.add(data, kind, name, pointer)
        sim.host.mark_unwritten(data)
        return block

    def add(self, data: np.ndarray, kind: Kind, name: str, pointer: int | None = None) -> Block:
        address = sim.address(data, name)
        block = self.live[address >> WINDOW_BITS] = Block(pointer or address, data, data.size, kind, name, address)
        bisect.insort(self._blocks, block, key=_pointer)
        if pointer:
            margin = _MARGIN * block.is_shared
            self.mirrors.add(pointer - margin, pointer + data.size + margin, address - pointer)
        self.used += data.size
        return block

    def free(self, block: Block, how: str, process: Process) -> None:
        sim.host.free(block.data, how)
        del self.live[block.address >> WINDOW_BITS]
        block.data, block.freed = np.empty(0, np.uint8), how
        self.used -= block.size
        if block.kind == "registered":
            self._blocks.remove(block)
            self.mirrors.remove(block.pointer)
        elif block.is_shared:
            process.call("munmap", block.pointer, block.size)

    def at(self, address: int) -> Block | None:
        """By an address of the simulator's."""
        return self.live.get(address >> WINDOW_BITS)

    def near(self, pointer: int) -> Block | None:
        """The allocation that a pointer is in, or has strayed from."""
        position = bisect.bisect(self._blocks, pointer, key=_pointer)
        for block in self._blocks[max(position - 1, 0) : position + 1]:
            margin = 0 if block.kind == "registered" else _MARGIN if block.is_shared else 1 << 36
            if -margin <= pointer - block.pointer < block.size + margin:
                return block
        return None

    def holding(self, pointer: int) -> Block | None:
        block = self.near(pointer)
        return block if block and not block.freed and 0 <= pointer - block.pointer < block.size else None

    def bytes_at(self, pointer: int, size: int, verb: str) -> tuple[Block, np.ndarray] | None:
        """An allocation and these bytes of it, or None for the host's ordinary memory."""
        block = self.near(pointer)
        if block is None and PAGE <= pointer < HOST_END:
            return None
        if block is None:
            where = "a null pointer" if pointer < PAGE else f"the address {pointer:#x}, which is in no allocation"
            raise Refused(Code.INVALID_VALUE, f"{verb} {size:,} bytes through {where}.", cure="Allocate it first.")
        if block.freed:
            cure = "Free the memory only after its last use."
            raise Refused(Code.INVALID_VALUE, f"{verb} {block.name}, which was freed {block.freed}.", cure=cure)
        start = pointer - block.pointer
        if start < 0 or start + size > block.size:
            text = f"{verb} {size:,} bytes at byte {start:,} of {block.name}, which has {block.size:,}."
            raise Refused(Code.INVALID_VALUE, text, cure="Check both sizes. They count bytes, not elements.")
        return None if block.kind == "registered" else (block, block.data[start : start + size])

    def _share(self, size: int, process: Process) -> tuple[int, np.ndarray]:
        pointer, self._next = self._next, self._next + size + -size % _MARGIN + 2 * _MARGIN
        return pointer, process.share(pointer, size)


def _pointer(block: Block) -> int:
    return block.pointer
