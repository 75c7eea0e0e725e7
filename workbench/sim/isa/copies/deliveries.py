"""Asynchronous writes to shared memory that complete on an mbarrier, and those that come from registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.memory import atomics, load_store
from workbench.sim.isa.payload import Stored, barrier_operand, shared_operand, vector_length
from workbench.sim.machine.events import Access, AsyncStart, Semantics, Unit
from workbench.sim.machine.memory import access
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import Delivery, MBarrier
from workbench.sim.machine.threads import Array, Group


def start_delivery(m: Machine, unit: Unit, group: Group, size: int) -> AsyncStart:
    """Start an operation that completes on an mbarrier."""
    m.emit(start := AsyncStart(unit, m.step, group, m.now, size))
    return start


def barriers_beside(m: Machine, threads: Array, offsets: Array, data: Array, paired: bool = False) -> list[MBarrier]:
    """The mbarriers at these offsets. Each must be in the block, or the pair, that its copy writes: at `data`."""
    numbers = m.mbarriers.find(threads, offsets)
    size = m.shared.stride << paired
    if (apart := offsets // size != data // size).any():
        thread = int(threads[np.argmax(apart)])
        unit = "pair" if paired else "block"
        summary = f"{m.threads.name(thread)} copies into one {unit}, but names an mbarrier in another."
        raise m.fault("barrier", summary, thread, cure="Map the barrier's address to the block that receives the data.")
    return [m.mbarriers.all[number] for number in numbers.tolist()]


def deliver(
    m: Machine,
    start: AsyncStart,
    chunks: access.Request,
    values: Array,
    barrier_offset: int,
    undefined: Array | None = None,
    update: atomics.Update | None = None,
    land: Callable[[], None] | None = None,
) -> None:
    """Send a write or an `update` to shared memory, whose bytes count on an mbarrier of the same block."""
    (barrier,) = barriers_beside(m, start.group.ids[:1], np.array([barrier_offset]), chunks.offsets[:1])
    proxy = "generic" if start.unit == "st.async" else "async"
    if update:
        m.emit(Access("update", chunks, Semantics("relaxed", "cluster", proxy), None, None, start, barrier))
        land = partial(_reduce, m, update, chunks.offsets, values, undefined)
    else:
        m.emit(Access("write", chunks, Semantics(proxy=proxy), None, values, start, barrier))
    barrier.copies.append(Delivery(start, land or partial(m.shared.store, chunks.offsets, values, undefined)))
    m.effects += 1


def _reduce(m: Machine, update: atomics.Update, offsets: Array, values: Array, undefined: Array | None) -> None:
    """Bytes that were undefined stay so, and undefined operands spoil those that they meet."""
    update.apply(m.shared.data, offsets, [values])
    if undefined is not None and (spoilt := undefined.any(axis=1)).any():
        results = m.shared.data[offsets[spoilt, None] + np.arange(values.shape[1])]
        m.shared.store(offsets[spoilt], results, undefined[spoilt])


def remote_update(d: Decoder) -> atomics.Update:
    """Take the operation and type of a reduction into another block."""
    return atomics.Update(d.require(*atomics.OPERATIONS[:-2]), d.require("b32", "u32", "s32", "b64", "u64"))


@instruction("st.async", "red.async")
def from_registers(d: Decoder) -> Step:
    """A store or reduction into another block, completing on an mbarrier there; or a release to global memory."""
    if "release" in d.qualifiers:
        d.flag("mmio")
        return load_store.store(d) if d.name == "st.async" else atomics.atomic(d)
    d.option("weak", "relaxed"), d.flag("cluster"), d.flag("mbarrier::complete_tx::bytes")
    space, update = d.space("shared::cluster"), remote_update(d) if d.name == "red.async" else None
    kind = update.kind if update else d.require(*load_store.TYPES)
    address, stored = d.next(), Stored(d, kind, d.items(vector_length(d)))
    locate, barrier = shared_operand(d, space, stored.width, "writes", address), barrier_operand(d, space)

    def run(m: Machine, g: Group) -> None:
        values, undefined = stored.get(m, g)
        request, barriers = locate(m, g), barrier(m, g).offsets
        for offset in np.unique(barriers).tolist():
            mine = barriers == offset
            part, sent = request.part(mine), values[mine]
            start = start_delivery(m, "st.async", part.group, sent.size)
            deliver(m, start, part, sent, offset, None if undefined is None else undefined[mine], update)

    return d.step(run, payload=stored.registers)
