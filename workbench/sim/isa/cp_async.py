"""cp.async: copies from global to shared memory that land only when they are waited for."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim import access, ptx
from workbench.sim.checks.history import IN_FLIGHT
from workbench.sim.decode import Decoder, instruction
from workbench.sim.isa.payload import barrier_operand, shared_operand
from workbench.sim.memory import gather
from workbench.sim.program import Step
from workbench.sim.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine


def _fetch(m: Machine, g: Group, addresses: Array, sizes: Array, width: int) -> Array:
    """The first `sizes` bytes at each address, then zeros. An address with a size of 0 is never looked at."""
    if (sizes > width).any():
        thread = int(g.ids[np.argmax(sizes > width)])
        summary = f"{m.threads.name(thread)} gives a {width}-byte cp.async a source of {sizes.max():,} bytes."
        raise m.fault(
            "out-of-bounds", summary, thread, cure="Clamp the source size to the range from 0 to the copy's size."
        )
    values = np.zeros((g.size, width), np.uint8)
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        rows = np.flatnonzero(sizes == size)
        group = g if len(rows) == g.size else Group(g.ids[rows])
        for place in access.places(m, group, "global", addresses[rows], size, "reads", align=width) if size else ():
            m.profile.request(m, place, size, "ld", writes=False)
            if size == width:
                values[rows[place.positions]] = gather(place.memory.data, place.offsets, width)
            else:
                values[rows[place.positions], :size] = place.memory.data[place.offsets[:, None] + np.arange(size)]
    return values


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
        place, values = locate(m, g), _fetch(m, g, source(m, g), sizes, width)
        m.profile.request(m, place, width, "st", writes=True)
        if m.checks:
            write = place.access(m, width)
            write.times = IN_FLIGHT
            m.checks.races.write(write, values, ordinary=False)

        def land(finished: Array) -> None:
            mine = finished[g.index]
            m.shared.store(place.offsets[mine], values[mine])
            if m.checks:
                m.checks.races.land(place.offsets[mine], width)
            m.effects += 1

        m.copies.add(m.step, g.ids, land)
        if m.trace:
            m.trace.warps(m, g, "cp.async", "copy", address=place.span[0], bytes=width * min(g.size, 32))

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
        if m.trace:
            m.trace.warps(m, g, "cp.async", "wait" if waits else "commit", pending=allowed)

    return d.step(run)


@instruction("cp.async.mbarrier.arrive")
def arrive_when_copied(d: Decoder) -> Step:
    """Arrives at an mbarrier once the thread's copies so far have landed."""
    counted = d.flag("noinc")
    d.require("b64")
    locate = barrier_operand(d, d.space("shared"))

    def run(m: Machine, g: Group) -> None:
        numbers, copies = m.mbarriers.find(g.ids, locate(m, g).offsets), list(m.copies.pending)

        def arrive(ids: Array, number: int) -> None:
            m.copies.finish(np.isin(m.threads.ids, ids), copies)
            m.mbarriers.arrive(ids, np.full(len(ids), number), np.ones(len(ids), np.int64))

        for number in np.unique(numbers).tolist():
            ids, barrier = g.ids[numbers == number], m.mbarriers.all[number]
            barrier.pending += 0 if counted else len(ids)
            barrier.late_arrivals.append(partial(arrive, ids, number))
        m.effects += 1

    return d.step(run)
