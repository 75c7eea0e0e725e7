"""Copy atoms: which thread names each source element of a copy instruction, and which receives it."""

import functools
import itertools
from dataclasses import dataclass

from ..core.layout import Layout
from ..core.tuples import LayoutError
from .mma import ThreadValues


@dataclass(frozen=True, slots=True, repr=False)
class CopyAtom(ThreadValues):
    """One copy instruction. As in CuTe, `src`, `dst` and `ref` map (thread, bit) to a bit; `ref` is the register side.

    `coords`, `owners` and `tv` count 16-bit elements instead, in a tile with one row for each row address:
    row `8 * i + q` is row q of matrix i, whose address lane `8 * i + q` gives. The operands are "SRC" and "DST".
    """

    name: str
    ptx: str
    src: Layout
    dst: Layout
    ref: Layout
    matrices: int = 0
    trans: bool = False

    @property
    def threads(self) -> int:
        return self.ref.extents[0]

    def _operands(self) -> dict[str, tuple[Layout, tuple[int, int]]]:
        if not self.matrices:
            count = max(self.ref.size // 16, 1)
            return dict.fromkeys(("SRC", "DST"), (Layout((1, count), (0, 1)), (1, count)))
        rows = 8 * self.matrices
        addresses = Layout(((rows, 32 // rows), 8), ((1, 0), rows))
        across, down = (1, rows) if self.trans else (rows, 1)
        registers = Layout(((4, 8), (2, self.matrices)), ((2 * across, down), (across, 8)))
        src, dst = (addresses, registers) if self.ptx.startswith("ld") else (registers, addresses)
        return {"SRC": (src, (rows, 8)), "DST": (dst, (rows, 8))}

    def __repr__(self) -> str:
        return f"{self.name} over {self.threads} threads, in bits\n  SRC {self.src}\n  DST {self.dst}"


def matrix_copy(load: bool, matrices: int, trans: bool) -> CopyAtom:
    """`ldmatrix` or `stmatrix` of 1, 2 or 4 matrices of 8x8 16-bit elements."""
    # Shared memory: a lane names one row of 128 bits. Lanes past the last row are not read.
    rows = 8 * matrices
    memory = Layout((32, 128), (128, 1)) if rows == 32 else Layout(((rows, 32 // rows), 128), ((128, 0), 1))
    # Registers: one for each matrix, with two neighbours of a row, or of a column if transposed.
    more, step = ((matrices,), (1024,)) if matrices > 1 else ((), ())
    if trans:
        registers = Layout(((4, 8), (16, 2, *more)), ((256, 16), (1, 128, *step)))
    else:
        registers = Layout((32, (32, *more)), (32, (1, *step))) if more else Layout((32, 32), (32, 1))
    width = f"U16x{2 * matrices}" if trans else f"U32x{matrices}"
    name = f"{'SM75' if load else 'SM90'}_{width}_{'LDSM' if load else 'STSM'}_{'T' if trans else 'N'}"
    ptx = f"{'ld' if load else 'st'}matrix.sync.aligned.x{matrices}{'.trans' if trans else ''}.m8n8.shared.b16"
    src, dst = (memory, registers) if load else (registers, memory)
    return CopyAtom(name, ptx, src, dst, registers, matrices, trans)


def vector_copy(bits: int) -> CopyAtom:
    """One thread moves `bits` contiguous bits: a plain load and store, or `cp.async`."""
    if bits not in (8, 16, 32, 64, 128):
        raise LayoutError(f"one thread copies 8, 16, 32, 64 or 128 bits at a time, not {bits}")
    layout = Layout((1, bits), (0, 1))
    return CopyAtom(f"UniversalCopy<uint{bits}_t>", f"ld.b{bits}", layout, layout, layout)


@functools.cache
def copy_atoms() -> tuple[CopyAtom, ...]:
    matrix = itertools.starmap(matrix_copy, itertools.product((True, False), (1, 2, 4), (False, True)))
    return (*matrix, *map(vector_copy, (8, 16, 32, 64, 128)))


def read_copy_ptx(opcode: str) -> CopyAtom:
    family, *qualifiers = opcode.split(".")
    counts = [int(qualifier[1]) for qualifier in qualifiers if qualifier in ("x1", "x2", "x4")]
    known = {"x1", "x2", "x4", "trans", "sync", "aligned", "m8n8", "shared", "shared::cta", "b16"}
    if len(counts) != 1 or not known.issuperset(qualifiers):
        raise LayoutError(f"{opcode!r} has no atom: {family} has them for .m8n8 .b16 with .x1, .x2 or .x4, and .trans")
    return matrix_copy(family == "ldmatrix", counts[0], "trans" in qualifiers)
