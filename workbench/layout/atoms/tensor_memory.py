"""Blackwell's tensor memory, and the copies between it and a warp's registers.

A block has 128 lanes of 512 columns, and a cell holds 32 bits. An address is `lane << 16 | column`. Warp w of a
warpgroup reaches only its own quarter, lanes 32w to 32w + 31.
"""

import functools
import itertools
from dataclasses import dataclass

from ..core.layout import Layout, Mode, from_modes, unchecked
from ..core.tuples import LayoutError
from .copies import CopyAtom

TMEM_LANES, TMEM_COLUMNS = 128, 512
LANE_STRIDE = 1 << 16  # in an address

#: For each shape of `tcgen05.ld` and `st`: its lanes, its words in a lane at `.x1`, and the word in CuTe's name for it.
_SHAPES = {
    "32x32b": (32, 1, "32dp32b"),
    "16x64b": (16, 2, "16dp64b"),
    "16x128b": (16, 4, "16dp128b"),
    "16x256b": (16, 8, "16dp256b"),
    "16x32bx2": (16, 2, "16dp32b"),
}
_MOST_REGISTERS = 128


@dataclass(frozen=True, slots=True, repr=False)
class TmemCopyAtom(CopyAtom):
    """One `tcgen05.ld` or `tcgen05.st`.

    `coords`, `owners` and `tv` are over a tile of (lanes, columns) of tensor memory. A value is a register. If the copy
    is `packed`, a value is half of one, and has a column to itself. The halves of `16x32bx2` lie side by side.
    """

    shape: str = "32x32b"
    count: int = 1
    packed: bool = False

    @property
    def registers(self) -> int:
        lanes, words, _ = _SHAPES[self.shape]
        return lanes * words * self.count // 32

    def _operands(self) -> dict[str, tuple[Layout, tuple[int, int]]]:
        lanes, words, _ = _SHAPES[self.shape]
        halves = [(2, lanes)] * self.packed
        threads, values = _modes(self.shape, self.count, lane=1, word=lanes << self.packed)
        tile = lanes, words * self.count << self.packed
        return {"DST" if ".ld." in self.ptx else "SRC": (_joined(threads, [*halves, *values]), tile)}


def _modes(shape: str, count: int, lane: int, word: int) -> tuple[list[Mode], list[Mode]]:
    """The modes of the thread and of the register, where a step to the next lane or word has these strides."""
    return {
        "32x32b": ([(32, lane)], [(count, word)]),
        "16x64b": ([(2, 8 * lane), (2, word), (8, lane)], [(count, 2 * word)]),
        "16x128b": ([(4, word), (8, lane)], [(2, 8 * lane), (count, 4 * word)]),
        "16x256b": ([(4, 2 * word), (8, lane)], [(2, word), (2, 8 * lane), (count, 8 * word)]),
        "16x32bx2": ([(16, lane), (2, count * word)], [(count, word)]),
    }[shape]


def _joined(threads: list[Mode], values: list[Mode]) -> Layout:
    thread, value = from_modes(threads), from_modes([mode for mode in values if mode[0] > 1] or [(1, 0)])
    return unchecked((thread.shape, value.shape), (thread.stride, value.stride))


def _tmem_copy(load: bool, shape: str, count: int, packed: bool) -> TmemCopyAtom:
    lanes, words, word = _SHAPES[shape]
    row = 32 * words * count
    threads, values = _modes(shape, count, lane=row, word=32)
    neighbours = values.pop(0)[0] if values[0][1] == 32 else 1
    registers, memory = _joined(threads, [(32 * neighbours, 1), *values]), Layout((32, lanes * row), (0, 1))
    name = f"SM100_TMEM_{'LOAD' if load else 'STORE'}_{word}{count}x{'_16b' * packed}"
    packing = (".pack::16b" if load else ".unpack::16b") * packed
    ptx = f"tcgen05.{'ld' if load else 'st'}.sync.aligned.{shape}.x{count}{packing}.b32"
    src, dst = (memory, registers) if load else (registers, memory)
    return TmemCopyAtom(name, ptx, src, dst, memory, shape=shape, count=count, packed=packed)


@functools.cache
def tmem_copy_atoms() -> tuple[TmemCopyAtom, ...]:
    forms = itertools.product((True, False), _SHAPES, (1, 2, 4, 8, 16, 32, 64, 128), (False, True))
    return tuple(atom for atom in itertools.starmap(_tmem_copy, forms) if atom.registers <= _MOST_REGISTERS)


def read_tmem_copy_ptx(opcode: str) -> TmemCopyAtom:
    """The atom of an opcode, whose qualifiers may come in any order."""
    optional = {"sync", "aligned", "b32"}
    for atom in tmem_copy_atoms():
        if set(atom.ptx.split(".")) - optional == set(opcode.split(".")) - optional:
            return atom
    raise LayoutError(
        f"{opcode!r} has no atom: tcgen05.ld and tcgen05.st have them for .{', .'.join(_SHAPES)}, "
        f"with .x1, .x2 and so on up to {_MOST_REGISTERS} registers"
    )
