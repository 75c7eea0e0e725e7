"""Loads and stores: from the addresses of a group of threads to bytes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from workbench.sim.machine.events import WEAK, Access, ClusterAddress, Semantics
from workbench.sim.machine.memory import addresses as layout
from workbench.sim.machine.memory import local_arrays
from workbench.sim.machine.memory.allocations import DEVICE
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.memory.storage import BlockMemory, gather
from workbench.sim.machine.memory.views import View
from workbench.sim.machine.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

_SPACES = {layout.SHARED: "shared::cluster", layout.LOCAL: "local"}
_ONE_WINDOW = range(1 << layout.WINDOW_BITS)  # the bits in which two addresses of one window can differ


@dataclass(slots=True)
class Request:
    """The part of an access that lands in one memory: `width` bytes at each of `offsets` into its data."""

    space: str  # shared, local, global or const; the kernel's parameters are const
    group: Group
    threads: Array  # of each address: the group's own, unless a thread makes many, as for TMA and wgmma
    addresses: Array  # in the space; a shared one is within the block `offset // memory.stride`
    width: int
    memory: Region | BlockMemory
    offsets: Array
    span: tuple[int, int] = (0, 0)  # in shared and global memory, a range that holds all its bytes
    positions: EllipsisType | Array = ...  # of these threads in the whole access

    def part(self, mask: Array) -> Request:
        group, addresses, offsets = Group(self.threads[mask]), self.addresses[mask], self.offsets[mask]
        return Request(self.space, group, group.ids, addresses, self.width, self.memory, offsets, self.span)

    def in_pieces(self, width: int) -> Request:
        """The same bytes, as several narrower accesses by each thread."""
        steps = np.arange(0, self.width, width)
        addresses, offsets = (np.add.outer(starts, steps).ravel() for starts in (self.addresses, self.offsets))
        return replace(self, threads=self.threads.repeat(len(steps)), addresses=addresses, width=width, offsets=offsets)


def resolve(
    m: Machine, g: Group, space: str | None, addresses: Array, width: int, verb: str, align: int | None = None
) -> Iterator[Request]:
    """Resolve addresses in a state space (None for generic), refusing any that is out of bounds or misaligned."""
    if space in ("shared", "shared::cluster"):
        yield resolve_shared(m, g, addresses, width, verb, align, remote=space != "shared")
    elif space == "local":
        yield _resolve_local(m, g, addresses, width, verb)
    elif (bounds := _bounds(addresses := m.launch.memory.mirrors.follow(addresses)))[0] ^ bounds[1] in _ONE_WINDOW:
        window = bounds[0] >> layout.WINDOW_BITS
        if space is None and window in _SPACES:
            yield from resolve(m, g, _SPACES[window], addresses - layout.start(window), width, verb, align)
        else:
            yield _resolve_global(m, g, addresses, bounds, width, verb, align)
    else:
        windows = addresses >> layout.WINDOW_BITS
        for window in np.unique(windows):
            positions = np.flatnonzero(windows == window)
            for request in resolve(m, Group(g.ids[positions]), space, addresses[positions], width, verb, align):
                request.positions = positions
                yield request


def _bounds(addresses: Array) -> tuple[int, int]:
    if len(addresses) == 1:
        return (int(addresses[0]),) * 2
    return int(addresses[addresses.argmin()]), int(addresses[addresses.argmax()])  # quicker than min and max


def resolve_shared(
    m: Machine, g: Group, addresses: Array, width: int, verb: str, align: int | None = None, remote: bool = False
) -> Request:
    blocks, size = m.threads.block[g.index], m.threads.shape.cluster_size
    if size > 1:
        ranks, own = addresses >> layout.RANK_SHIFT, m.threads.rank[g.index]
        if (bad := (ranks < 0) | (ranks >= size) if remote else ranks != own).any():
            i = int(np.argmax(bad))
            where = f"outside its cluster of {size}" if remote else "of another block, without .shared::cluster"
            _refuse(m, "out-of-bounds", g, i, addresses, f"{verb} shared address {addresses[i]:#x}, {where}.")
        addresses, blocks = addresses & layout.SHARED_MASK, blocks - own + ranks
        if remote:
            m.emit(ClusterAddress(g.ids, blocks))
    low, high = _bounds(addresses)
    span = low, high + width
    if (first := outside_shared(m, addresses, width, span)) is not None:
        refuse_shared(m, int(g.ids[first]), int(addresses[first]), width, verb)
    if np.bitwise_or.reduce(addresses) % (align or width):
        _misaligned(m, g, addresses, align or width, verb, shared=True)
    return Request("shared", g, g.ids, addresses, width, m.shared, blocks * m.shared.stride + addresses, span)


def outside_shared(m: Machine, addresses: Array, width: int, span: tuple[int, int]) -> int | None:
    """The position of the first access that is not wholly inside one shared variable."""
    starts, ends = m.launch.shared_starts, m.launch.shared_ends
    if span[1] <= ends[bisect_right(starts, span[0])]:
        return None
    outside = addresses + width > np.array(ends)[np.searchsorted(starts, addresses, side="right")]
    return int(np.argmax(outside)) if outside.any() else None


def refuse_shared(m: Machine, thread: int, address: int, width: int, verb: str) -> NoReturn:
    signed = address - (1 << 32) if 1 << 31 <= address < 1 << 32 else address
    variable = m.variable_near(signed)
    size = f"which has {variable.size or m.launch.shared_mem:,} bytes" if variable else "but the kernel declares none"
    summary = f"{m.threads.name(thread)} {verb} {width:,} bytes at {m.shared_name(signed)}, {size}."
    dynamic = variable is not None and not variable.size
    cure = "Check the index, and that the launch's shared_mem covers the dynamic array." if dynamic else None
    raise m.fault("out-of-bounds", summary, thread, address=address, cure=cure)


def _local_spans(m: Machine) -> list[tuple[int, int]]:
    return [(0, m.local.size), *m.program.local_arrays.spans[1:]]


def allowed(m: Machine, space: str | None, writes: bool) -> Iterator[tuple[Region | BlockMemory, int, int]]:
    """Ranges of addresses in which `resolve` takes any aligned access of the present step."""
    if space in (None, "local"):
        for number, (start, end) in enumerate(_local_spans(m)):
            yield m.local, start + (number << local_arrays.SHIFT), end + (number << local_arrays.SHIFT)
    if space in (None, "shared"):
        yield from ((m.shared, *span) for span in zip(m.launch.shared_starts, m.launch.shared_ends[1:], strict=True))
    for region in m.launch.memory.regions.values() if space in (None, "global", "const") else ():
        for view in region.views if len(region.views) == 1 else _reachable(m, region):
            if not writes or (view.writable and not view.gaps and not region.constant):
                yield region, view.start, view.end


def _resolve_local(m: Machine, g: Group, addresses: Array, width: int, verb: str) -> Request:
    spans, numbers = np.array(_local_spans(m)), local_arrays.number_of(addresses)
    numbers *= (numbers > 0) & (numbers < len(spans))
    addresses, (starts, ends) = addresses - (numbers << local_arrays.SHIFT), spans.take(numbers, axis=0).T
    if (bad := (addresses < starts) | (addresses + width > ends)).any():
        i = int(np.argmax(bad))
        what = f"an array of {ends[i] - starts[i]:,} bytes in" if numbers[i] else f"the {ends[i]:,} bytes of"
        text = f"{verb} {width} bytes at byte {addresses[i] - starts[i]:,} of {what} its local memory."
        _refuse(m, "out-of-bounds", g, i, addresses, text)
    if np.bitwise_or.reduce(addresses) % width:
        _misaligned(m, g, addresses, width, verb)
    return Request("local", g, g.ids, addresses, width, m.local, g.ids * m.local.stride + addresses)


def _resolve_global(
    m: Machine, g: Group, addresses: Array, bounds: tuple[int, int], width: int, verb: str, align: int | None
) -> Request:
    window = bounds[0] >> layout.WINDOW_BITS
    region = m.launch.memory.regions.get(window) or m.launch.memory.region(window)
    if region is None:
        _refuse_window(m, g, addresses, width, verb)
    views = region.views if len(region.views) == 1 else _reachable(m, region)
    view, span = views[0], (bounds[0], bounds[1] + width)
    if span[0] < view.start or span[1] > view.end or (verb != "reads" and (view.gaps or not view.writable)):
        _check_views(m, g, addresses, width, verb, region, views)
    if np.bitwise_or.reduce(addresses) % (align or width):
        _misaligned(m, g, addresses, align or width, verb, region)
    if region.constant and verb != "reads":
        _refuse(m, "out-of-bounds", g, 0, addresses, f"{verb} {region.name}, which is read-only.", "Write to a copy.")
    space = "const" if region.constant else "global"
    return Request(space, g, g.ids, addresses, width, region, addresses - region.origin, span)


def _refuse_window(m: Machine, g: Group, addresses: Array, width: int, verb: str) -> NoReturn:
    window = int(addresses[0]) >> layout.WINDOW_BITS
    if window in m.launch.memory.multicast:
        _refuse(m, "out-of-bounds", g, 0, addresses, f"{verb} at a multicast address, which only multimem may use.")
    if abs(addresses[0]) < 1 << 32:
        what, cure = "through a null pointer", None
    elif window in DEVICE.freed:
        what, cure = f"in {DEVICE.freed[window]}", "Free the memory only after the last launch that uses it."
    elif DEVICE.was_given(window):
        what, cure = (
            "in an array that no longer exists",
            "Keep the array in a variable while pointers to it are in use.",
        )
    else:
        what = "which is in no array"
        cure = "Check the index. An address from the host must come from wb.address(array), for an array on the host."
    _refuse(m, "out-of-bounds", g, 0, addresses, f"{verb} {width:,} bytes at address {addresses[0]:#x}, {what}.", cure)


def _reachable(m: Machine, region: Region) -> Sequence[View]:
    """Of an allocation's views, those of the argument that the address stems from. If that is unknown, all of them."""
    found: list[View] = []
    for root in m.program.provenance.roots(m.step):
        views = m.launch.memory.arguments.get(root, []) if isinstance(root, int) else None
        if views is None:
            return region.views
        found += [view for view in views if region.start <= view.start <= region.end]
    return found or region.views


def _check_views(
    m: Machine, g: Group, addresses: Array, width: int, verb: str, region: Region, views: Sequence[View]
) -> None:
    """A read may stray into the gaps of a strided array, as a vector load of a row's end does. A write may not."""
    allowed = [view for view in views if view.writable or verb == "reads"]
    # A box is given by its first and last bytes, and its tensor map steps over the gaps.
    test = View.spans if verb == "reads" or ".tensor" in m.step.instruction.opcode else View.holds
    inside = np.zeros(len(addresses), bool)
    for view in allowed:
        inside |= test(view, addresses, width)
    if inside.all():
        return
    i = int(np.argmin(inside))
    view = region.view_at(int(addresses[i]), views if views is region.views else views[:1])
    text, cure = f"{verb} {width:,} bytes at byte {addresses[i] - view.start:,} of {view.name}", None
    if not view.spans(addresses, width)[i]:
        text += f", which spans {view.end - view.start:,} bytes."
    elif view.writable:
        text += f", in a gap between its elements. Of every {view.gaps[0][0]:,} bytes it has {view.gaps[0][1]:,}."
        cure = "The array is a strided view: index it by its strides, or pass a contiguous copy."
    else:
        text, cure = f"{verb} {view.name}, which is read-only.", "Pass a writable array."
    _refuse(m, "out-of-bounds", g, i, addresses, text, cure)


def _misaligned(
    m: Machine, g: Group, addresses: Array, align: int, verb: str, region: Region | None = None, shared: bool = False
) -> NoReturn:
    i = int(np.argmax(addresses % align != 0))
    address = int(addresses[i])
    where = region.place(address) if region else f"local address {address:#x}"
    text = f"{verb} at {m.shared_name(address) if shared else where}. The address must be a multiple of {align}"
    _refuse(m, "misaligned", g, i, addresses, f"{text}, and is {address % align} past one.")


def _refuse(
    m: Machine, kind: str, g: Group, position: int, addresses: Array, text: str, cure: str | None = None
) -> NoReturn:
    thread = int(g.ids[position])
    raise m.fault(kind, f"{m.threads.name(thread)} {text}", thread, address=int(addresses[position]), cure=cure)


def read(m: Machine, request: Request, semantics: Semantics = WEAK, op: str = "ld") -> tuple[Array, Array | None]:
    """The bytes of a request, and their undefined bits if there are any."""
    m.emit(Access("read", request, semantics, op))
    return gather(request.memory.data, request.offsets, request.width), undefined_bits(m, request)


def undefined_bits(m: Machine, request: Request) -> Array | None:
    return m.undefined.load(request.memory, request.offsets, request.width, request.threads)


def write(
    m: Machine,
    request: Request,
    values: Array,
    undefined: Array | None,
    semantics: Semantics = WEAK,
    op: str | None = "st",
) -> None:
    m.emit(Access("write", request, semantics, op, values))
    m.effects += 1
    if isinstance(request.memory, BlockMemory):
        request.memory.store(request.offsets, values, undefined)
        return
    request.memory.store(request.offsets, values)
    if undefined is not None:
        m.undefined.store(undefined, request.threads, request.memory, request.addresses)()
