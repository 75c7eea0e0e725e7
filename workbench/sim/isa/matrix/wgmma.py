"""wgmma: a warpgroup's asynchronous matrix product, with operands that descriptors name in shared memory.

The product is computed when it is issued. Its accumulators and its tiles then count as in use until its wait.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim import ptx
from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, Reader, instruction
from workbench.sim.isa.matrix.fragments import Fragment, Metadata, decode_atom, stored_coordinates
from workbench.sim.isa.payload import Loaded, Stored
from workbench.sim.machine.events import (
    ASYNC_PROXY,
    Access,
    AsyncStart,
    MatrixProduct,
    RegisterFence,
    WarpWide,
)
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, WARPGROUP, Array, Group
from workbench.sim.machine.undefined import computed, with_origins


@lru_cache(maxsize=512)
def _footprint(descriptor: int, rows: int, bits: int, major: str, depth: int) -> tuple[Array, Array, Array]:
    """A tile's 16-byte chunks, in the order of its elements along `major`. Also sorted, with the first row in each."""
    elements = layout.Descriptor.decode(descriptor).addresses(rows, bits, major, depth).astype(np.int64)
    chunks, first = np.unique(elements & ~15, return_index=True)
    return (elements if major == "K" else elements.T).ravel()[:: 128 // bits].copy(), chunks, first // depth


@dataclass
class SharedOperand:
    """A or B as wgmma reads it from shared memory."""

    name: str
    descriptor: Reader
    rows: int
    depth: int
    bits: int
    major: str = "K"

    def read(self, m: Machine, start: AsyncStart) -> tuple[Array, Array | None]:
        """The (warpgroups, rows, depth) elements. Also, if any is undefined, the undefined bits of each row."""
        g = start.group
        descriptors, leaders = g.spread(self.descriptor(m, g)).reshape(-1, WARPGROUP), g.ids[::WARPGROUP]
        if (differs := descriptors != descriptors[:, :1]).any():
            thread = int(g.ids[np.argmax(differs)])
            summary = f"{m.threads.name(thread)} and the rest of its warpgroup disagree on {self.name}'s descriptor."
            raise m.fault(
                "divergence", summary, thread, cure="Compute a descriptor from the warpgroup's index, not the thread's."
            )
        # Warpgroups mostly name the same few places, each in its own block.
        located: dict[int, tuple[Array, Array, Array]] = {}
        for leader, descriptor in zip(leaders.tolist(), named := descriptors[:, 0].tolist(), strict=True):
            if descriptor not in located:
                located[descriptor] = self._locate(m, leader, descriptor)
        prints, size = [located[descriptor] for descriptor in named], self.bits // 8
        bases = m.threads.block[leaders] * m.shared.stride
        offsets = np.array([places for places, _, _ in prints]) + bases[:, None]

        counts, chunks = [len(chunk) for _, chunk, _ in prints], np.concatenate([chunk for _, chunk, _ in prints])
        threads, span = leaders.repeat(counts), (int(chunks.min()), int(chunks.max()) + 16)
        if self.name == "A":  # each warp reads its own 16 rows of A, and all of B
            threads += WARP * (np.concatenate([row for _, _, row in prints]) >> 4)
        request = access.Request("shared", g, threads, chunks, 16, m.shared, chunks + bases.repeat(counts), span)
        m.emit(Access("read", request, ASYNC_PROXY, operation=start, by_warpgroup=self.name == "B"))
        undefined = None
        if access.undefined_bits(m, request) is not None:
            places = self._as_matrices(offsets[:, :, None] + np.arange(0, 16, size)).ravel()
            found = m.undefined.load(m.shared, places, size, leaders.repeat(self.rows * self.depth))
            undefined = None if found is None else found.reshape(len(leaders), self.rows, -1).max(axis=2)
        return self._as_matrices(gather(m.shared.data, offsets.ravel(), 16).view(f"u{size}")), undefined

    def _as_matrices(self, chunks: Array) -> Array:
        if self.major == "K":
            return chunks.reshape(-1, self.rows, self.depth)
        return np.ascontiguousarray(chunks.reshape(-1, self.depth, self.rows).swapaxes(1, 2))

    def _locate(self, m: Machine, thread: int, descriptor: int) -> tuple[Array, Array, Array]:
        try:
            footprint = _footprint(descriptor, self.rows, self.bits, self.major, self.depth)
        except layout.LayoutError as error:
            summary = f"The simulator cannot read {self.name} through descriptor {descriptor:#x}: {error}."
            raise m.fault("unsupported", summary, thread) from None
        low, high = int(footprint[1][0]), int(footprint[1][-1])
        if (i := access.outside_shared(m, footprint[1], 16, (low, high + 16))) is not None:
            verb = f"gives wgmma a descriptor of {self.name}, {descriptor:#x}, that reads"
            access.refuse_shared(m, thread, int(footprint[1][i]), 16, verb)
        return footprint


@instruction("wgmma.mma_async")
def matrix_multiply(d: Decoder) -> Step:
    """Every type, N, swizzle and major order; A from registers; negation; scale-d; dense and 2:4 sparse."""
    atom, multiply, _ = decode_atom(d)
    op, (_, columns, depth) = atom.instruction, atom.shape_mnk
    c, a = Fragment(atom.coords("C"), TYPE_BITS[op.d_type]), Fragment(stored_coordinates(atom), TYPE_BITS[op.a_type])
    bits, depth = a.bits, depth * TYPE_BITS[op.a_type] // a.bits
    accumulators = c.items(d)
    addend, result = Stored(d, "b32", accumulators), Loaded(d, "b32", accumulators)
    form = addend.registers, c.bits
    a_registers = Stored(d, "b32", a.items(d)) if d.operands and isinstance(d.operands[0], ptx.Vector) else None
    a_shared = None if a_registers else SharedOperand("A", d.source("b64"), *a.shape, bits)
    b_shared = SharedOperand("B", d.source("b64"), columns, depth, bits)
    metadata = Metadata(d, atom, ordered=False) if op.sparse else None
    accumulates = d.source("pred")
    signs = [0 if op.d_type == "s32" else (d.literal(1, -1) < 0) << bits - 1 for _ in "ab"]
    for operand in (a_shared, b_shared) if bits == 16 else ():
        if operand and d.literal(0, 1):
            operand.major = "MN"

    in_shared = [operand for operand in (a_shared, b_shared) if operand]
    shared_bytes = sum(operand.rows * operand.depth for operand in in_shared) * bits // 8
    in_use = addend.registers, a_registers.registers if a_registers else ()

    def run(m: Machine, g: Group) -> None:
        m.emit(WarpWide(g))
        start = m.wgmmas.start(g)
        right, b_undefined = b_shared.read(m, start)
        if a_registers:
            values, undefined = a_registers.get(m, g)
            left, a_undefined = (
                a.matrices(values),
                None if undefined is None else a.undefined_elements(undefined).max(axis=2),
            )
        elif a_shared:
            left, a_undefined = a_shared.read(m, start)
        keeps, suspect = g.spread(accumulates(m, g))[:, None], m.undefined.masks.keys() & addend.registers
        c_undefined = addend.get(m, g)[1] if suspect and keeps.any() else None
        for register in suspect:
            m.undefined.set(register, g, None)
        picks = metadata.columns(m, g) if metadata else None
        if (sums := m.registers.deferred(addend.registers, form, g)) is None:
            sums = c.read(m, g, addend.read.elements)
        if not keeps.all():
            sums = sums * c.by_thread(keeps)
        product = multiply(left ^ signs[0], right ^ signs[1], sums, picks)
        # The next to use the accumulators is mostly another wgmma, which takes them as the matrices that they are.
        m.registers.defer(addend.registers, form, g, product, partial(c.write, m, g, result.write.elements))
        descriptors, count = {x.name: g.spread(x.descriptor(m, g))[::WARPGROUP].copy() for x in in_shared}, len(product)
        m.emit(MatrixProduct(g, op, atom.shape_mnk, count, start, *in_use, descriptors, count * shared_bytes))
        if not (a_undefined is None and b_undefined is None and c_undefined is None):
            # An undefined element spoils its whole row or column of the result.
            spoilt = (
                np.zeros(product.shape, np.int64) if c_undefined is None else c.undefined_elements(c_undefined * keeps)
            )
            spoilt = spoilt if a_undefined is None else np.maximum(spoilt, a_undefined[:, :, None])
            spoilt = spoilt if b_undefined is None else np.maximum(spoilt, b_undefined[:, None, :])
            result.set(m, g, c.fragments(product), with_origins(computed(c.values(spoilt))).repeat(c.bits // 8, axis=1))

    return d.step(run, payload=in_use[0] + in_use[1], **together(WARPGROUP, complete=True))


@instruction("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def fence_commit_wait(d: Decoder) -> Step:
    """After a wait, any one thread of the warpgroup may release the tiles that its wgmmas have read."""
    d.require("sync")
    d.require("aligned")
    if d.name == "wgmma.fence":
        return d.step(lambda m, g: m.emit(RegisterFence(g)), **together(WARP, complete=True))
    if d.name == "wgmma.commit_group":
        return d.step(lambda m, g: m.wgmmas.commit(g), **together(WARP, complete=True))
    allowed = d.literal()
    return d.step(lambda m, g: m.wgmmas.wait(g, allowed), **together(WARPGROUP, complete=False))
