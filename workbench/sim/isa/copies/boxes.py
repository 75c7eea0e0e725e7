"""The global side of a bulk copy: which bytes of which array a box, or a plain run of bytes, stands for."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, Reader
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.memory import access, addresses, tensormaps
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group, alone
from workbench.sim.ptx.types import Unsupported

CHUNK = 16
_REMEMBERED = 4096  # boxes


@dataclass(eq=False)
class Box:
    """The global side of one copy."""

    memory: Array  # the part that lies inside the array, as a view of the array's own elements
    inside: tuple[slice, ...]  # where that part is in the box
    shape: tuple[int, ...]
    swizzle: int = 0
    element: str = "u8"
    filled: int = CHUNK  # bytes of each chunk in shared memory; packed elements leave the rest as padding
    address: int = 0  # of the first element of `memory`
    tensor_map: int | None = None  # the address of its map
    fill: int = 0  # for every two bytes that lie outside the array
    region: Region | None = None  # that holds `memory`, unless that is empty
    others: tuple[Box, ...] = ()  # further parts of the same box, where no one view holds them all
    rounds: bool = False  # to TF32
    unit: int = CHUNK  # that the swizzle moves

    @property
    def pieces(self) -> tuple[Box, ...]:
        return self, *self.others

    @cached_property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.memory.itemsize

    @property
    def row_bytes(self) -> int:
        """What a row takes in shared memory."""
        return self.shape[-1] * self.memory.itemsize * CHUNK // self.filled

    @property
    def pitch(self) -> int:
        """Bytes from one row to the next in shared memory. A row narrower than the swizzle is padded to its width."""
        return self.swizzle or self.row_bytes

    @cached_property
    def geometry(self) -> tuple[int, int, int, int, int]:
        """Its rows, pitch, row bytes, swizzle and unit: all that decides where its chunks go in shared memory."""
        return math.prod(self.shape[:-1]), self.pitch, self.row_bytes, self.swizzle, self.unit

    @property
    def places(self) -> Array:
        """The address of each element of `memory`."""
        axes = zip(self.memory.shape, self.memory.strides, strict=True)
        return self.address + np.asarray(sum(np.ix_(*(np.arange(extent) * stride for extent, stride in axes))))

    def read(self) -> Array:
        """Its bytes as (chunks, 16), in a fresh array."""
        if self.memory.shape == self.shape and self.filled == CHUNK and not self.others:
            return self._converted(self.memory.copy()).view(np.uint8).reshape(-1, CHUNK)
        values = np.zeros(self.shape, self.memory.dtype)
        if self.fill:
            values.view(np.uint16)[...] = self.fill
        for piece in self.pieces:
            values[piece.inside] = self._converted(piece.memory)
        chunks = np.full((self.bytes // self.filled, CHUNK), 0xFF, np.uint8)
        chunks[:, : self.filled] = values.view(np.uint8).reshape(-1, self.filled)
        return chunks

    def _converted(self, bits: Array) -> Array:
        """A map of TF32 rounds each float32 that it loads, to nearest even."""
        if not self.rounds:
            return bits
        return np.where(bits & 0x7FFFFFFF > 0x7F800000, 0x7FFFE000, bits + 0xFFF + (bits >> 13 & 1) >> 13 << 13)

    @property
    def marks(self) -> Array | None:
        """The region's marks of unwritten bytes, viewed as `memory` is."""
        memory, region = self.memory, self.region
        if region is None or region.undefined is None or not memory.size:
            return None
        return np.ndarray(memory.shape, memory.dtype, region.undefined, self.address - region.origin, memory.strides)

    def undefined_bits(self, m: Machine, thread: int) -> Array | None:
        """Those of the bytes that `read` gives."""
        pieces = [(piece, marks) for piece in self.pieces if (marks := piece.marks) is not None and marks.any()]
        if not pieces:
            return None
        size = self.memory.itemsize
        undefined, chunks = (
            np.zeros((*self.shape, size), np.int64),
            np.zeros((self.bytes // self.filled, CHUNK), np.int64),
        )
        for piece, marks in pieces:
            rows = marks.copy().view(np.uint8).reshape(-1, size)
            found = m.undefined.from_global(rows, np.full(len(rows), thread), piece.places.ravel())
            undefined[piece.inside] = found.reshape(*marks.shape, size)
        chunks[:, : self.filled] = undefined.reshape(-1, self.filled)
        return chunks

    def part_inside(self, chunks: Array) -> Array:
        return chunks.view(self.memory.dtype).reshape(self.shape)[self.inside]


Boxes = Callable[[Machine, Group, str], list[Box]]


def _known_boxes(launch: Launch) -> dict[tuple[object, ...], Box]:
    """Many blocks load the same box. It is a view, so it stays right when the array changes."""
    return {}


def tensor_boxes(d: Decoder, operand: ptx.Operand, rank: int) -> Boxes:
    if not isinstance(operand, ptx.Address) or len(operand.coordinates) != rank:
        raise Unsupported(f"it needs a tensor map with {rank} coordinates")
    pointer, corner = d.address(None, operand), d.sources("s32", items=operand.coordinates)

    def boxes(m: Machine, g: Group, verb: str) -> list[Box]:
        copies = zip(g.ids.tolist(), pointer(m, g).tolist(), corner(m, g)[:, ::-1].tolist(), strict=True)
        known, found, tilings = m.launch.part(_known_boxes), [], dict[int, tensormaps.Tiling]()
        if len(known) > _REMEMBERED:
            known.clear()
        for thread, at, start in copies:
            tiling = tilings[at] = tilings.get(at) or find_tiling(m, thread, at, rank)
            if (box := known.get(key := (m.step, at, tiling, *start))) is None:
                box = known[key] = tiled_box(m, thread, at, tiling, start, verb)
            found.append(box)
        return found

    return boxes


def find_tiling(m: Machine, thread: int, address: int, rank: int, im2col: bool = False) -> tensormaps.Tiling:
    address = int(m.launch.memory.mirrors.follow(np.array(address)))
    region, tiling = m.launch.memory.region(address >> addresses.WINDOW_BITS), None
    if region and region.start <= address <= region.end - tensormaps.SIZE:
        tiling = tensormaps.decode(region.data[address - region.origin :][: tensormaps.SIZE].tobytes())

    def refuse(text: str, cure: str | None = None) -> NoReturn:
        raise m.fault("tensor-map", f"{m.threads.name(thread)} {text}.", thread, address=address, cure=cure)

    if tiling is None:
        copied = address >> addresses.WINDOW_BITS in (addresses.LOCAL, addresses.SHARED)
        what = "a copy in local or shared memory, which TMA cannot read" if copied else "bytes that hold no tensor map"
        refuse(f"gives TMA the address of {what}")
    if address % 64:
        cure = "Declare the map's type with alignas(64)."
        refuse(f"gives TMA a tensor map whose address is {address % 64} past a multiple of 64", cure)
    if (axes := len(tiling.extents)) != rank:
        refuse(
            f"makes a {rank}-dimensional copy with a {axes}-dimensional tensor map", f"Use the .{axes}d instruction."
        )
    if bool(tiling.traversal.corners) != im2col:
        mismatch = "an im2col copy with a tiled" if im2col else "a tiled copy with an im2col"
        refuse(f"makes {mismatch} tensor map", "Use .im2col if, and only if, the map was made with `im2col=`.")
    start = int(m.launch.memory.mirrors.follow(np.array(tiling.address)))
    return tiling if start == tiling.address else replace(tiling, address=start)


def tiled_box(m: Machine, thread: int, tensor_map: int, tiling: tensormaps.Tiling, corner: list[int], verb: str) -> Box:
    if tiling.packed:
        if verb != "reads" or corner[-1] % 128:
            summary = f"{m.threads.name(thread)} {verb} a box of {tiling.packed}-bit elements at element {corner[-1]}."
            raise m.fault(
                "tensor-map", summary, thread, cure="Use a packed map for loads, at multiples of 128 elements."
            )
        corner = [*corner[:-1], corner[-1] * tiling.packed // 8]
    elif tiling.element == "b4":  # The coordinate counts elements, and the map bytes.
        corner = [*corner[:-1], corner[-1] // 2]
    if corner[-1] * tiling.itemsize % CHUNK:
        summary = (
            f"{m.threads.name(thread)} starts a box at element {corner[-1]} of the contiguous axis, which is not "
            f"a multiple of {CHUNK} bytes."
        )
        cure = f"Keep the first coordinate a multiple of {CHUNK // tiling.itemsize}."
        raise m.fault("misaligned", summary, thread, cure=cure)
    if verb != "reads" and min(corner) < 0:
        summary = f"{m.threads.name(thread)} stores a box at the negative coordinates {tuple(corner[::-1])}."
        raise m.fault("out-of-bounds", summary, thread, cure="Only a load may start before the array.")
    # A store is clipped in whole chunks, so it goes past the end of a row that is not a whole number of them.
    *outer, width = tiling.extents
    extents = (*outer, width if verb == "reads" else width + -width % (CHUNK // tiling.itemsize))
    steps = tiling.traversal.steps or (1,) * len(corner)
    shape, inside, counts, strides, first, length = [], [], [], [], 0, tiling.itemsize
    for at, side, extent, step, stride in zip(corner, tiling.box, extents, steps, tiling.strides, strict=True):
        taken = range(max(at, at % step), min(at + side, extent), step)
        skipped = (taken.start - at) // step
        shape.append(-(-side // step))
        inside.append(slice(skipped, skipped + len(taken)))
        counts.append(len(taken))
        strides.append(stride * step)
        first += taken.start * stride
        length += (len(taken) - 1) * step * stride
    if not all(counts):
        part, inside, first = np.empty([0] * len(shape), f"u{tiling.itemsize}"), [slice(0, 0)] * len(shape), 0
    else:
        start = np.array([tiling.address + first])
        (request,) = access.resolve(m, alone(thread), "global", start, length, verb, align=CHUNK)
        part = np.ndarray(counts, f"u{tiling.itemsize}", request.memory.data, int(request.offsets[0]), strides)
        if taken.stop > width and m.checked:
            m.warn(
                f"a TMA store is clipped in units of {CHUNK} bytes, so this one also overwrites the "
                f"{extents[-1] - width} elements after each row of {width}."
            )
    return Box(
        part,
        tuple(inside),
        tuple(shape),
        tiling.swizzle,
        tiling.element.replace("tf32", "f32"),
        2 * tiling.packed or CHUNK,
        tiling.address + first,
        tensor_map,
        tensormaps.OOB_NAN * tiling.traversal.nan_fill,
        m.launch.memory.regions.get(tiling.address + first >> addresses.WINDOW_BITS),
        rounds=tiling.element == "tf32",
        unit=tiling.unit,
    )


def plain_boxes(pointer: Reader, size: Reader) -> Boxes:
    def box(m: Machine, thread: int, address: int, length: int, verb: str) -> Box:
        check_length(m, thread, length)
        (request,) = access.resolve(m, alone(thread), "global", np.array([address]), length, verb, align=CHUNK)
        address = int(request.addresses[0])
        run, region = (
            request.memory.data[request.offsets[0] :][:length],
            m.launch.memory.regions[address >> addresses.WINDOW_BITS],
        )
        return Box(run, (slice(None),), (length,), address=address, region=region)

    def boxes(m: Machine, g: Group, verb: str) -> list[Box]:
        copies = zip(g.ids.tolist(), pointer(m, g).tolist(), g.spread(size(m, g)).tolist(), strict=True)
        return [box(m, *copy, verb) for copy in copies]

    return boxes


def check_length(m: Machine, thread: int, length: int) -> None:
    if length % CHUNK:
        summary = f"{m.threads.name(thread)} makes a bulk copy of {length:,} bytes, which is not a multiple of {CHUNK}."
        raise m.fault("misaligned", summary, thread)
