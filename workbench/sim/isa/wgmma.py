"""wgmma: a warpgroup's asynchronous matrix product, with operands that descriptors name in shared memory.

The product is computed when it is issued. Its accumulators and its tiles then count as in use until its wait.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim import access, ptx
from workbench.sim.checks.history import IN_FLIGHT, Access
from workbench.sim.checks.undefined import as_holes
from workbench.sim.decode import Decoder, Reader, instruction
from workbench.sim.isa.convergence import together
from workbench.sim.isa.fragments import Fragment, Metadata, decode_atom, stored_coordinates
from workbench.sim.isa.payload import Loaded, Stored
from workbench.sim.program import Step
from workbench.sim.threads import WARP, WARPGROUP, Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

_WARPS = WARPGROUP // WARP


@lru_cache(maxsize=1024)
def _footprint(descriptor: int, rows: int, bits: int, major: str, depth: int) -> tuple[Array, Array, Array]:
    """The address of each element, the 16-byte chunks that they lie in, and the first row in each chunk."""
    elements = layout.Descriptor.decode(descriptor).addresses(rows, bits, major, depth).astype(np.int32)
    chunks, first = np.unique(elements & ~15, return_index=True)
    return elements, chunks, first // depth


@dataclass
class SharedOperand:
    """A or B as wgmma reads it from shared memory."""

    name: str
    descriptor: Reader
    rows: int
    depth: int
    bits: int
    major: str = "K"

    def read(self, m: Machine, g: Group, reads: list[Access]) -> tuple[Array, Array | None]:
        """The (warpgroups, rows, depth) elements. Also, if any is undefined, a hole for each row."""
        descriptors, leaders = g.spread(self.descriptor(m, g)).reshape(-1, WARPGROUP), g.ids[::WARPGROUP]
        if (differs := descriptors != descriptors[:, :1]).any():
            thread = int(g.ids[np.argmax(differs)])
            summary = f"{m.threads.name(thread)} and the rest of its warpgroup disagree on {self.name}'s descriptor."
            raise m.fault(
                "divergence", summary, thread, cure="Compute a descriptor from the warpgroup's index, not the thread's."
            )
        prints = [self._locate(m, *pair) for pair in zip(leaders.tolist(), descriptors[:, 0].tolist(), strict=True)]
        bases = m.threads.block[leaders] * m.shared.stride
        addresses = np.stack([elements for elements, _, _ in prints])
        size = self.bits // 8
        offsets = (addresses + bases[:, None, None]) // size
        wavefronts = addresses.size * size // 128
        m.profile.add(m, shared_wavefronts=wavefronts, ideal_wavefronts=wavefronts)

        holes = None
        if m.checks:
            chunks = np.concatenate([base + chunk for base, (_, chunk, _) in zip(bases, prints, strict=True)])
            threads = leaders.repeat([len(chunk) for _, chunk, _ in prints])
            span = int(addresses.min()) & ~15, (int(addresses.max()) | 15) + 1
            # Each warp reads its own 16 rows of A, and all of B.
            if self.name == "A":
                threads, others = threads + WARP * (np.concatenate([row for _, _, row in prints]) // 16), None
            else:
                alike = m.checks.clocks.alike(g, WARPGROUP) and not m.checks.races.any_ordinary
                others = None if alike else threads + WARP * np.arange(1, _WARPS)[:, None]
            reads.append(Access(m.step, chunks, 16, threads, span, IN_FLIGHT))
            m.checks.races.read(reads[-1], by_async_proxy=True, observers=others)
            if m.checks.undefined.holes(m.shared, chunks, 16, threads) is not None:
                found = m.checks.undefined.holes(
                    m.shared, offsets.ravel() * size, size, leaders.repeat(offsets[0].size)
                )
                holes = None if found is None else found.reshape(len(leaders), self.rows, -1).max(axis=2)
        return m.shared.data.view(f"u{size}").take(offsets), holes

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
    op, (rows, columns, depth) = atom.instruction, atom.shape_mnk
    bits = TYPE_BITS[op.a_type]
    c, a = Fragment(atom.coords("C"), TYPE_BITS[op.d_type]), Fragment(stored_coordinates(atom), bits)
    accumulators = c.items(d)
    addend, result = Stored(d, "b32", accumulators), Loaded(d, "b32", accumulators)
    a_registers = Stored(d, "b32", a.items(d)) if d.operands and isinstance(d.operands[0], ptx.Vector) else None
    a_shared = None if a_registers else SharedOperand("A", d.source("b64"), *a.shape, bits)
    b_shared = SharedOperand("B", d.source("b64"), columns, depth, bits)
    metadata = Metadata(d, atom, ordered=False) if op.sparse else None
    accumulates = d.source("pred")
    signs = [0 if op.d_type == "s32" else (d.literal(1, -1) < 0) << bits - 1 for _ in "ab"]
    for operand in (a_shared, b_shared) if bits == 16 else ():
        if operand and d.literal(0, 1):
            operand.major = "MN"

    def run(m: Machine, g: Group) -> None:
        reads: list[Access] = []
        if m.checks:
            m.checks.clocks.join_warps(g, m.now)
        right, b_holes = b_shared.read(m, g, reads)
        if a_registers:
            values, holes = a_registers.get(m, g)
            left, a_holes = a.matrices(values), None if holes is None else a.holes(holes).max(axis=2)
        elif a_shared:
            left, a_holes = a_shared.read(m, g, reads)
        values, c_holes = addend.get(m, g)
        keeps = g.spread(accumulates(m, g))[:, None]
        picks = metadata.columns(m, g) if metadata else None
        product = multiply(left ^ signs[0], right ^ signs[1], c.matrices(values * keeps), picks)
        result.set(m, g, c.fragments(product))

        def complete(finished: Array) -> None:
            for read in reads:
                read.land(finished, m.now)

        m.wgmmas.add(m.step, g.ids, complete)
        m.profile.add(m, wgmma=len(product), flops=len(product) * 2 * rows * columns * depth)
        if m.trace:
            for i, thread in enumerate(g.ids[::WARPGROUP].tolist()):
                starts = {
                    x.name.lower(): (int(g.spread(x.descriptor(m, g))[i * WARPGROUP]) & 0x3FFF) << 4
                    for x in (a_shared, b_shared)
                    if x
                }
                m.trace.add(m, "wgmma", "issue", thread, **starts)
        if m.checks:
            m.checks.accumulators.issue(addend.registers, g)
            if not (a_holes is None and b_holes is None and c_holes is None):
                # An undefined element spoils its whole row or column of the result.
                spoilt = np.zeros(product.shape, np.int64) if c_holes is None else c.holes(c_holes * keeps)
                spoilt = spoilt if a_holes is None else np.maximum(spoilt, a_holes[:, :, None])
                spoilt = spoilt if b_holes is None else np.maximum(spoilt, b_holes[:, None, :])
                for register in addend.registers:
                    m.checks.undefined.set(register, g, None)
                result.set(m, g, c.fragments(product), as_holes(c.values(spoilt)).repeat(c.bits // 8, axis=1))

    payload = addend.registers + (a_registers.registers if a_registers else ())
    return d.step(run, payload=payload, **together(WARPGROUP, complete=True))


@instruction("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def fence_commit_wait(d: Decoder) -> Step:
    """After a wait, any one thread of the warpgroup may release the tiles that it has read."""
    d.require("sync")
    d.require("aligned")
    if d.name == "wgmma.fence":
        return d.step(
            lambda m, g: m.checks.accumulators.fence(g) if m.checks else None, **together(WARP, complete=True)
        )
    if d.name == "wgmma.commit_group":
        return d.step(lambda m, g: m.wgmmas.commit(g), **together(WARP, complete=True))
    allowed = d.literal()

    def run(m: Machine, g: Group) -> None:
        m.wgmmas.wait(g, allowed)
        if m.checks:
            m.checks.clocks.warpgroup_reads.meet(g, m.now)
            m.checks.accumulators.retire()
        if m.trace:
            for thread in g.ids[::WARPGROUP].tolist():
                m.trace.add(m, "wgmma", "wait", thread, pending=allowed)

    return d.step(run, **together(WARPGROUP, complete=False))
