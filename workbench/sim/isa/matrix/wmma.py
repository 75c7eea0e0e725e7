"""wmma: the older warp-level interface of <mma.h>, whose fragments are opaque.

On an H100 a fragment is that of `mma.sync`, repeated down or across the larger tile.
"""

from __future__ import annotations

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.matrix.fragments import Fragment, decode_product
from workbench.sim.isa.payload import Loaded, Stored
from workbench.sim.machine.events import MatrixProduct, WarpWide
from workbench.sim.machine.memory import access
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.ptx.types import Unsupported

_SHAPES = {
    "m{}n{}k{}".format(*s): s
    for s in ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4), (8, 8, 32), (8, 8, 128))
}
_TYPES = ("f16", "bf16", "tf32", "f32", "f64", "s8", "u8", "s4", "u4", "b1", "s32")


def _atom(shape: tuple[int, int, int], a: str, b: str, d: str) -> layout.MmaAtom:
    rows = 8 if shape[:2] == (8, 8) else 16
    atom = layout.atom(f"mma.sync.aligned.m{rows}n8k{shape[2]}.row.col.{d}.{a}.{b}.{d}")
    assert isinstance(atom, layout.MmaAtom)
    return atom


def _coordinates(shape: tuple[int, int, int], operand: str, kind: str) -> tuple[Array, Array]:
    """The row and column of each (lane, value). B's row is its n."""
    m, n, k = shape
    if m < n:  # the hardware computes the transposed product
        rows, columns = _coordinates((n, m, k), {"A": "B", "B": "A", "C": "C"}[operand], kind)
        return (columns, rows) if operand == "C" else (rows, columns)
    element = kind if operand != "C" else {4: "f64", 8: "tf32", 16: "f16", 32: "s4", 128: "b1"}[k]
    atom = _atom(shape, element, element, "f64" if element == "f64" else "f32" if "f" in element else "s32")
    (rows, columns), (height, width) = atom.coords(operand), atom.tile(operand)
    extent = {"A": (m, k), "B": (n, k), "C": (m, n)}[operand]
    corners = [(r, c) for r in range(0, extent[0], height) for c in range(0, extent[1], width)]
    return np.hstack([rows + r for r, _ in corners]), np.hstack([columns + c for _, c in corners])


def _fragment(shape: tuple[int, int, int], operand: str, kind: str) -> tuple[Fragment, int]:
    """The fragment, and how many registers PTX lists for it: an f16 A or B is repeated to fill eight."""
    fragment = Fragment(_coordinates(shape, operand, kind), TYPE_BITS[kind])
    return fragment, 8 if kind == "f16" and operand != "C" else fragment.registers


def _shape(d: Decoder) -> tuple[int, int, int]:
    d.require("sync")
    d.flag("aligned")
    return _SHAPES[d.require(*_SHAPES)]


@instruction("wmma.load", "wmma.store")
def load_or_store(d: Decoder) -> Step:
    """A tile in either order, in global or shared memory. The profile counts it element by element."""
    shape, operand, kind = _shape(d), d.require("a", "b", "c", "d").upper().replace("D", "C"), d.require(*_TYPES)
    fragment, count = _fragment(shape, operand, kind)
    space, size, loads = d.space("global", "shared"), TYPE_BITS[kind] // 8 or 4, d.name == "wmma.load"
    slow, fast = _coordinates(shape, operand, kind)[
        :: 1 if (d.require("row", "col") == "row") != (operand == "B") else -1
    ]
    packed = 8 * size // TYPE_BITS[kind]  # elements below a byte move a register at a time
    width, slow, fast = fast.max(keepdims=True)[0] + 1, slow[:, ::packed], fast[:, ::packed] // packed
    first, second = d.next(), d.next()
    registers, address = (first, d.address(space, second)) if loads else (second, d.address(space, first))
    stride = d.source("s32") if d.operands else None
    d.operands.insert(0, registers)
    items = d.items(count)
    loaded = Loaded(d, fragment.register_type, items) if loads else None
    stored = None if loads else Stored(d, fragment.register_type, items)

    def elements(m: Machine, g: Group) -> list[access.Request]:
        pitch = g.spread(stride(m, g) if stride else width).astype(np.int64) * TYPE_BITS[kind] // 8
        base, verb = address(m, g), "reads" if loads else "writes"
        if (bad := (base % 16 != 0) | (pitch % 16 != 0)).any():
            i = int(np.argmax(bad))
            summary = (
                f"{m.threads.name(int(g.ids[i]))} gives {d.name} a tile that starts {base[i] % 32} bytes past a "
                f"multiple of 32, with a pitch of {pitch[i]} bytes."
            )
            cure = "Start each tile on a multiple of 32 bytes, and keep the pitch a multiple of 16."
            raise m.fault("misaligned", summary, int(g.ids[i]), cure=cure)
        m.emit(WarpWide(g))
        columns = (base[:, None] + slow[g.lanes] * pitch[:, None] + fast[g.lanes] * size).T
        requests = [request for column in columns for request in access.resolve(m, g, space, column, size, verb)]
        if len(requests) != len(columns):
            raise m.fault("unsupported", f"The warps of one {d.name} use different arrays.", int(g.ids[0]))
        return requests

    def run(m: Machine, g: Group) -> None:
        requests = elements(m, g)
        if loaded:
            parts = [access.read(m, request) for request in requests] * (count // fragment.registers)
            undefined = None
            if any(part is not None for _, part in parts):
                undefined = np.hstack(
                    [np.zeros((g.size, size), np.int64) if part is None else part for _, part in parts]
                )
            loaded.set(m, g, np.hstack([data for data, _ in parts]), undefined)
        elif stored:
            values, undefined = stored.get(m, g)
            for i, request in enumerate(requests):
                part = np.s_[:, i * size : (i + 1) * size]
                access.write(m, request, values[part].copy(), None if undefined is None else undefined[part])

    return d.step(run, payload=stored.registers if stored else (), **together(WARP, complete=True))


@instruction("wmma.mma")
def matrix_multiply(d: Decoder) -> Step:
    """f16, bf16, tf32, f64, int8, int4 and single bits."""
    shape = _shape(d)
    d.require("row", "col"), d.require("row", "col"), d.flag("rn")
    kinds = [kind for _ in range(4) if (kind := d.option(*_TYPES))]
    if len(kinds) not in (2, 4) or kinds[0] != kinds[-1]:
        raise Unsupported("its C and D must have one type")
    result, a, b = kinds[:3] if len(kinds) == 4 else (kinds[0], "f16", "f16")
    multiply = decode_product(d, _atom(shape, a, b, result).instruction)
    fragments = [_fragment(shape, operand, kind) for operand, kind in zip("ABC", (a, b, result), strict=True)]
    c = fragments[2][0]
    write = d.destinations(c.register_type, c.registers)
    readers = [(f, d.sources(f.register_type, items=d.items(count)[: f.registers])) for f, count in fragments]

    def run(m: Machine, g: Group) -> None:
        left, right, addend = (fragment.matrices(read(m, g)) for fragment, read in readers)
        for part in np.split(
            np.arange(left.shape[2]), 2 if a == "tf32" else 1
        ):  # tf32 takes two instructions, of K = 4
            addend = multiply(left[:, :, part], right[:, :, part], addend)
        write(m, g, c.fragments(addend))
        m.emit(MatrixProduct(g, multiply.op, shape, g.warp_count))

    return d.step(run, pure=True, **together(WARP, complete=True))
