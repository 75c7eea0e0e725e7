"""cp.async: copies from global to shared memory that land only when they are waited for."""

from __future__ import annotations

from functools import partial

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import own_barrier_operand, shared_operand
from workbench.sim.machine.events import Access, AsyncStart, Semantics
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group


def _fetch(m: Machine, start: AsyncStart, addresses: Array, sizes: Array, width: int) -> tuple[Array, Array | None]:
    """The first `sizes` bytes at each address, then zeros, and their undefined bits. A size of 0 needs no address."""
    g = start.group
    if (sizes > width).any():
        thread = int(g.ids[np.argmax(sizes > width)])
        summary = f"{m.threads.name(thread)} gives a {width}-byte cp.async a source of {sizes.max():,} bytes."
        raise m.fault(
            "out-of-bounds", summary, thread, cure="Clamp the source size to the range from 0 to the copy's size."
        )
    values, undefined = np.zeros((g.size, width), np.uint8), None
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        rows = np.flatnonzero(sizes == size)
        group = g if len(rows) == g.size else Group(g.ids[rows])
        for request in access.resolve(m, group, "global", addresses[rows], size, "reads", align=width) if size else ():
            m.emit(Access("read", request, op="ld", operation=start))
            if size == width:
                values[rows[request.positions]] = gather(request.memory.data, request.offsets, width)
            else:
                values[rows[request.positions], :size] = request.memory.data[request.offsets[:, None] + np.arange(size)]
            if (found := m.undefined.load(request.memory, request.offsets, width, request.threads)) is not None:
                undefined = np.zeros(values.shape, np.int64) if undefined is None else undefined
                undefined[rows[request.positions], :size] = found[:, :size]
    return values, undefined


@instruction("cp.async")
def copy(d: Decoder) -> Step:
    """4, 8 or 16 bytes, with a source size that fills the rest with zeros."""
    d.require("ca", "cg")
    space = d.space("shared")
    d.require("global")
    destination, source, width = d.next(), d.address("global"), d.literal(4, 8, 16)
    size = d.next() if len(d.operands) > ("L2::cache_hint" in d.qualifiers) else ptx.Number(width)
    register = d.register(size)
    is_skip = register is not None and d.program.registers[register].type == "pred"
    amount = d.source("pred" if is_skip else "u32", size)
    d.cache_hints()
    locate = shared_operand(d, space, width, "copies", destination)

    def run(m: Machine, g: Group) -> None:
        sizes = g.spread(width * ~amount(m, g) if is_skip else amount(m, g))
        request = locate(m, g)

        def land(finished: Array) -> None:
            mine = finished[g.index]
            m.shared.store(request.offsets[mine], values[mine], None if undefined is None else undefined[mine])
            m.effects += 1

        start = m.copies.start(g, width * g.size, land)
        values, undefined = _fetch(m, start, source(m, g), sizes, width)
        m.emit(Access("write", request, op="st", values=values, operation=start))

    return d.step(run)


@instruction("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def commit_and_wait(d: Decoder) -> Step:
    """A thread waits for its own copies only."""
    commits, waits = d.name != "cp.async.wait_group", d.name != "cp.async.commit_group"
    allowed = 0 if commits else d.literal()

    def run(m: Machine, g: Group) -> None:
        if commits:
            m.copies.commit(g)
        if waits:
            m.copies.wait(g, allowed)

    return d.step(run)


@instruction("cp.async.mbarrier.arrive")
def arrive_when_copied(d: Decoder) -> Step:
    """Arrives at an mbarrier once the thread's copies so far have landed."""
    counted = d.flag("noinc")
    d.require("b64")
    locate = own_barrier_operand(d, d.space("shared"), "has its copies arrive at")

    def run(m: Machine, g: Group) -> None:
        numbers, copies = m.mbarriers.find(g.ids, locate(m, g).offsets), list(m.copies.pending)

        def arrive(ids: Array, number: int) -> None:
            m.copies.finish(np.isin(m.threads.ids, ids), copies)
            m.mbarriers.arrive(ids, np.full(len(ids), number), np.ones(len(ids), np.int64), Semantics("release", "cta"))

        for number in np.unique(numbers).tolist():
            ids, barrier = g.ids[numbers == number], m.mbarriers.all[number]
            barrier.pending += 0 if counted else len(ids)
            barrier.late_arrivals.append(partial(arrive, ids, number))
        m.effects += 1

    return d.step(run)
