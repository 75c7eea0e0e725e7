"""multimem: one access to the same bytes on several GPUs. No hardware has confirmed this model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.memory.atomics import Update
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.machine.events import Kind, MulticastAccess, Semantics
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.machine.undefined import computed
from workbench.sim.ptx.rounding import FORMATS
from workbench.sim.ptx.types import BITS, FLOATS, INTEGERS, Unsupported

_OPERATIONS = ("add", "min", "max", "and", "or", "xor")


def _qualifiers(d: Decoder) -> tuple[str, int, Semantics]:
    d.flag("global")
    semantics = d.semantics("weak" if d.name == "multimem.st" else "relaxed", "sys", "alias")
    return d.require(*BITS[2:], *INTEGERS, *FLOATS), vector_length(d), semantics


def _copies(
    m: Machine, g: Group, pointers: Array, width: int, kind: Kind, semantics: Semantics
) -> Iterator[tuple[Array, list[access.Request]]]:
    """For each multicast object in the access: its threads' positions, and a request for each replica."""
    verb = "reads" if kind == "read" else "writes"
    windows = pointers >> addresses.WINDOW_BITS
    for window in np.unique(windows).tolist():
        positions = np.flatnonzero(windows == window)
        group, offsets = Group(g.ids[positions]), pointers[positions] - addresses.start(window)
        replicas, thread = m.launch.memory.multicast.get(window), int(g.ids[positions[0]])
        if replicas is None:
            summary = f"{m.threads.name(thread)} gives {m.step.name} an address that is not a multicast one."
            raise m.fault("out-of-bounds", summary, thread, cure="Pass wb.Multicast(replicas) for this pointer.")
        if (outside := (offsets < 0) | (offsets + width > replicas.size)).any():
            thread, offset = int(group.ids[np.argmax(outside)]), offsets[np.argmax(outside)]
            summary = f"{m.threads.name(thread)} {verb} byte {offset:,} of replicas that have {replicas.size:,} bytes."
            raise m.fault("out-of-bounds", summary, thread)
        starts = replicas.first + replicas.size * np.arange(replicas.count)
        requests = [next(access.resolve(m, group, "global", start + offsets, width, verb)) for start in starts]
        m.emit(MulticastAccess(kind, group, replicas, offsets, width, semantics))
        yield positions, requests


@instruction("multimem.ld_reduce")
def load_and_reduce(d: Decoder) -> Step:
    """Combines the replicas in their order. PTX fixes neither the order nor the precision of a float sum."""
    (kind, count, semantics), wide = _qualifiers(d), d.flag("acc::f32")
    update, loaded = Update(d.require(*_OPERATIONS), kind), Loaded(d, kind, d.items(count))
    address, width = d.address("global"), loaded.width
    if wide and (update.operation != "add" or kind not in FLOATS):
        raise Unsupported(".acc::f32 belongs to a sum of 16-bit floats")

    def run(m: Machine, g: Group) -> None:
        m.polled = True
        for positions, requests in _copies(m, g, address(m, g), width, "read", semantics):
            total, *others = (gather(request.memory.data, request.offsets, width) for request in requests)
            if wide:
                number = FORMATS[kind.removesuffix("x2")]
                terms = (part.view(number.dtype).astype(np.float32) for part in others)
                total = number.encode(sum(terms, total.view(number.dtype).astype(np.float32)).astype(np.float64))
            for part in () if wide else others:
                update.apply(total.ravel(), np.arange(len(positions)) * width, [part])
            found = [bits for request in requests if (bits := access.undefined_bits(m, request)) is not None]
            loaded.set(m, requests[0].group, total.view(np.uint8), computed(np.max(found, axis=0)) if found else None)

    return d.step(run)


@instruction("multimem.st", "multimem.red")
def store_or_reduce(d: Decoder) -> Step:
    """Writes or updates every replica."""
    kind, count, semantics = _qualifiers(d)
    update = Update(d.require(*_OPERATIONS), kind) if d.name == "multimem.red" else None
    address, stored = d.address("global"), Stored(d, kind, d.items(count))
    if stored.width < 4:
        raise Unsupported("it moves at least 32 bits")

    def run(m: Machine, g: Group) -> None:
        values = stored.get(m, g)[0]
        for positions, requests in _copies(
            m, g, address(m, g), stored.width, "update" if update else "write", semantics
        ):
            for request in requests:
                if update:
                    m.undefined.reach(access.undefined_bits(m, request), request.threads, "an atomic operation")
                    update.apply(request.memory.data, request.offsets, [values[positions]])
                else:
                    request.memory.store(request.offsets, values[positions])
        m.effects += 1

    return d.step(run)
