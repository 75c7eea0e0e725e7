"""Which thread holds which element of a matrix instruction's operands.

One rule gives every register fragment. A quad (four neighbouring lanes) holds a row, and the eight quads of a warp
hold eight rows. Each lane holds one register's worth of neighbouring columns. Further registers go down eight
rows, then along K. The four warps of a warpgroup stand 16 rows apart.
"""

from dataclasses import dataclass

import numpy as np

from ..core.elements import TYPE_BITS
from ..core.layout import Displayed, Layout, Mode, from_modes, unchecked
from ..core.tuples import LayoutError, idx2crd, integer, leaves
from .instructions import Instruction


class ThreadValues(Displayed):
    """What atoms and tiled atoms share: operands, each a layout from (thread, value) to `row + rows * column`."""

    __slots__ = ()

    def _operands(self) -> dict[str, tuple[Layout, tuple[int, int]]]:
        raise NotImplementedError

    def _operand(self, name: str) -> tuple[Layout, tuple[int, int]]:
        operands = self._operands()
        key = str(name).upper()
        key = key if key in operands else {"D": "C"}.get(key, key)
        if key not in operands:
            raise LayoutError(f"there is no operand {name!r} here, only {', '.join(operands)}")
        return operands[key]

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(self._operands())

    def tv(self, operand: str) -> Layout:
        """The operand's thread-value layout."""
        return self._operand(operand)[0]

    def tile(self, operand: str) -> tuple[int, int]:
        """The operand's (rows, columns): (M, K) for A, (N, K) for B, (M, N) for C."""
        return self._operand(operand)[1]

    def coords(self, operand: str) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of every value, as two (threads, values) arrays: `matrix[coords]` is the fragment."""
        layout, (rows, _) = self._operand(operand)
        columns, row = np.divmod(layout.offsets(), rows)
        return row, columns

    def owners(self, operand: str, row: int, column: int) -> list[tuple[int, int]]:
        """Every (thread, value) that holds an element. B's row is its n, and its column its k."""
        layout, (rows, columns) = self._operand(operand)
        if not (0 <= integer(row, "a row") < rows and 0 <= integer(column, "a column") < columns):
            raise LayoutError(f"({row},{column}) is outside operand {operand}, which is {rows}x{columns}")
        return layout.coords_of(row + rows * column)  # type: ignore[return-value]


@dataclass(frozen=True, slots=True, repr=False)
class Mma(ThreadValues):
    """The thread-value layouts of one matrix instruction, or of several tiled together.

    Values are numbered as the instruction lists its registers, from the low bits of each. `sfa`, `sfb` and the
    sparse `a` and `e` range over every position along K, zeros included, as in CuTe. An operand that wgmma reads
    from shared memory has thread stride 0.
    """

    instruction: Instruction
    shape_mnk: tuple[int, int, int]
    a: Layout
    b: Layout
    c: Layout
    sfa: Layout | None
    sfb: Layout | None
    e: Layout | None

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def ptx(self) -> str:
        return self.instruction.ptx

    @property
    def threads(self) -> int:
        return self.c.extents[0]

    @property
    def sf_vec(self) -> int | None:
        """How many positions along K share a scale."""
        return self.instruction.k // self.instruction.scales if self.instruction.scales else None

    def values_per_register(self, operand: str) -> int:
        """How many consecutive values of the operand's layout share a register (a 64-bit one for f64)."""
        op = self.instruction
        self._operand(operand)
        match operand.upper():
            case "A":
                return op.per_register * (2 if op.sparse else 1)
            case "B":
                return op.per_register
            case "C" | "D":
                return max(32 // TYPE_BITS[op.d_type], 1)
            case "E":
                return _metadata(op).extents[1]
        return op.k

    def _operands(self) -> dict[str, tuple[Layout, tuple[int, int]]]:
        m, n, k = self.shape_mnk
        found = {"A": (self.a, (m, k)), "B": (self.b, (n, k)), "C": (self.c, (m, n))}
        for name, layout, rows in (("SFA", self.sfa, m), ("SFB", self.sfb, n), ("E", self.e, m)):
            if layout is not None:
                found[name] = (layout, (rows, k))
        return found

    def __repr__(self) -> str:
        lines = [f"  {name:<3} {rows}x{cols}  {layout}" for name, (layout, (rows, cols)) in self._operands().items()]
        return "\n".join([f"{self.name} over {self.threads} threads", *lines])


@dataclass(frozen=True, slots=True, repr=False)
class MmaAtom(Mma):
    """One matrix instruction."""

    @property
    def a_stored(self) -> Layout:
        """A's registers, onto the matrix of stored elements: M x K/2 if sparse, otherwise the same as `a`."""
        op = self.instruction
        return _operand_a(op, op.k // 2, op.per_register) if op.sparse else self.a

    def metadata_bits(self, selector: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Where each 4-bit code of sparse A lies: the thread, and the code's lowest bit. Both are (M, codes in a row).

        A code covers four positions along K: two for tf32, and eight for 4-bit types.
        """
        if self.e is None:
            raise LayoutError(f"{self.ptx} is dense: it has no metadata")
        # The selector picks among the lanes of a quad that the layout shows as holding the same codes.
        threads = self.e[0]
        repeated = [i for i, (_, step) in enumerate(threads.flat_modes) if step == 0]
        choices = threads.flat_modes[repeated[0]][0] if repeated else 1
        if not 0 <= selector < choices:
            raise LayoutError(f"the sparsity selector of {self.ptx} is at most {choices - 1}, not {selector}")
        digits = [leaves(idx2crd(thread, threads.shape)) for thread in range(self.threads)]
        chosen = np.array([t for t, digit in enumerate(digits) if not repeated or digit[repeated[0]] == selector])
        span = self.e.extents[1] // 8
        rows, columns = (x[chosen, ::span] for x in self.coords("E"))
        thread, bit = np.zeros((2, self.shape_mnk[0], self.shape_mnk[2] // span), np.int64)
        thread[rows, columns // span] = chosen[:, None]
        bit[rows, columns // span] = np.arange(0, 32, 4)
        return thread, bit


def mma_atom(op: Instruction) -> MmaAtom:
    m, n, k = op.m, op.n, op.k
    run = op.per_register
    a = _operand_a(op, k, 2 * run if op.sparse else run)
    if op.family == "wgmma":
        b = _in_shared_memory(n, k)
        c = Layout(((4, 8, 4), (2, 2, n // 8)), ((2 * m, 1, 16), (m, 8, 8 * m)))
    else:
        b, c = _fragment(n, k, run), _fragment(m, n, 2)
    sfa = Layout(((2, 2, 8), k), ((8, 0, 1), m)) if op.scales else None
    sfb = Layout(((4, 8), k), ((0, 1), n)) if op.scales else None
    return MmaAtom(op, (m, n, k), a, b, c, sfa, sfb, _metadata(op) if op.sparse else None)


def _operand_a(op: Instruction, k: int, run: int) -> Layout:
    return _fragment(op.m, k, run) if op.a_in_registers else _in_shared_memory(op.m, k)


def _in_shared_memory(rows: int, k: int) -> Layout:
    return Layout((128, (rows, k)), (0, (1, rows)))


def _fragment(rows: int, columns: int, run: int) -> Layout:
    """The module's rule, for lanes that hold `run` neighbouring columns a register."""
    threads = [(4, rows * run), (8, 1), (rows // 16, 16)]
    values = [(run, rows), (2 if rows >= 16 else 1, 8), (columns // (4 * run), 4 * run * rows)]
    return _thread_value(threads, values, parenthesise=run == 8)


def _metadata(op: Instruction) -> Layout:
    """Each thread that supplies metadata has eight codes. Lanes that the selector chooses among have stride 0."""
    m, k, bits = op.m, op.k, op.container_bits
    covered = {32: 16, 16: 32, 8: 32, 4: 64}[bits]  # positions of A that one register describes
    if bits >= 16:  # half a register for row g, half for row g + 8
        width = covered // 2
        quad, values = [(k // width, width * m), (4 * width // k, 0)], [(width, m), (2, 8)]
    else:  # one lane for row g, the next for row g + 8
        quad, values = [(2, 8), (2, covered * m if k > covered else 0)], [(covered, m)]
    return _thread_value([*quad, (8, 1), (m // 16, 16)], values, parenthesise=bits == 4 or op.family == "wgmma")


def _thread_value(threads: list[Mode], values: list[Mode], parenthesise: bool) -> Layout:
    """Joins the two, less modes of extent 1. `parenthesise` writes a single value mode as `(8)`, where CuTe does."""
    thread, value = (from_modes([mode for mode in modes if mode[0] > 1]) for modes in (threads, values))
    value = value[:] if parenthesise else value
    return unchecked((thread.shape, value.shape), (thread.stride, value.stride))
