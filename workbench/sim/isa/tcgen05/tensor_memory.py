"""Tensor memory: allocating it, and copies into and out of it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from workbench import layout
from workbench.layout import TMEM_COLUMNS, TMEM_LANES
from workbench.sim.isa.convergence import together
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, shared_operand
from workbench.sim.isa.tcgen05 import operands
from workbench.sim.machine.events import AsyncStart, TensorAllocation, WarpAddress, WarpSync, WarpWide
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.tensor_memory import CELL, Allocation, Region, TensorMemory
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.ptx.types import Unsupported

_WHOLE_WARP = together(WARP, complete=True)
_COUNTS = (32, 64, 128, 256, 512)


class _Meetings:
    """A pair allocates and frees together. Each block counts its warps' turns, and a warp waits for the peer's."""

    def __init__(self, machine: Machine) -> None:
        self._turns: Counter[int] = Counter()
        self.waiting: dict[int, int] = {}  # a warp's turn, by its first thread
        self.granted: dict[int, range] = {}  # to such a warp, by the peer's, which went on first

    def peer(self, m: Machine, thread: int) -> int:
        block, turn = m.threads.block[thread], self.waiting[thread]
        return next(other for other, its in self.waiting.items() if (m.threads.block[other] ^ 1, its) == (block, turn))

    def met(self, m: Machine, thread: int) -> bool:
        block = int(m.threads.block[thread])
        if thread not in self.waiting:
            self._turns[block] += 1
            self.waiting[thread] = self._turns[block]
            m.effects += 1
        return min(self._turns[each] for each in operands.blocks_of(m, thread, 2)) >= self.waiting[thread]


@instruction("tcgen05.alloc", "tcgen05.dealloc")
def allocate(d: Decoder) -> Step:
    """For one block or a pair. A pair's warps wait for each other, and an allocation waits for free columns."""
    size, frees = operands.cta_group(d), d.name.endswith("dealloc")
    for qualifier in ("sync", "aligned", "b32"):
        d.require(qualifier)
    given = operands.tensor_address(d) if frees else None
    result = None if frees else shared_operand(d, d.space("shared"), CELL, "has tcgen05.alloc write")
    count = d.source("u32")

    def lacks(m: Machine, thread: int) -> str | None:
        columns = int(count(m, Group(np.array([thread])))[0])
        if columns not in _COUNTS:
            summary = f"{m.threads.name(thread)} asks {d.name} for {columns:,} columns."
            raise m.fault("tensor-memory", summary, thread, cure="Round up to 32, 64, 128, 256 or 512 columns.")
        if size == 2 and not m.part(_Meetings).met(m, thread - thread % WARP):
            return f"a warp of the pair's other block to run {d.name} too"
        block, memory = int(m.threads.block[thread]), m.part(TensorMemory)
        if not (frees or thread in m.part(_Meetings).granted or memory.vacancy(block, columns)):
            held = sum(len(each.columns) for each in memory.allocations[block])
            return f"{columns} columns of tensor memory, while its block holds {held} of {TMEM_COLUMNS}"
        return None

    def gate(m: Machine, g: Group) -> Array:
        whole = _WHOLE_WARP["gate"](m, g)
        passed, allocating = np.zeros(g.size, bool), set()
        for i in np.flatnonzero(g.warp_starts & (True if whole is None else whole)).tolist():
            thread = int(g.ids[i])
            if lacks(m, thread) is None:
                if m.threads.block[thread] in allocating:  # one at a time, since each may take the last columns
                    continue
                passed[i : i + WARP] = True
                allocating |= set() if frees else {m.threads.block[thread]}
        return passed

    def waits_for(m: Machine, g: Group) -> str:
        return lacks(m, int(g.ids[0])) or _WHOLE_WARP["waits_for"](m, g)

    def run(m: Machine, g: Group) -> None:
        memory, meetings, leaders = m.part(TensorMemory), m.part(_Meetings), Group(g.ids[::WARP])
        counts = operands.by_warp(m, g, count, "numbers of columns")
        firsts = operands.by_warp(m, g, given, "addresses") if given else []
        m.emit(WarpWide(g))
        for i, thread in enumerate(leaders.ids.tolist()):
            block, blocks = int(m.threads.block[thread]), operands.blocks_of(m, thread, size)
            held = memory.allocations[block]
            if frees:
                columns = range(firsts[i], firsts[i] + counts[i])
                m.emit(TensorAllocation("dealloc", thread, blocks, columns))
                parts = [(each, part) for each in held for part in _without(each.columns, columns)]
                held[:] = [Allocation(part, each.step, each.thread) for each, part in parts]
            elif thread in meetings.granted:
                firsts.append(meetings.granted.pop(thread).start)
            elif place := memory.vacancy(block, counts[i]):
                peers = [meetings.peer(m, thread)] if size == 2 else []
                meetings.granted |= dict.fromkeys(peers, place)
                for each in (thread, *peers):
                    m.emit(TensorAllocation("alloc", each, blocks, place))
                    memory.allocate(int(m.threads.block[each]), Allocation(place, m.step, each))
                firsts.append(place.start)
            meetings.waiting.pop(thread, None)
        if result:
            access.write(m, result(m, leaders), np.array(firsts, np.uint32)[:, None].view(np.uint8), None, op=None)
        m.effects += 1

    return d.step(run, gate=gate, waits_for=waits_for)


def _without(held: range, freed: range) -> list[range]:
    parts = range(held.start, min(held.stop, freed.start)), range(max(held.start, freed.stop), held.stop)
    return [part for part in parts if part]


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(d: Decoder) -> Step:
    """The block may allocate no more."""
    size = operands.cta_group(d)
    d.require("sync"), d.require("aligned")

    def run(m: Machine, g: Group) -> None:
        for thread in g.ids[::WARP].tolist():
            m.emit(TensorAllocation("relinquish", thread, operands.blocks_of(m, thread, size), range(0)))

    return d.step(run, **_WHOLE_WARP)


@instruction("tcgen05.ld", "tcgen05.st")
def load_store(d: Decoder) -> Step:
    """Every shape, packed or not. A warp gets its own quarter of the lanes, whichever its address names."""
    if "red" in d.qualifiers:
        raise Unsupported("tcgen05.ld.red is left out")
    atom, loads = layout.atom(d.instruction.opcode), d.name.endswith("ld")
    assert isinstance(atom, layout.TmemCopyAtom)
    d.qualifiers.clear()
    loaded = Loaded(d, "b32", d.items(atom.registers)) if loads else None
    address, (height, width) = operands.tensor_address(d), atom.tile(atom.operands[0])
    lanes, columns = np.arange(height), np.arange(width)
    if atom.shape == "16x32bx2":
        columns[width // 2 :] += d.literal() - width // 2
    stored = None if loads else Stored(d, "b32", d.items(atom.registers))
    # With a small offset, the two halves of 16x32bx2 overlap.
    columns, order = np.unique(columns, return_inverse=True)
    lane_of, column_of = atom.coords(atom.operands[0])
    places, size = lane_of * len(columns) + order[column_of], CELL >> atom.packed

    def each_warp(m: Machine, g: Group) -> list[tuple[AsyncStart, Region]]:
        found = []
        m.emit(WarpSync(g, orders_writes=False))
        for ids, named in zip(g.ids.reshape(-1, WARP), operands.by_warp(m, g, address, "addresses"), strict=True):
            thread, (lane, column) = int(ids[0]), operands.split(named)
            m.emit(WarpAddress(thread, lane, height))
            own = int(m.threads.in_block[thread]) % TMEM_LANES + min(lane % WARP, WARP - height)
            where = operands.region(m, thread, int(m.threads.block[thread]), own << 16 | column, lanes, columns, d.name)
            found.append((operands.start(m, "tcgen05.ld" if loads else "tcgen05.st", Group(ids)), where))
        return found

    def load(m: Machine, g: Group) -> None:
        assert loaded
        read = [m.part(TensorMemory).read(start, where, "") for start, where in each_warp(m, g)]

        def arranged(warps: list[Array]) -> Array:
            return np.stack(warps).reshape(len(warps), -1, CELL)[:, places.ravel(), :size].reshape(g.size, -1)

        undefined = None
        if any(bits is not None for _, bits in read):
            undefined = arranged([np.zeros((*x.shape, CELL), np.int64) if bits is None else bits for x, bits in read])
        loaded.set(m, g, np.ascontiguousarray(arranged([cells.view(np.uint8) for cells, _ in read])), undefined)

    def store(m: Machine, g: Group) -> None:
        assert stored

        def arranged(registers: Array) -> Array:
            cells = np.zeros((g.warp_count, height * len(columns), CELL), registers.dtype)
            cells[:, places.ravel(), :size] = registers.reshape(g.warp_count, -1, size)
            return cells

        values, undefined = (x if x is None else arranged(x) for x in stored.get(m, g))
        assert values is not None
        for i, (start, where) in enumerate(each_warp(m, g)):
            bits = None if undefined is None else undefined[i]
            m.part(TensorMemory).write(start, where, "", values[i].view(np.uint32), bits)

    return d.step(load if loads else store, payload=stored.registers if stored else (), **_WHOLE_WARP)


#: For each form of tcgen05.cp: the row of the tile that each lane gets.
_LANES = np.arange(TMEM_LANES)
_COPIED_ROWS = {
    ("128x256b", None): _LANES,
    ("128x128b", None): _LANES,
    ("64x128b", "warpx2::02_13"): _LANES % 64,
    ("64x128b", "warpx2::01_23"): _LANES % WARP + _LANES // 64 * WARP,
    ("32x128b", "warpx4"): _LANES % WARP,
}


@instruction("tcgen05.cp")
def copy(d: Decoder) -> Step:
    """From shared memory, in one block or a pair. Every shape but `4x256b`; multicast; 4 and 6 bits widened."""
    size, shape = operands.cta_group(d), d.require(*dict.fromkeys(shape for shape, _ in _COPIED_ROWS))
    rows = _COPIED_ROWS.get((shape, d.option("warpx2::02_13", "warpx2::01_23", "warpx4")))
    if rows is None:
        raise Unsupported("64x128b takes .warpx2, 32x128b takes .warpx4, and the other shapes take neither")
    bits = int(d.require("b4x16_p64", "b6x16_p32")[1]) if d.flag("b8x16") else 8
    height, width = int(rows.max()) + 1, int(shape[-4:-1]) // 8
    address, descriptor = operands.tensor_address(d), d.source("b64")

    def run(m: Machine, g: Group) -> None:
        for one in operands.issuers(m, g):
            thread, target, source = int(one.ids[0]), int(address(m, one)[0]), int(descriptor(m, one)[0])
            blocks = operands.blocks_of(m, thread, size)
            start = operands.start(m, "tcgen05.cp", one, blocks)
            tiles = operands.read_tile(m, start, blocks, source, (height, width, 1), "K", d.name)
            values, undefined = operands.widened(*tiles, bits)
            for i, block in enumerate(blocks):
                where = operands.region(m, thread, block, target, _LANES, np.arange(width // CELL), "a copy")
                cells = np.ascontiguousarray(values[i, rows]).view(np.uint32)
                m.part(TensorMemory).write(start, where, "", cells, None if undefined is None else undefined[i, rows])

    return d.step(run)
