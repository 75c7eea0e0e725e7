"""TMA: bulk copies, plain or through a tensor map."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from workbench.layout import swizzle_address
from workbench.sim.isa.copies import gathers
from workbench.sim.isa.copies.boxes import CHUNK, Box, Boxes, check_length, plain_boxes, tensor_boxes
from workbench.sim.isa.copies.deliveries import deliver, remote_update, start_delivery
from workbench.sim.isa.decode import Decoder, Reader, instruction
from workbench.sim.isa.memory.atomics import OPERATIONS, Update
from workbench.sim.isa.payload import barrier_operand
from workbench.sim.machine.events import ASYNC_PROXY, Access, BulkAccess, Kind, Semantics
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group, alone
from workbench.sim.ptx.types import BITS, FLOATS, INTEGERS, Unsupported


def _chunks(m: Machine, thread: int, address: int, box: Box, tensor: bool, verb: str) -> access.Request:
    """Where a box's 16-byte chunks lie in shared memory, in the box's own order."""
    rows = math.prod(box.shape[:-1])
    align = 128 if tensor else CHUNK
    request = access.resolve_shared(m, alone(thread), np.array([address]), rows * box.pitch, verb, align, remote=True)
    start = int(request.addresses[0])
    if box.swizzle and start % (8 * box.swizzle) and m.checked and not (box.others and rows == 4):
        m.warn(
            f"this swizzled tile starts at {m.shared_name(start)}, which is not a multiple of {8 * box.swizzle}. "
            "The swizzle acts on absolute addresses, so the tile begins in the middle of the pattern."
        )
    plain = start + (np.arange(rows)[:, None] * box.pitch + np.arange(0, box.row_bytes, CHUNK)).ravel()
    swizzled, threads = swizzle_address(plain, box.swizzle), np.full(len(plain), thread)
    span = start - start % 128, request.span[1] + -request.span[1] % 128
    offsets = swizzled + (int(request.offsets[0]) - start)
    return access.Request("shared", request.group, threads, swizzled, CHUNK, m.shared, offsets, span)


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def bulk_copy(d: Decoder) -> Step:
    """Loads, stores and reducing stores; tiled, gather4, scatter4 and im2col; multicast; `.cp_mask`; block to block."""
    rank = int(d.require(*(f"{n}d" for n in range(1, 6)))[0]) if d.name.endswith("tensor") else 0
    mode = d.option("tile", *gathers.MODES) if rank else None
    d.flag("cta_group::1")
    to, of = (d.space("shared", "shared::cluster", "global") for _ in range(2))
    destination, source = d.next(), d.next()
    far = destination if to == "global" else source
    if of == "shared" and to != "global" and not rank:
        return _between_blocks(d, d.address(to, destination), d.address(of, source))
    if (to == "global") == (of == "global") or None in (to, of):
        raise Unsupported("it must copy between global and shared memory")
    if mode and mode != "tile":
        boxes = gathers.gathered_boxes(d, far, rank, mode)
    else:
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
            start = start_delivery(m, "tma load", alone(thread), box.bytes)
            for piece in box.pieces:
                m.emit(BulkAccess("read", start, piece.address, piece.memory, box.tensor_map))
            pair, values = np.array([address, barrier_address]), box.read()
            ranks = [] if mask is None else [rank for rank in range(16) if mask >> rank & 1]
            targets = [pair & addresses.SHARED_MASK | rank << addresses.RANK_SHIFT for rank in ranks]
            for target in ([pair] if mask is None else targets) if box.bytes else ():
                request = access.resolve_shared(m, start.group, target[1:], 8, "uses an mbarrier of", remote=True)
                chunks = _chunks(m, thread, int(target[0]), box, tensor, "copies")
                deliver(m, start, chunks, values, int(request.offsets[0]))

    return d.step(run)


def _store(d: Decoder, boxes: Boxes, source: Reader, tensor: bool) -> Step:
    d.require("bulk_group")
    operation = d.require(*OPERATIONS) if "reduce" in d.name else None
    kind = d.require(*BITS, *INTEGERS, *FLOATS) if operation and not tensor else None
    d.flag("noftz")
    d.cache_hints()
    if not (operation or tensor) and d.flag("cp_mask"):
        boxes = gathers.masked_boxes(boxes, d.source("u16"))
    semantics = Semantics("relaxed", "gpu", "async") if operation else ASYNC_PROXY

    def complete(m: Machine, box: Box, chunks: access.Request, finished: Array) -> None:
        tile = gather(m.shared.data, chunks.offsets, CHUNK)
        for piece in box.pieces:
            put(piece, piece.part_inside(tile))
        m.effects += 1

    def put(box: Box, values: Array) -> None:
        if operation and values.size:
            reduced = box.memory.copy()
            update = Update(operation, kind or box.element)
            width = update.width
            update.apply(
                reduced.view(np.uint8).ravel(),
                np.arange(0, reduced.nbytes, width),
                [values.copy().view(np.uint8).reshape(-1, width)],
            )
            values = reduced
        box.memory[...] = values

    def run(m: Machine, g: Group) -> None:
        for thread, box, address in zip(g.ids.tolist(), boxes(m, g, "writes"), source(m, g).tolist(), strict=True):
            if not box.bytes:
                continue
            chunks = _chunks(m, thread, address, box, tensor, "stores")
            if (undefined := access.undefined_bits(m, chunks)) is not None:
                for piece in box.pieces:
                    m.undefined.store(undefined.reshape(*box.shape, -1)[piece.inside], chunks.threads[:1])
            reading = m.bulk_stores.start(chunks.group, box.bytes, partial(complete, m, box, chunks))
            m.emit(Access("read", chunks, ASYNC_PROXY, operation=reading))
            writing = m.bulk_writes.start(chunks.group, box.bytes)
            for piece in box.pieces:
                change: Kind = "update" if operation else "write"
                m.emit(BulkAccess(change, writing, piece.address, piece.memory, box.tensor_map, semantics))

    return d.step(run)


def _between_blocks(d: Decoder, destination: Reader, source: Reader) -> Step:
    update = remote_update(d) if "reduce" in d.name else None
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
            start = start_delivery(m, "tma copy", sent.group, length)
            m.emit(Access("read", sent, ASYNC_PROXY, operation=start))
            values = gather(m.shared.data, sent.offsets, CHUNK)
            deliver(m, start, received, values, barrier_offset, access.undefined_bits(m, sent), update)

    return d.step(run)


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Step:
    """Closes a thread's group of stores."""

    def run(m: Machine, g: Group) -> None:
        m.bulk_stores.commit(g)
        m.bulk_writes.commit(g)

    return d.step(run)


@instruction("cp.async.bulk.wait_group")
def wait(d: Decoder) -> Step:
    """A store reads shared memory and writes global memory only now, with or without `.read`."""
    reads_only, allowed = d.flag("read"), d.literal()

    def run(m: Machine, g: Group) -> None:
        m.bulk_stores.wait(g, allowed)
        if not reads_only:
            m.bulk_writes.wait(g, allowed)

    return d.step(run)
