"""What tcgen05's instructions share: their blocks, addresses in tensor memory, and tiles that descriptors name."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from workbench import layout
from workbench.layout import TMEM_COLUMNS, TMEM_LANES
from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, Reader
from workbench.sim.machine.events import ASYNC_PROXY, Access, AsyncStart, ClusterAddress, Unit
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.storage import gather
from workbench.sim.machine.memory.tensor_memory import Region
from workbench.sim.machine.program import Program
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.ptx.types import Unsupported

_CHUNK = 16
_LANE_MASK = 0x3FFF  # CuTe keeps the byte of a scale in an address's top two bits


def cta_group(d: Decoder) -> int:
    size = d.require("cta_group::1", "cta_group::2")
    for other, line in _cta_groups(d.program).items():
        if other != size:
            raise Unsupported(f"PTX line {line} has another .cta_group, and a kernel may have only one")
    return int(size[-1])


@lru_cache(maxsize=1)
def _cta_groups(program: Program) -> dict[str, int]:
    """Those that a program's tcgen05 instructions name, each with its first PTX line."""
    found: dict[str, int] = {}
    for each in (each for function in program.functions for each in function.body or ()):
        if named := re.match(r"tcgen05.*\.(cta_group::\d+)", each.opcode):
            found.setdefault(named[1], each.ptx_line)
    return found


def blocks_of(m: Machine, thread: int, size: int) -> list[int]:
    """A thread's block, or its pair: the two blocks whose ranks differ in the lowest bit."""
    block = int(m.threads.block[thread])
    if m.threads.shape.cluster_size % size:
        summary = (
            f"{m.threads.name(thread)} uses .cta_group::2, which takes a pair of blocks, "
            f"but its cluster has {m.threads.shape.cluster_size}."
        )
        raise m.fault("limit", summary, thread, cure="Launch clusters of an even number of blocks.")
    return list(range(block - block % size, block - block % size + size))


def tensor_address(d: Decoder) -> Reader:
    operand = d.next()
    return d.source("u32", operand.base if isinstance(operand, ptx.Address) else operand)


def split(address: int) -> tuple[int, int]:
    """The lane and the column."""
    return address >> 16 & _LANE_MASK, address & 0xFFFF


def by_warp(m: Machine, g: Group, read: Reader, what: str) -> list[int]:
    """An operand that each warp's lanes must agree on."""
    values = g.spread(read(m, g)).reshape(-1, WARP)
    if (differs := values != values[:, :1]).any():
        thread = int(g.ids[np.argmax(differs)])
        summary = f"{m.threads.name(thread)} and the rest of its warp give tcgen05 different {what}."
        raise m.fault("divergence", summary, thread, cure="Compute it from the warp's index, not the thread's.")
    return values[:, 0].tolist()


def issuers(m: Machine, g: Group) -> list[Group]:
    """Each thread starts an operation of its own."""
    if m.checked and g.size > g.warp_count:
        m.warn("several lanes of a warp run this instruction, and each starts the whole operation. Let one issue it.")
    return g.singles


def start(m: Machine, unit: Unit, group: Group, blocks: list[int] | None = None) -> AsyncStart:
    m.emit(operation := AsyncStart(unit, m.step, group, m.now))
    if blocks and len(blocks) > 1:
        m.emit(ClusterAddress(group.ids.repeat(len(blocks)), np.array(blocks)))
    return operation


def region(m: Machine, thread: int, block: int, address: int, lanes: Array, columns: Array, what: str) -> Region:
    """These lanes and columns, counted from an address."""
    lane, column = split(address)
    if lane + lanes[-1] >= TMEM_LANES or column + columns[-1] >= TMEM_COLUMNS:
        summary = (
            f"{m.threads.name(thread)} puts {what} at address {address:#x} of tensor memory. From lane {lane:,} and "
            f"column {column:,}, it reaches lane {lane + lanes[-1]:,} and column {column + columns[-1]:,}."
        )
        cure = f"Tensor memory has {TMEM_LANES} lanes and {TMEM_COLUMNS} columns. An address is lane << 16 | column."
        raise m.fault("out-of-bounds", summary, thread, cure=cure)
    return Region(block, lane + lanes, column + columns)


@lru_cache(maxsize=512)
def _footprint(descriptor: int, rows: int, size: int, major: str, depth: int) -> tuple[Array, Array]:
    """A tile's 16-byte chunks, and the place of each of its (rows, depth, size) bytes among theirs."""
    elements = layout.Tcgen05Descriptor.decode(descriptor).addresses(rows, 8 * size, major, depth).astype(np.int64)
    chunks, where = np.unique(elements // _CHUNK, return_inverse=True)
    return chunks * _CHUNK, (where.reshape(elements.shape) * _CHUNK + elements % _CHUNK)[:, :, None] + np.arange(size)


def read_tile(
    m: Machine,
    operation: AsyncStart,
    blocks: list[int],
    descriptor: int,
    shape: tuple[int, int, int],
    major: str,
    name: str,
) -> tuple[Array, Array | None]:
    """Each block's tile of (rows, elements, bytes in one), as (blocks, rows, bytes). Also any undefined bits."""
    thread, (rows, depth, size) = int(operation.group.ids[0]), shape
    try:
        chunks, places = _footprint(descriptor, rows, size, major, depth)
    except layout.LayoutError as error:
        summary = f"{m.threads.name(thread)} gives {name} the descriptor {descriptor:#x}: {error}."
        raise m.fault("unsupported" if "not modelled" in summary else "descriptor", summary, thread) from None
    span = int(chunks[0]), int(chunks[-1]) + _CHUNK
    if (i := access.outside_shared(m, chunks, _CHUNK, span)) is not None:
        verb = f"gives {name} a descriptor, {descriptor:#x}, that reads"
        access.refuse_shared(m, thread, int(chunks[i]), _CHUNK, verb)
    offsets = (np.array(blocks)[:, None] * m.shared.stride + chunks).ravel()
    threads, addresses = operation.group.ids.repeat(len(offsets)), np.tile(chunks, len(blocks))
    request = access.Request("shared", operation.group, threads, addresses, _CHUNK, m.shared, offsets, span)
    m.emit(Access("read", request, ASYNC_PROXY, operation=operation))

    def arranged(raw: Array) -> Array:
        return raw.reshape(len(blocks), -1).take(places.reshape(rows, -1), axis=1)

    undefined = access.undefined_bits(m, request)
    return arranged(gather(m.shared.data, offsets, _CHUNK)), None if undefined is None else arranged(undefined)


def widened(tile: Array, undefined: Array | None, bits: int) -> tuple[Array, Array | None]:
    """Give each element of 4 or 6 bits a byte, as `mma` has them. Each 16 come packed at the start of 16 bytes."""
    if bits == 8:
        return tile, undefined
    first = np.arange(tile.shape[-1])
    first = first // _CHUNK * _CHUNK * 8 + first % _CHUNK * bits
    low, high = first // 8, (first + bits - 1) // 8
    codes = (tile[..., low] | tile[..., high].astype(np.uint16) << 8) >> first % 8 & (1 << bits) - 1
    undefined = None if undefined is None else np.maximum(undefined[..., low], undefined[..., high])
    return (codes << 6 - bits).astype(np.uint8), undefined
