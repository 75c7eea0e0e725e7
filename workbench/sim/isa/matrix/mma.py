"""mma.sync: a warp's matrix product, from registers to registers."""

from __future__ import annotations

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.matrix.fragments import Fragment, Metadata, decode_atom, stored_coordinates
from workbench.sim.machine.events import MatrixProduct, WarpSync
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group

_PADDING = {"e3m2": 0xC0, "e2m3": 0xC0, "e2m1": 0xC3}  # of an element's byte


class Scales:
    """A block-scaled operand's register of scales, and the two selectors that pick a byte and a lane of each quad."""

    def __init__(self, d: Decoder, atom: layout.MmaAtom, name: str) -> None:
        self._name, self._count = name, atom.instruction.scales
        self._read, self._selectors = d.source("b32", d.items(1)[0]), d.sources("u16", 2)
        rows = range(atom.tile(name)[0])
        self._lanes = np.array([sorted({lane for lane, _ in atom.owners(name, row, 0)}) for row in rows]).T

    def for_each_element(self, m: Machine, g: Group, depth: int) -> Array:
        """(warps, rows, depth) scales."""
        selectors = self._selectors(m, g)
        byte, lane = selectors[::WARP].T.astype(np.intp)
        bad = (selectors != selectors[::WARP].repeat(WARP, axis=0)).any(axis=1)
        bad |= ((byte > 3) | (byte % self._count != 0) | (lane >= len(self._lanes))).repeat(WARP)
        if bad.any():
            thread, (given_byte, given_lane) = int(g.ids[np.argmax(bad)]), selectors[np.argmax(bad)]
            summary = f"{m.threads.name(thread)} selects byte {given_byte} and lane {given_lane} for {self._name}."
            cure = (
                f"Give the whole warp one byte from {list(range(0, 4, self._count))} "
                f"and one lane from 0 to {len(self._lanes) - 1}."
            )
            raise m.fault("metadata", summary, thread, cure=cure)
        words = np.take_along_axis(g.by_warp(self._read(m, g)), self._lanes[lane], axis=1)
        runs = byte[:, None, None] + np.arange(depth) // (depth // self._count)
        return (words[:, :, None] >> 8 * runs).astype(np.uint8)


def _check_padding(m: Machine, name: str, elements: Array, kind: str) -> None:
    if m.checked and not m.undefined.masks and (elements & _PADDING[kind]).any():
        where = "bits 5 to 2: shift it left by 2" if kind == "e2m1" else "the low 6 bits"
        m.warn(f"a byte of {name} has bits set in its padding. An {kind} belongs in {where}.")


@instruction("mma")
def matrix_multiply(d: Decoder) -> Step:
    """f16, bf16, tf32, f64, FP8, int8, int4, b1, and SM120's narrow and block-scaled kinds; dense and sparse."""
    atom, multiply, ordered = decode_atom(d)
    op, depth = atom.instruction, atom.shape_mnk[2]
    a, b = (Fragment(where, op.container_bits) for where in (stored_coordinates(atom), atom.coords("B")))
    c = Fragment(atom.coords("C"), TYPE_BITS[op.d_type])
    write = d.destinations(c.register_type, items=c.items(d))
    readers = [(fragment, d.sources(fragment.register_type, items=fragment.items(d))) for fragment in (a, b, c)]
    metadata = Metadata(d, atom, ordered) if op.sparse else None
    scales = (Scales(d, atom, "SFA"), Scales(d, atom, "SFB")) if op.scales else None

    def run(m: Machine, g: Group) -> None:
        left, right, addend = (fragment.matrices(read(m, g)) for fragment, read in readers)
        for name, elements, kind in (("A", left, op.a_type), ("B", right, op.b_type)):
            if kind in _PADDING and op.container_bits == 8:
                _check_padding(m, name, elements, kind)
        factors = scales and (scales[0].for_each_element(m, g, a.shape[1]), scales[1].for_each_element(m, g, depth))
        write(m, g, c.fragments(multiply(left, right, addend, metadata.columns(m, g) if metadata else None, factors)))
        m.emit(WarpSync(g, orders_writes=False))
        m.emit(MatrixProduct(g, op, atom.shape_mnk, g.warp_count))

    return d.step(run, pure=True, **together(WARP, complete=True))
