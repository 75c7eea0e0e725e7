"""TMA: bulk copies, plain or through a tensor map, and the asynchronous stores to another block."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from workbench.layout import swizzle_address
from workbench.sim import access, addresses
from workbench.sim.checks.history import IN_FLIGHT, Access
from workbench.sim.decode import BITS, FLOATS, INTEGERS, Decoder, Reader, Unsupported, instruction
from workbench.sim.isa.atomics import OPERATIONS, Update
from workbench.sim.isa.boxes import CHUNK, Box, Boxes, check_length, plain_boxes, tensor_boxes
from workbench.sim.isa.load_store import TYPES
from workbench.sim.isa.payload import Stored, barrier_operand, shared_operand, vector_length
from workbench.sim.mbarriers import Delivery
from workbench.sim.memory import gather
from workbench.sim.program import Step
from workbench.sim.threads import Array, Group, alone

if TYPE_CHECKING:
    from workbench.sim.machine import Machine


def _chunks(m: Machine, thread: int, address: int, box: Box, tensor: bool, verb: str) -> Access:
    """The places in shared memory of a box's 16-byte chunks, in the box's own order."""
    rows = math.prod(box.shape[:-1])
    align = 128 if tensor else CHUNK
    place = access.shared_place(m, alone(thread), np.array([address]), rows * box.pitch, verb, align, remote=True)
    start = int(place.addresses[0])
    if box.swizzle and start % (8 * box.swizzle) and m.checks:
        m.warn(
            f"this swizzled tile starts at {m.shared_name(start)}, which is not a multiple of {8 * box.swizzle}. "
            "The swizzle acts on absolute addresses, so the tile begins in the middle of the pattern."
        )
    plain = start + (np.arange(rows)[:, None] * box.pitch + np.arange(0, box.row_bytes, CHUNK)).ravel()
    offsets = swizzle_address(plain, box.swizzle) + (int(place.offsets[0]) - start)
    span = start - start % 128, place.span[1] + -place.span[1] % 128
    return Access(m.step, offsets, CHUNK, np.full(len(offsets), thread), span, IN_FLIGHT)


def _deliver(
    m: Machine, thread: int, chunks: Access, values: Array, barrier_offset: int, size: int, holes: Array | None = None
) -> None:
    """Start a write to shared memory that counts as `size` bytes on an mbarrier of the same block."""
    (number,) = numbers = m.mbarriers.find(np.array([thread]), np.array([barrier_offset]))
    barrier = m.mbarriers.all[number]
    if barrier.block != chunks.offsets[0] // m.shared.stride:
        summary = f"{m.threads.name(thread)} copies into one block, but names an mbarrier in another."
        raise m.fault("barrier", summary, thread, cure="Map the barrier's address to the block that receives the data.")
    if m.checks:
        m.checks.races.write(chunks, values, agents=m.mbarriers.agents(numbers).repeat(len(values)), ordinary=False)

    def land() -> None:
        m.shared.store(chunks.offsets, values, holes)
        if m.checks:
            m.checks.races.land(chunks.offsets, chunks.width)

    barrier.copies.append(Delivery(m.step, size, land))
    m.effects += 1
    if m.trace:
        state = {"address": chunks.span[0], "bytes": size, "barrier": barrier.address, "phase": barrier.phase}
        m.trace.add(m, "tma", "load", thread, barrier.block, **state)


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def bulk_copy(d: Decoder) -> Step:
    """Loads, stores and reducing stores; tiled tensor maps of 1 to 5 dimensions; multicast; block to block."""
    rank = int(d.require(*(f"{n}d" for n in range(1, 6)))[0]) if d.name.endswith("tensor") else 0
    d.flag("tile")
    to, of = (d.space("shared", "shared::cluster", "global") for _ in range(2))
    destination, source = d.next(), d.next()
    far = destination if to == "global" else source
    if of == "shared" and to != "global" and not rank:
        return _between_blocks(d, d.address(to, destination), d.address(of, source))
    if (to == "global") == (of == "global") or None in (to, of):
        raise Unsupported("it must copy between global and shared memory")
    boxes = tensor_boxes(d, far, rank) if rank else plain_boxes(d.address("global", far), d.source("u32"))
    near = d.address("shared", source if to == "global" else destination)
    return (_store if to == "global" else _load)(d, boxes, near, bool(rank))


def _load(d: Decoder, boxes: Boxes, destination: Reader, tensor: bool) -> Step:
    d.require("mbarrier::complete_tx::bytes")
    barrier = d.address("shared")
    multicast = d.source("u16") if d.flag("multicast::cluster") else None
    d.cache_hints()

    def run(m: Machine, g: Group) -> None:
        masks = g.spread(multicast(m, g)).tolist() if multicast else [None] * g.size
        copies = zip(g.ids.tolist(), boxes(m, g, "reads"), destination(m, g), barrier(m, g), masks, strict=True)
        for thread, box, address, barrier_address, mask in copies:
            m.profile.add(m, tma=1, global_read_bytes=box.memory.nbytes)
            pair, values = np.array([address, barrier_address]), box.read()
            ranks = [] if mask is None else [rank for rank in range(16) if mask >> rank & 1]
            targets = [pair & addresses.SHARED_MASK | rank << addresses.RANK_SHIFT for rank in ranks]
            for target in ([pair] if mask is None else targets) if box.bytes else ():
                place = access.shared_place(m, alone(thread), target[1:], 8, "uses an mbarrier of", remote=True)
                chunks = _chunks(m, thread, int(target[0]), box, tensor, "copies")
                _deliver(m, thread, chunks, values, int(place.offsets[0]), box.bytes)

    return d.step(run)


def _read_asynchronously(m: Machine, thread: int, chunks: Access) -> None:
    if m.checks:
        m.checks.races.read(chunks, by_async_proxy=True)
    if m.trace:
        m.trace.add(m, "tma", "store", thread, address=chunks.span[0], bytes=CHUNK * len(chunks.offsets))


def _store(d: Decoder, boxes: Boxes, source: Reader, tensor: bool) -> Step:
    d.require("bulk_group")
    operation = d.require(*OPERATIONS) if "reduce" in d.name else None
    kind = d.require(*BITS, *INTEGERS, *FLOATS) if operation and not tensor else None
    d.flag("noftz")
    d.cache_hints()

    def complete(m: Machine, box: Box, chunks: Access, finished: Array) -> None:
        values = box.part_inside(gather(m.shared.data, chunks.offsets, CHUNK))
        if operation and values.size:
            sums = box.memory.copy()
            update = Update(operation, kind or box.element)
            width = update.width
            update.apply(
                sums.view(np.uint8).ravel(),
                np.arange(0, sums.nbytes, width),
                [values.copy().view(np.uint8).reshape(-1, width)],
            )
            values = sums
        box.memory[...] = values
        chunks.land(finished, m.now)
        m.effects += 1

    def run(m: Machine, g: Group) -> None:
        for thread, box, address in zip(g.ids.tolist(), boxes(m, g, "writes"), source(m, g).tolist(), strict=True):
            if not box.bytes:
                continue
            chunks = _chunks(m, thread, address, box, tensor, "stores")
            m.profile.add(m, tma=1, global_write_bytes=box.memory.nbytes)
            if (
                m.checks
                and (holes := m.checks.undefined.holes(m.shared, chunks.offsets, CHUNK, chunks.threads)) is not None
            ):
                m.checks.undefined.store(holes.reshape(*box.shape, -1)[box.inside], chunks.threads[:1])
            m.bulk_stores.add(m.step, np.array([thread]), partial(complete, m, box, chunks))
            _read_asynchronously(m, thread, chunks)

    return d.step(run)


def _between_blocks(d: Decoder, destination: Reader, source: Reader) -> Step:
    if "reduce" in d.name:
        raise Unsupported("it reduces only into global memory")
    d.require("mbarrier::complete_tx::bytes")
    size, barrier = d.source("u32"), barrier_operand(d, "shared::cluster")

    def run(m: Machine, g: Group) -> None:
        operands = destination(m, g), source(m, g), g.spread(size(m, g)), barrier(m, g).offsets
        for thread, to, of, length, barrier_offset in zip(g.ids.tolist(), *(x.tolist() for x in operands), strict=True):
            check_length(m, thread, length)
            if not length:
                continue
            box = Box(np.empty(0, np.uint8), (), (length,))
            sent, received = (_chunks(m, thread, address, box, False, "copies") for address in (of, to))
            sent.times = m.now
            _read_asynchronously(m, thread, sent)
            holes = m.checks.undefined.holes(m.shared, sent.offsets, CHUNK, sent.threads) if m.checks else None
            _deliver(m, thread, received, gather(m.shared.data, sent.offsets, CHUNK), barrier_offset, length, holes)
            m.profile.add(m, tma=1)

    return d.step(run)


@instruction("st.async")
def store_asynchronously(d: Decoder) -> Step:
    """Registers to another block's shared memory, completing on an mbarrier there."""
    d.flag("weak")
    d.require("mbarrier::complete_tx::bytes")
    space = d.space("shared::cluster")
    address, stored = d.next(), Stored(d, d.require(*TYPES), d.items(vector_length(d)))
    locate, barrier = shared_operand(d, space, stored.width, "writes", address), barrier_operand(d, space)

    def run(m: Machine, g: Group) -> None:
        values, holes = stored.get(m, g)
        place, barriers = locate(m, g), barrier(m, g).offsets
        for offset in np.unique(barriers).tolist():
            mine = barriers == offset
            write = Access(m.step, place.offsets[mine], stored.width, g.ids[mine], place.span, IN_FLIGHT)
            sent, missing = values[mine], None if holes is None else holes[mine]
            _deliver(m, int(g.ids[mine][0]), write, sent, offset, sent.size, missing)

    return d.step(run, payload=stored.registers)


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Step:
    """Closes a thread's group of stores."""
    return d.step(lambda m, g: m.bulk_stores.commit(g))


@instruction("cp.async.bulk.wait_group")
def wait(d: Decoder) -> Step:
    """A store reads shared memory and writes global memory only now, with or without `.read`."""
    d.flag("read")
    allowed = d.literal()

    def run(m: Machine, g: Group) -> None:
        m.bulk_stores.wait(g, allowed)
        if m.trace:
            m.trace.warps(m, g, "tma", "wait", pending=allowed)

    return d.step(run)
