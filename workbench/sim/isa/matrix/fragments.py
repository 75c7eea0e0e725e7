"""Between a tensor-core instruction's registers and its matrices, by the layouts of the atom table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, Reader, Writer
from workbench.sim.isa.matrix import dot
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.machine.undefined import of_each
from workbench.sim.ptx.rounding import fma64
from workbench.sim.ptx.types import Unsupported


class Fragment:
    """One operand's place in registers: the row and column of each (thread, value), and the bits that each takes."""

    def __init__(self, coordinates: tuple[Array, Array], bits: int) -> None:
        rows, columns = coordinates
        if bits == 1:  # single bits stay packed along K, eight to an element
            rows, columns, bits = rows[:, ::8], columns[:, ::8] // 8, 8
        self.threads, values = rows.shape
        self.shape, self.bits = (int(rows.max()) + 1, int(columns.max()) + 1), bits
        self.register_type = "b64" if self.bits == 64 else "b32"
        self.registers = values * self.bits // max(self.bits, 32)
        self._places = (rows * self.shape[1] + columns).ravel()
        self._owners = _inverse(self._places)
        self._dtype = np.dtype(f"u{max(self.bits // 8, 1)}")

    def matrices(self, registers: Array) -> Array:
        """(threads, registers) as (instructions, rows, columns) of raw elements."""
        values = registers.view(self._dtype)
        if self.bits == 4:
            values = np.stack([values & 15, values >> 4], axis=-1)
        return self._arrange(values)

    def by_thread(self, values: Array) -> Array:
        """One value a thread, at each of its elements of the matrices."""
        holders = self._owners // (len(self._owners) // self.threads)
        return values.reshape(-1, self.threads).take(holders, axis=1).reshape(-1, *self.shape)

    def undefined_elements(self, undefined: Array) -> Array:
        """The undefined bits of (threads, bytes) as one for each element of the matrices."""
        return self._arrange(of_each(undefined, self.bits // 8))

    def values(self, matrices: Array) -> Array:
        """(instructions, rows, columns) as (threads, values)."""
        return matrices.reshape(len(matrices), -1).take(self._places, axis=1).reshape(len(matrices) * self.threads, -1)

    def fragments(self, matrices: Array) -> Array:
        return self.values(matrices).view(f"u{max(self.bits, 32) // 8}")

    def read(self, m: Machine, g: Group, registers: Sequence[Reader]) -> Array:
        """As `matrices`, for 16 bits or more. It copies whole runs of a register, which is quicker for many."""
        runs = np.empty((g.size // self.threads, len(registers), self.threads), np.uint32)
        for i, register in enumerate(registers):
            runs[:, i] = g.spread(register(m, g)).reshape(-1, self.threads)
        return runs.view(self._dtype).reshape(len(runs), -1).take(self._by_register[1], axis=1).reshape(-1, *self.shape)

    def write(self, m: Machine, g: Group, registers: Sequence[Writer], matrices: Array) -> None:
        runs = matrices.reshape(len(matrices), -1).take(self._by_register[0], axis=1).view(np.uint32)
        for register, values in zip(registers, runs.reshape(len(runs), -1, self.threads).swapaxes(0, 1), strict=True):
            register(m, g, values.ravel())

    @cached_property
    def _by_register(self) -> tuple[Array, Array]:
        """`_places` and `_owners`, for values in the order (register, thread, part of the register)."""
        places = self._places.reshape(self.threads, self.registers, -1).swapaxes(0, 1).ravel()
        return places, _inverse(places)

    def _arrange(self, values: Array) -> Array:
        return values.reshape(-1, len(self._owners)).take(self._owners, axis=1).reshape(-1, *self.shape)

    def items(self, d: Decoder) -> Sequence[ptx.Operand]:
        return d.items(self.registers)


def _inverse(permutation: Array) -> Array:
    inverse = np.empty(len(permutation), np.intp)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def stored_coordinates(atom: layout.MmaAtom) -> tuple[Array, Array]:
    """A's coordinates among the elements that are stored: all of them, or half if it is sparse."""
    columns, rows = np.divmod(atom.a_stored.offsets(), atom.shape_mnk[0])
    return rows, columns


class Metadata:
    """A sparse instruction's two last operands, which say which elements of B each stored element of A meets."""

    def __init__(self, d: Decoder, atom: layout.MmaAtom, ordered: bool) -> None:
        self._read, self._ordered = d.source("b32"), ordered
        self._threads, self._bits = atom.metadata_bits(d.literal())
        self._size, self._depth = atom.threads, atom.shape_mnk[2]

    def columns(self, m: Machine, g: Group) -> Array:
        """For each stored element of A, its k: (instructions, M, K / 2)."""
        codes = g.spread(self._read(m, g)).reshape(-1, self._size)[:, self._threads] >> self._bits & 15
        low, high = codes & 3, codes >> 2
        span = self._depth // codes.shape[2]
        bad = (codes != 0x4) & (codes != 0xE) if span == 2 else low >= high if self._ordered else low == high
        if m.checked and bad.any():
            which, row, chunk = np.argwhere(bad)[0]
            thread = int(g.ids[which * self._size + self._threads[row, chunk]])
            summary = (
                f"{m.threads.name(thread)} gives row {row}, columns {chunk * span} to {(chunk + 1) * span - 1} "
                f"the sparsity code {codes[which, row, chunk]:#06b}, for which the result is undefined."
            )
            m.report(m.fault("metadata", summary, thread))
        # A code's two indices each pick a quarter of its span. A tf32 element is two quarters, and takes both.
        picks = low[..., None] // 2 if span == 2 else np.stack([low, high], axis=-1)
        if span == 8:
            picks = (2 * picks[..., None] + np.arange(2)).reshape(*codes.shape, 4)
        return (picks + span * np.arange(codes.shape[2])[:, None]).reshape(*codes.shape[:2], -1)


@dataclass(frozen=True)
class Product:
    """The arithmetic of one matrix instruction on one chip."""

    op: layout.Instruction
    capability: int
    saturates: bool = False
    differences: bool = False  # single bits meet by xor, not by and

    def __call__(
        self, a: Array, b: Array, c: Array, columns: Array | None = None, scales: tuple[Array, Array] | None = None
    ) -> Array:
        """a @ b.T + c on raw elements. With `columns`, `a` holds only the stored half of a sparse matrix."""
        op = self.op
        if columns is not None:  # each row of A then has a B of its own
            count, depth, picks = len(a) * a.shape[1], a.shape[2], columns[:, :, None, :]

            def met(right: Array) -> Array:
                return np.take_along_axis(right[:, None], picks, axis=3).reshape(count, -1, depth)

            scales = scales and (scales[0].reshape(count, 1, depth), met(scales[1]))
            return self(a.reshape(count, 1, depth), met(b), c.reshape(count, 1, -1), None, scales).reshape(c.shape)
        if op.a_type == "b1":
            a, b = np.unpackbits(a, axis=2), np.unpackbits(b, axis=2)
        if op.d_type == "s32":
            total = (_integers(a, op.a_type) @ _integers(b, op.b_type).transpose(0, 2, 1)).astype(np.int64)
            if self.differences:
                total = a.sum(axis=2, dtype=np.int64)[:, :, None] + b.sum(axis=2, dtype=np.int64)[:, None] - 2 * total
            total += c.view(np.int32)
            return (np.clip(total, -(1 << 31), (1 << 31) - 1) if self.saturates else total).astype(np.uint32)
        if op.d_type == "f64":
            left, right, total = a.view(np.float64), b.view(np.float64), c.view(np.float64)
            for k in range(a.shape[2]):
                x, y, z = (t.ravel() for t in np.broadcast_arrays(left[:, :, None, k], right[:, None, :, k], total))
                total = fma64(x, y, z, "rn").reshape(c.shape)
            return total.view(np.uint64)

        # In a byte of its own, an e2m1 stands two bits up, and the hardware reads the byte as an e2m3.
        a_type, b_type = ("e2m3" if (t, op.container_bits) == ("e2m1", 8) else t for t in (op.a_type, op.b_type))
        if scales:
            return dot.multiply_scaled(a, b, c, scales, (a_type, b_type, op.scale_type))
        blackwell = self.capability >= 120 or op.family == "tcgen05"
        unit: dot.Unit = "wgmma" if op.family == "wgmma" else "sm120" if blackwell else "mma"
        return dot.multiply(a, b, c, (a_type, b_type, op.d_type), unit)


def _integers(raw: Array, kind: str) -> Array:
    """As float64, in which the sums are exact and the product is quick."""
    spare = 8 - TYPE_BITS[kind]
    return ((raw << spare).view(np.int8) >> spare if kind[0] == "s" else raw).astype(np.float64)


def decode_product(d: Decoder, op: layout.Instruction) -> Product:
    differences = op.a_type == "b1" and bool(d.require("popc")) and d.require("and", "xor") == "xor"
    return Product(op, d.program.capability, d.flag("satfinite"), differences)


def decode_atom(d: Decoder) -> tuple[layout.MmaAtom, Product, bool]:
    """Take a matrix instruction's qualifiers: its atom, its arithmetic, and whether its metadata is ordered."""
    atom = layout.atom(d.instruction.opcode)
    if not isinstance(atom, layout.MmaAtom):
        raise Unsupported("it has no arithmetic for these types")
    op = atom.instruction
    product, ordered = decode_product(d, op), d.flag("sp::ordered_metadata")
    for _ in range(5):
        d.option(op.d_type, op.a_type, op.b_type, op.scale_type)
    shape = "m{}n{}k{}".format(*atom.shape_mnk)
    for qualifier in ("sp", "sync", "aligned", "row", "col", "rn", shape):
        d.flag(qualifier)
    for qualifier in (f"kind::{op.kind}", "block_scale", f"scale_vec::{op.scales}X") if op.kind else ():
        d.flag(qualifier)
    return atom, product, ordered
