"""ldmatrix, stmatrix and movmatrix. Which lane gets what is read from the atom table."""

from __future__ import annotations

import numpy as np

from workbench import layout
from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, shared_operand
from workbench.sim.machine.events import WarpWide
from workbench.sim.machine.memory import access
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.machine.undefined import with_origins
from workbench.sim.ptx.types import Unsupported

ROW = 16  # bytes


def _shape(d: Decoder) -> tuple[str, int, Array]:
    """The request's name, its number of matrices, and for each (lane, half) its place among a warp's rows."""
    for qualifier in ("sync", "aligned", "m8n8", "b16"):
        d.require(qualifier)
    count = int(d.require("x1", "x2", "x4")[1])
    op = f"{d.name}.x{count}" + ".trans" * d.flag("trans")
    rows, columns = layout.atom(op).coords("DST" if d.name == "ldmatrix" else "SRC")
    return op, count, (rows * 8 + columns).ravel()


def _byte_shape(d: Decoder) -> tuple[str, int, Array]:
    """As `_shape`, for each (lane, byte). A register is laid out as an mma's accumulators, and a row is a column."""
    for qualifier in ("sync", "aligned", "trans", "b8"):
        d.require(qualifier)
    count = int(d.require("x1", "x2", "x4")[1])
    quad, lane, matrix, half, byte = np.indices((8, 4, count, 2, 2)).reshape(5, -1)
    return f"stmatrix.x{count}", count, (8 * matrix + 2 * lane + byte) * ROW + 8 * half + quad


def _rearrange(data: Array, order: Array, rows: int, size: int = 2) -> Array:
    """Permute each warp's elements of `size` bytes."""
    return data.reshape(-1, len(order), size).take(order, axis=1).reshape(rows, -1)


def _row_lanes(m: Machine, g: Group, count: int) -> Group:
    """The lanes that give an address."""
    m.emit(WarpWide(g))
    return g if count == 4 else Group(g.ids[g.lanes < 8 * count])


@instruction("ldmatrix")
def load_matrices(d: Decoder) -> Step:
    """One, two or four 8x8 matrices of 16-bit elements, with `.trans`; and the forms that give a byte an element."""
    if "m8n8" not in d.qualifiers:
        return _load_bytes(d)
    op, count, order = _shape(d)
    loaded = Loaded(d, "b32", d.items(count))
    locate = shared_operand(d, d.space("shared"), ROW, "reads")

    def run(m: Machine, g: Group) -> None:
        rows, undefined = access.read(m, locate(m, _row_lanes(m, g, count)), op=op)
        loaded.set(
            m, g, _rearrange(rows, order, g.size), None if undefined is None else _rearrange(undefined, order, g.size)
        )

    return d.step(run, **together(WARP, complete=True))


def _load_bytes(d: Decoder) -> Step:
    """Rows of 16 elements of 8, 6 or 4 bits, packed from the row's low end. Each lands in the low bits of a byte."""
    d.require("sync"), d.require("aligned")
    count, tall = int(d.require("x1", "x2", "x4")[1]), d.require("m8n16", "m16n16") == "m16n16"
    if d.flag("trans") != tall or count << tall > 4:
        raise Unsupported("m16n16 takes .trans with .x1 or .x2, and m8n16 takes no .trans")
    bits = 8 if d.require("b8", "b8x16") == "b8" else int(d.require("b6x16_p32", "b4x16_p64")[1])
    registers, op = count << tall, f"ldmatrix.x{count << tall}"
    loaded = Loaded(d, "b32", d.items(registers))
    locate = shared_operand(d, d.space("shared"), ROW, "reads")
    quad, lane, register, byte = np.indices((8, 4, registers, 4)).reshape(4, -1)
    if tall:
        row, element = register // 2 * 16 + 4 * lane + byte, quad + register % 2 * 8
    else:
        row, element = 8 * register + quad, 4 * lane + byte
    first_bit = 8 * ROW * row + bits * element
    low, high = first_bit // 8, (first_bit + bits - 1) // 8

    def run(m: Machine, g: Group) -> None:
        rows, undefined = access.read(m, locate(m, _row_lanes(m, g, registers)), op=op)
        rows = rows.reshape(g.warp_count, -1).astype(np.uint16)
        values = (rows[:, high] << 8 | rows[:, low]) >> first_bit % 8 & (1 << bits) - 1
        if undefined is not None:
            undefined = undefined.reshape(g.warp_count, -1)
            undefined = with_origins(np.maximum(undefined[:, low], undefined[:, high])).reshape(g.size, -1)
        loaded.set(m, g, np.ascontiguousarray(values, np.uint8).reshape(g.size, -1), undefined)

    return d.step(run, **together(WARP, complete=True))


@instruction("stmatrix")
def store_matrices(d: Decoder) -> Step:
    """The reverse of `ldmatrix`; and 16x8 matrices of bytes, transposed."""
    op, count, order = _byte_shape(d) if d.flag("m16n8") else _shape(d)
    locate = shared_operand(d, d.space("shared"), ROW, "writes")
    stored, inverse = Stored(d, "b32", d.items(count)), np.argsort(order)
    size = 4 * WARP * count // len(order)

    def run(m: Machine, g: Group) -> None:
        values, undefined = stored.get(m, g)
        lanes = _row_lanes(m, g, count)
        undefined = None if undefined is None else _rearrange(undefined, inverse, lanes.size, size)
        access.write(m, locate(m, lanes), _rearrange(values, inverse, lanes.size, size), undefined, op=op)

    return d.step(run, payload=stored.registers, **together(WARP, complete=True))


@instruction("movmatrix")
def transpose_matrix(d: Decoder) -> Step:
    """Transposes an 8x8 matrix across a warp."""
    for qualifier in ("sync", "aligned", "m8n8", "trans", "b16"):
        d.require(qualifier)
    write, read = d.destination("b32"), d.source("b32")

    def run(m: Machine, g: Group) -> None:
        matrices = g.spread(read(m, g)).view(np.uint16).reshape(-1, 8, 8)
        write(m, g, matrices.transpose(0, 2, 1).ravel().view(np.uint32))

    return d.step(run, pure=True, **together(WARP, complete=True))
