"""TMA: bulk copies, plain or through a tensor map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from workbench.layout import swizzle_address
from workbench.sim.isa.copies import gathers
from workbench.sim.isa.copies.boxes import CHUNK, Box, Boxes, check_length, plain_boxes, tensor_boxes
from workbench.sim.isa.copies.deliveries import barriers_beside, deliver, remote_update, start_delivery
from workbench.sim.isa.decode import Decoder, Reader, instruction
from workbench.sim.isa.memory.atomics import Update
from workbench.sim.isa.payload import barrier_operand
from workbench.sim.machine.events import (
    ASYNC_PROXY,
    Access,
    AsyncStart,
    BulkAccess,
    Copies,
    Kind,
    Semantics,
    TensorTile,
)
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.sync.mbarriers import Delivery
from workbench.sim.machine.threads import WARP, Array, Group, Repeated, alone
from workbench.sim.machine.undefined import computed
from workbench.sim.ptx.types import BITS, Unsupported

_WORDS = ("u32", "s32", "u64")
#: The element types of each reduction. Through a tensor map, any other is an illegal instruction on an H100.
_REDUCIBLE = {
    "add": (*_WORDS, "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), (*_WORDS, "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), (*_WORDS, "b32", "b64")),
}

_PERIOD = 1024  # bytes after which every swizzle repeats


@lru_cache(maxsize=256)
def _pattern(rows: int, pitch: int, row_bytes: int, swizzle: int, unit: int, start: int) -> tuple[Array, Array | None]:
    """How far each chunk of a box lies from its `start`. Also, if they leave no gap, the chunk at each place."""
    plain = start + (np.arange(rows)[:, None] * pitch + np.arange(0, row_bytes, CHUNK)).ravel()
    places = swizzle_address(plain, swizzle, unit) - start
    order = np.argsort(places)
    return places, order if np.array_equal(places[order], np.arange(len(places)) * CHUNK) else None


@dataclass
class _Tiles:
    """Where copies of one shape lie in shared memory."""

    whole: access.Request  # their 16-byte chunks: copy after copy, each in its box's own order
    starts: list[int]  # as offsets
    addresses: list[int]  # the same, within their blocks
    size: int
    orders: list[Array | None]  # as `_pattern` gives them

    def one(self, i: int, group: Group) -> access.Request:
        whole, count = self.whole, len(self.whole.offsets) // len(self.starts)
        rows, low = slice(i * count, (i + 1) * count), self.addresses[i]
        arrays = whole.threads[rows], whole.addresses[rows], CHUNK, whole.memory, whole.offsets[rows]
        return access.Request("shared", group, *arrays, _lines(low, low + self.size))


def _lines(low: int, high: int) -> tuple[int, int]:
    """A swizzle moves a chunk within its 128 bytes."""
    return low - low % 128, high + -high % 128


def _tiles(m: Machine, threads: Group, starts: Array, box: Box, tensor: bool, verb: str) -> _Tiles:
    """`threads` names the thread of each start."""
    rows = box.geometry[0]
    size, align = rows * box.pitch, 128 if tensor else CHUNK
    request = access.resolve_shared(m, threads, starts, size, verb, align, remote=True)
    addresses = request.addresses.tolist()
    phases = [start % _PERIOD for start in addresses]
    patterns = {phase: _pattern(*box.geometry, phase) for phase in set(phases)}
    places = np.array([patterns[phase][0] for phase in (phases if len(patterns) > 1 else phases[:1])])
    within, offsets = ((places + starts[:, None]).ravel() for starts in (request.addresses, request.offsets))
    ids, span = threads.ids.repeat(places.shape[1]), _lines(*request.span)
    whole = access.Request("shared", threads, ids, within, CHUNK, m.shared, offsets, span)
    if tensor:
        m.emit(TensorTile(whole, request.offsets, size, box.swizzle, verb != "stores", box.unit))
    return _Tiles(whole, request.offsets.tolist(), addresses, size, [patterns[phase][1] for phase in phases])


def _chunks(m: Machine, thread: int, address: int, box: Box, tensor: bool, verb: str) -> access.Request:
    """Where one box's 16-byte chunks lie in shared memory, in the box's own order."""
    return _tiles(m, alone(thread), np.array([address]), box, tensor, verb).whole


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def bulk_copy(d: Decoder) -> Step:
    """Loads, stores, reductions; tiled, gather4, scatter4 and im2col; multicast; pairs; `.cp_mask`; block to block."""
    rank = int(d.require(*(f"{n}d" for n in range(1, 6)))[0]) if d.name.endswith("tensor") else 0
    mode = d.option("tile", *gathers.MODES) if rank else None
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
    barrier, paired = d.address("shared"), tensor and d.option("cta_group::1", "cta_group::2") == "cta_group::2"
    multicast = d.source("u16") if d.flag("multicast::cluster") else None
    d.cache_hints()

    def run(m: Machine, g: Group) -> None:
        masks = g.spread(multicast(m, g)).tolist() if multicast else [None] * g.size
        operands = boxes(m, g, "reads"), destination(m, g).tolist(), barrier(m, g).tolist(), masks
        sends: list[_Send] = []
        for group, box, address, barrier_address, mask in zip(g.singles, *operands, strict=True):
            start = start_delivery(m, "tma load", group, box.bytes)
            for piece in box.pieces:
                m.emit(BulkAccess("read", start, piece.address, piece.memory, box.tensor_map))
            if mask is None:
                sends.append(_Send(start, box, address, barrier_address))
            else:
                # In each pair that gets the tile, the barrier is in the block of the parity that the address names.
                own = addresses.SHARED_MASK | paired << addresses.RANK_SHIFT
                address, barrier_address = address & addresses.SHARED_MASK, barrier_address & own
                sends += [_Send(start, box, address | rank, barrier_address | rank & ~own) for rank in _ranks(mask)]
        for _, alike in groupby((send for send in sends if send.box.bytes), lambda send: send.box.geometry):
            _send(m, list(alike), tensor, paired)

    return d.step(run)


class _Send(NamedTuple):
    """A load's write to one block."""

    start: AsyncStart
    box: Box
    address: int
    barrier: int


@lru_cache(maxsize=256)
def _ranks(mask: int) -> list[int]:
    """The blocks of a multicast, as the bits that they have in an address."""
    return [rank << addresses.RANK_SHIFT for rank in range(16) if mask >> rank & 1]


def _send(m: Machine, sends: list[_Send], tensor: bool, paired: bool) -> None:
    """Start writes of one shape. They are resolved and checked together, since a batch has dozens at each step."""
    starts, boxes, targets, barrier_addresses = zip(*sends, strict=True)
    threads = Repeated(np.concatenate([start.group.ids for start in starts]))
    barriers = access.resolve_shared(m, threads, np.array(barrier_addresses), 8, "uses an mbarrier of", remote=True)
    m.effects += len(sends)
    if not m.launch.options.lands:
        for start, number in zip(starts, m.mbarriers.find(threads.ids, barriers.offsets).tolist(), strict=True):
            m.mbarriers.all[number].copies.append(Delivery(start, lambda: None))
        return
    tiles = _tiles(m, threads, np.array(targets), boxes[0], tensor, "copies")
    found = barriers_beside(m, threads.ids, barriers.offsets, np.array(tiles.starts), paired)
    values = {box: box.read() for box in set(boxes)}
    suspects = {box for box in values if box.others or (box.region and box.region.undefined is not None)}
    placed: dict[tuple[Box, int], Array] = {}
    for i, (start, box, order, barrier) in enumerate(zip(starts, boxes, tiles.orders, found, strict=True)):
        undefined = box.undefined_bits(m, int(start.group.ids[0])) if box in suspects else None
        if order is None or undefined is not None:
            land = partial(m.shared.store, tiles.one(i, start.group).offsets, values[box], undefined)
        else:
            if (key := (box, id(order))) not in placed:
                placed[key] = values[box].take(order, axis=0).ravel()
            land = partial(m.shared.fill, tiles.starts[i], placed[key])
        barrier.copies.append(Delivery(start, land))

    def write(i: int) -> Access:
        return Access("write", tiles.one(i, starts[i].group), ASYNC_PROXY, None, values[boxes[i]], starts[i], found[i])

    m.emit_copies(Copies(tiles.whole, np.concatenate([values[box] for box in boxes]), starts, found, write))


def _store(d: Decoder, boxes: Boxes, source: Reader, tensor: bool) -> Step:
    d.require("bulk_group")
    operation = d.require(*_REDUCIBLE) if "reduce" in d.name else None
    kind = d.require(*_REDUCIBLE[operation]) if operation and not tensor else None
    d.flag("noftz")
    d.cache_hints()
    if not (operation or tensor) and d.flag("cp_mask"):
        boxes = gathers.masked_boxes(boxes, d.source("u16"))
    semantics = Semantics("relaxed", "gpu", "async") if operation else ASYNC_PROXY

    def complete(m: Machine, box: Box, chunks: access.Request, spoilers: list[Callable[[], None]], _: Array) -> None:
        tile = gather(m.shared.data, chunks.offsets, CHUNK)
        for piece in box.pieces:
            put(piece, piece.part_inside(tile))
        for spoil in spoilers:
            spoil()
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
        if (marks := box.marks) is not None:
            marks[...] = 0

    def store(m: Machine, threads: Group, each: Sequence[Box], starts: Array) -> None:
        for thread, box in zip(threads.ids.tolist(), each, strict=True):
            if operation and tensor and box.element not in _REDUCIBLE[operation]:
                what = "1-byte elements" if box.element == "u8" else box.element
                summary = f"{m.threads.name(thread)} reduces with .{operation} through a tensor map of {what}."
                types = ", ".join(x for x in _REDUCIBLE[operation] if x not in BITS)
                raise m.fault("tensor-map", summary, thread, cure=f"TMA has .{operation} only for {types}.")
        tiles, readings = _tiles(m, threads, starts, each[0], tensor, "stores"), []
        parts = [tiles.one(i, group) for i, group in enumerate(threads.singles)]
        suspect = access.undefined_bits(m, tiles.whole) is not None
        for box, chunks in zip(each, parts, strict=True):
            thread, spoilers = chunks.threads[:1], []
            if suspect and (undefined := access.undefined_bits(m, chunks)) is not None:
                undefined = (computed(undefined) if operation else undefined).reshape(*box.shape, -1)
                spoilers = [
                    m.undefined.store(undefined[piece.inside], thread, piece.region, piece.places)
                    for piece in box.pieces
                    if piece.region
                ]
            if operation:
                m.undefined.reach(box.undefined_bits(m, int(thread[0])), thread, "a reduction")
            readings.append(m.bulk_stores.start(chunks.group, box.bytes, partial(complete, m, box, chunks, spoilers)))

        def read(i: int) -> Access:
            return Access("read", parts[i], ASYNC_PROXY, operation=readings[i])

        m.emit_copies(Copies(tiles.whole, None, readings, (), read))
        for box, chunks in zip(each, parts, strict=True):
            writing = m.bulk_writes.start(chunks.group, box.bytes)
            tile = gather(m.shared.data, chunks.offsets, CHUNK) if m.checked and not operation else None
            for piece in box.pieces:
                change: Kind = "update" if operation else "write"
                values = None if tile is None else np.ascontiguousarray(piece.part_inside(tile)).view(np.uint8)
                m.emit(BulkAccess(change, writing, piece.address, piece.memory, box.tensor_map, semantics, values))

    def run(m: Machine, g: Group) -> None:
        copies = list(zip(g.ids.tolist(), boxes(m, g, "writes"), source(m, g).tolist(), strict=True))
        if not operation:  # Lanes that ask for the same store, as the CuTe DSL's do, get one: ptxas issues it by warp.
            copies = sorted({(copy[0] // WARP, *copy[1:]): copy for copy in reversed(copies)}.values())
        for _, alike in groupby((copy for copy in copies if copy[1].bytes), lambda copy: copy[1].geometry):
            threads, each, starts = zip(*alike, strict=True)
            store(m, Group(np.array(threads)), each, np.array(starts))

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
