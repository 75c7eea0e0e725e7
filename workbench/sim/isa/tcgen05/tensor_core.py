"""tcgen05.mma: one thread starts a product into tensor memory, for its block or for a pair.

The product is computed when it is issued. Whoever has not waited for a later tcgen05.commit races with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from workbench import layout
from workbench.layout import TYPE_BITS
from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.matrix.fragments import Product
from workbench.sim.isa.tcgen05 import operands
from workbench.sim.machine.events import AsyncStart, MatrixProduct
from workbench.sim.machine.memory.tensor_memory import CELL, Region, TensorMemory
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.machine.undefined import computed, with_origins
from workbench.sim.ptx.rounding import FORMATS
from workbench.sim.ptx.types import Unsupported

_QUARTERS, _ROW_BYTES = 4, 32
_DEPTHS = {"f16": 16, "tf32": 8, "i8": 32, "f8f6f4": 32, "mxf8f6f4": 32, "mxf4": 64, "mxf4nvf4": 64}
#: Elements, and if any is undefined, the undefined bits of each row. The first axis has each quarter of each block.
_Operand = tuple[Array, Array | None]


@dataclass(frozen=True)
class _Plan:
    """What one instruction's descriptor and opcode decide. Each quarter of the lanes makes a product of its own."""

    descriptor: layout.InstructionDescriptor
    atom: layout.Tcgen05Atom
    lanes: Array  # of D, and of A if it is in tensor memory
    a_rows: Array  # (quarters, lanes in one): the row of its block's A that each lane has
    b_rows: Array  # (quarters, columns): the row of B that each column has
    scales: dict[str, tuple[Array, Array]]  # the lane and the column of the scales for each of those rows


@lru_cache(maxsize=256)
def _plan(bits: int, kind: str, blocks: int, block: int | None, a_in_tmem: bool) -> _Plan:
    descriptor = layout.InstructionDescriptor.decode(bits, kind)
    atom = descriptor.atom(blocks, block, a_in_tmem)
    cells = atom.tmem("D").offsets()
    row_of, n_of = np.divmod(np.argsort(cells, axis=None).reshape(-1, (cells & 0xFFFF).max() + 1), cells.shape[1])
    a_rows, b_rows = row_of[:, 0].reshape(_QUARTERS, -1), n_of[:: len(n_of) // _QUARTERS]
    scales = {}
    for name, rows in (("SFA", a_rows), ("SFB", b_rows)) if descriptor.scale_type else ():
        copies = atom.tmem(name).offsets()[:, 0][rows]
        own = (copies * (copies >> 18 >> 5 == np.arange(_QUARTERS)[:, None, None])).max(axis=2)
        scales[name] = own >> 18, (own & 0xFFFF) // CELL
    return _Plan(descriptor, atom, np.unique(cells >> 16), a_rows, b_rows, scales)


@dataclass
class _Issue:
    """One thread's product."""

    m: Machine
    start: AsyncStart
    blocks: list[int]
    plan: _Plan

    def regions(self, address: int, lanes: Array, columns: int, what: str) -> list[Region]:
        m, thread, (lane, _) = self.m, int(self.start.group.ids[0]), operands.split(address)
        if lane not in (legal := (0, 16) if len(lanes) == 64 and "scales" not in what else (0,)):
            summary = f"{m.threads.name(thread)} puts {what} at lane {lane} of tensor memory."
            cure = (
                f"With this shape it starts at lane {' or '.join(map(str, legal))}. An address is lane << 16 | column."
            )
            raise m.fault("tensor-memory", summary, thread, cure=cure)
        return [operands.region(m, thread, block, address, lanes, np.arange(columns), what) for block in self.blocks]

    def cells(self, regions: list[Region], what: str | None) -> tuple[Array, Array | None]:
        """(blocks, lanes, bytes), and their undefined bits. Without `what`, they are about to be written."""
        memory = self.m.part(TensorMemory)
        read = [memory.read(self.start, x, what) if what else memory.peek(self.start, x) for x in regions]
        values = np.stack([cells for cells, _ in read]).view(np.uint8)
        if all(bits is None for _, bits in read):
            return values, None
        undefined = [np.zeros((*cells.shape, CELL), np.int64) if bits is None else bits for cells, bits in read]
        return values, np.stack(undefined).reshape(values.shape)

    def in_shared(self, name: str, descriptor: int) -> _Operand:
        op, form = self.plan.atom.instruction, self.plan.descriptor
        rows, kind, major = (op.m, op.a_type, form.a_major) if name == "A" else (op.n, op.b_type, form.b_major)
        size = max(op.container_bits // 8, 1)
        shape = rows // op.cta_group, _ROW_BYTES // size, size
        tiles = operands.read_tile(self.m, self.start, self.blocks, descriptor, shape, major, name)
        if op.container_bits == 8:
            tiles = operands.widened(*tiles, TYPE_BITS[kind])

        def arranged(tile: Array) -> Array:
            """Each block has its own rows of A. The rows of B are shared."""
            if name == "A":
                return tile[:, self.plan.a_rows]
            return np.tile(tile.reshape(op.n, -1)[self.plan.b_rows], (op.cta_group, 1, 1))

        return self._elements(*(tile if tile is None else arranged(tile) for tile in tiles))

    def in_tensor_memory(self, address: int) -> _Operand:
        return self._elements(*self.cells(self.regions(address, self.plan.lanes, _ROW_BYTES // CELL, "A"), "A"))

    def _elements(self, raw: Array | None, undefined: Array | None) -> _Operand:
        assert raw is not None
        bits, shape = self.plan.atom.instruction.container_bits, (len(self.blocks) * _QUARTERS, -1, _ROW_BYTES)
        raw = np.ascontiguousarray(raw.reshape(shape))
        values = np.stack([raw & 15, raw >> 4], axis=3).reshape(*raw.shape[:2], -1) if bits == 4 else raw
        return values.view(f"u{max(bits // 8, 1)}"), None if undefined is None else undefined.reshape(shape).max(axis=2)

    def scales(self, name: str, address: int, first_byte: int) -> _Operand:
        """One for each element."""
        op, (lanes, columns), what = self.plan.atom.instruction, self.plan.scales[name], f"{name[-1]}'s scales"
        used, lanes = np.unique(lanes, return_inverse=True)
        regions = self.regions(address, used, int(columns.max()) + 1, what)
        places = (
            slice(None),
            lanes.reshape(columns.shape)[..., None],
            columns[..., None] * CELL + first_byte + np.arange(op.scales),
        )
        values, undefined = (x if x is None else np.concatenate(x[places]) for x in self.cells(regions, what))
        assert values is not None
        return values.repeat(op.k // op.scales, axis=2), None if undefined is None else undefined.max(axis=2)


@instruction("tcgen05.mma")
def matrix_multiply(d: Decoder) -> Step:
    """Every dense kind and shape, for one block or a pair; A in tensor memory; block scales; masked lanes; scaled D."""
    if left_out := d.option("sp", "ws", "ashift"):
        raise Unsupported(f"tcgen05.mma.{left_out} is left out")
    size, kind = operands.cta_group(d), d.require(*(f"kind::{kind}" for kind in _DEPTHS)).removeprefix("kind::")
    d.option(*(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard")))  # a hint
    blocks = {"block16": 16, "block32": 32, **{f"scale_vec::{n}X": _DEPTHS[kind] // n for n in (1, 2, 4)}}
    if scaled := kind.startswith("mx"):
        d.flag("block_scale")
    block = blocks[d.option(*blocks) or "block32"] if scaled else None
    d_address, a_in_tmem = operands.tensor_address(d), bool(d.operands) and isinstance(d.operands[0], ptx.Address)
    readers = [
        d_address,
        operands.tensor_address(d) if a_in_tmem else d.source("b64"),
        d.source("b64"),
        d.source("u32"),
    ]
    readers += [operands.tensor_address(d) for _ in range(2 * scaled)]
    masks = d.sources("b32", 4 * size) if d.operands and isinstance(d.operands[0], ptx.Vector) else None
    accumulates, halvings = d.source("pred"), d.literal(*range(16)) if d.operands and kind in ("f16", "tf32") else 0

    def issue(m: Machine, one: Group) -> None:
        thread, (to, a, b, bits, *scale_addresses) = int(one.ids[0]), (int(read(m, one)[0]) for read in readers)
        try:
            plan = _plan(bits, kind, size, block, a_in_tmem)
        except layout.LayoutError as error:
            summary = f"{m.threads.name(thread)} gives tcgen05.mma the instruction descriptor {bits:#010x}: {error}."
            raise m.fault("unsupported" if bits >> 31 and "mxf4" in kind else "descriptor", summary, thread) from None
        op, form, pair = plan.atom.instruction, plan.descriptor, operands.blocks_of(m, thread, size)
        this = _Issue(m, operands.start(m, "tcgen05.mma", one, pair), pair, plan)
        regions = this.regions(to, plan.lanes, plan.b_rows.shape[1], "the accumulator")
        if a_in_tmem and operands.split(a)[0] != operands.split(to)[0]:
            summary = f"{m.threads.name(thread)} starts A and the accumulator at different lanes of tensor memory."
            raise m.fault(
                "tensor-memory", summary, thread, cure="Start both at lane 0, or with M = 64 both at lane 16."
            )
        factors = [this.in_tensor_memory(a) if a_in_tmem else this.in_shared("A", a), this.in_shared("B", b)]
        for name, address, byte in zip(("SFA", "SFB"), scale_addresses, (form.sfa_id, form.sfb_id), strict=False):
            factors.append(this.scales(name, address, byte))

        shape, result = (size * _QUARTERS, plan.a_rows.shape[1], -1), np.dtype(f"u{TYPE_BITS[op.d_type] // 8}")
        sums, spoilt = np.zeros((*shape[:2], plan.b_rows.shape[1]), result), None
        if accumulates(m, one)[0]:
            raw, undefined = this.cells(regions, None)
            sums = raw.view(np.uint32).astype(result).reshape(shape)
            spoilt = None if undefined is None else undefined.reshape(*shape, CELL)[..., : result.itemsize].max(axis=3)
            if halvings:
                sums = FORMATS[op.d_type].encode(np.ldexp(FORMATS[op.d_type].decode(sums), -halvings))
        left, right = (
            values ^ negated << (max(TYPE_BITS[name], 6) if op.container_bits == 8 else op.container_bits) - 1
            for (values, _), negated, name in zip(
                factors, (form.negate_a, form.negate_b), (op.a_type, op.b_type), strict=False
            )
        )
        scales = (factors[2][0], factors[3][0]) if scaled else None
        product = Product(op, m.program.capability, form.saturate)(left, right, sums, None, scales)
        for i, (_, undefined) in enumerate(factors):  # An undefined element spoils its whole row or column.
            if undefined is not None:
                spread = np.broadcast_to(np.expand_dims(undefined, 2 - i % 2), product.shape)
                spoilt = spread if spoilt is None else np.maximum(spoilt, spread)

        product = product.reshape(size, len(plan.lanes), -1)
        if spoilt is not None:
            spoilt = with_origins(computed(spoilt)).reshape(*product.shape, 1).repeat(CELL, axis=3)
        disabled = masks(m, one).reshape(size, -1) if masks else np.zeros((size, _QUARTERS), np.uint32)
        for i, where in enumerate(regions):
            kept = disabled[i, where.lanes // WARP] >> where.lanes % WARP & 1 == 0
            if kept.any():
                where, bits_of = Region(where.block, where.lanes[kept], where.columns), spoilt
                undefined = None if bits_of is None else bits_of[i, kept]
                m.part(TensorMemory).write(this.start, where, "the accumulator", product[i, kept], undefined)
        descriptors = {name: np.array([x], np.uint64) for name, x in (("A", a), ("B", b))[a_in_tmem:]}
        shared_bytes = _ROW_BYTES * (op.n + op.m * (not a_in_tmem))
        m.emit(MatrixProduct(one, op, plan.atom.shape_mnk, 1, this.start, (), (), descriptors, shared_bytes))

    def run(m: Machine, g: Group) -> None:
        for one in operands.issuers(m, g):
            issue(m, one)

    return d.step(run)
