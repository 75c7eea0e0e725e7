"""multimem: one access to the same bytes on several GPUs. No hardware has confirmed this model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim import access, addresses
from workbench.sim.decode import BITS, FLOATS, INTEGERS, SCOPES, SEMANTICS, Decoder, Unsupported, instruction
from workbench.sim.isa.atomics import Update
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.memory import gather, scatter
from workbench.sim.multicast import Replicas
from workbench.sim.program import Step
from workbench.sim.rounding import FORMATS
from workbench.sim.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

_OPERATIONS = ("add", "min", "max", "and", "or", "xor")


def _qualifiers(d: Decoder) -> tuple[str, int]:
    d.option(*SEMANTICS), d.option(*SCOPES), d.flag("global")
    return d.require(*BITS[2:], *INTEGERS, *FLOATS), vector_length(d)


def _copies(
    m: Machine, g: Group, pointers: Array, width: int, verb: str
) -> Iterator[tuple[Array, Replicas, Array, list[access.Place]]]:
    """For each multicast object in the access: its threads' positions, their offsets, and a place for each replica."""
    windows = pointers >> addresses.WINDOW_BITS
    for window in np.unique(windows).tolist():
        positions = np.flatnonzero(windows == window)
        group, offsets = Group(g.ids[positions]), pointers[positions] - addresses.start(window)
        replicas, thread = m.launch.memory.aliases.windows.get(window), int(g.ids[positions[0]])
        if replicas is None:
            summary = f"{m.threads.name(thread)} gives {m.step.name} an address that is not a multicast one."
            raise m.fault("out-of-bounds", summary, thread, cure="Pass wb.Multicast(replicas) for this pointer.")
        if (outside := (offsets < 0) | (offsets + width > replicas.size)).any():
            thread, offset = int(group.ids[np.argmax(outside)]), offsets[np.argmax(outside)]
            summary = f"{m.threads.name(thread)} {verb} byte {offset:,} of replicas that have {replicas.size:,} bytes."
            raise m.fault("out-of-bounds", summary, thread)
        starts = replicas.first + replicas.size * np.arange(replicas.count)
        places = [next(access.places(m, group, "global", start + offsets, width, verb)) for start in starts]
        yield positions, replicas, offsets, places


@instruction("multimem.ld_reduce")
def load_and_reduce(d: Decoder) -> Step:
    """Combines the replicas in their order. PTX fixes neither the order nor the precision of a float sum."""
    (kind, count), wide = _qualifiers(d), d.flag("acc::f32")
    update, loaded = Update(d.require(*_OPERATIONS), kind), Loaded(d, kind, d.items(count))
    address, width = d.address("global"), loaded.width
    if wide and (update.operation != "add" or kind not in FLOATS):
        raise Unsupported(".acc::f32 belongs to a sum of 16-bit floats")

    def run(m: Machine, g: Group) -> None:
        m.polled = True
        m.launch.memory.aliases.observe(m, g.ids)
        for _, _, offsets, places in _copies(m, g, address(m, g), width, "reads"):
            total, *others = (gather(place.memory.data, place.offsets, width) for place in places)
            if wide:
                number = FORMATS[kind.removesuffix("x2")]
                terms = (part.view(number.dtype).astype(np.float32) for part in others)
                total = number.encode(sum(terms, total.view(number.dtype).astype(np.float32)).astype(np.float64))
            for part in () if wide else others:
                update.apply(total.ravel(), np.arange(len(offsets)) * width, [part])
            loaded.set(m, places[0].group, total.view(np.uint8))
            m.profile.add(m, global_read_bytes=len(offsets) * width)

    return d.step(run)


@instruction("multimem.st", "multimem.red")
def store_or_reduce(d: Decoder) -> Step:
    """Writes or updates every replica."""
    kind, count = _qualifiers(d)
    update = Update(d.require(*_OPERATIONS), kind) if d.name == "multimem.red" else None
    address, stored = d.address("global"), Stored(d, kind, d.items(count))
    if stored.width < 4:
        raise Unsupported("it moves at least 32 bits")

    def run(m: Machine, g: Group) -> None:
        values = stored.get(m, g)[0]
        for positions, replicas, offsets, places in _copies(m, g, address(m, g), stored.width, "writes"):
            for place in places:
                if update:
                    update.apply(place.memory.data, place.offsets, [values[positions]])
                else:
                    scatter(place.memory.data, place.offsets, values[positions])
            m.launch.memory.aliases.write(m, places[0].group, replicas, offsets, stored.width)
            m.profile.add(m, global_write_bytes=len(offsets) * stored.width)
        m.effects += 1

    return d.step(run)
