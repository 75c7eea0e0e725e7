"""ld and st, in every state space."""

from __future__ import annotations

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.machine.events import Semantics
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.program import Step, Transfer
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group, alone
from workbench.sim.ptx.types import BITS, INTEGERS

TYPES = (*BITS, *INTEGERS, "f32", "f64", "b128")
SPACES = ("global", "shared", "shared::cluster", "local", "const", "param")


def _qualifiers(d: Decoder) -> tuple[str | None, Semantics]:
    """The state space and the semantics. A function's parameters have generic addresses here."""
    space, semantics = (
        d.space(*SPACES),
        d.semantics(proxy="readonly" if d.name == "ldu" or (d.name == "ld" and d.flag("nc")) else "generic"),
    )
    d.flag("mmio")
    d.option("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    return None if space == "param" else space, semantics


@instruction("ld", "ldu")
def load(d: Decoder) -> Step:
    """Every state space, vectors, memory orders and cache hints."""
    space, semantics = _qualifiers(d)
    loaded = Loaded(d, d.require(*TYPES), d.items(vector_length(d)))
    operand, width, polls = d.next(), loaded.width, semantics.order != "weak"
    address = d.address(space, operand)
    d.cache_hints()
    transfer = None if polls else Transfer(space, semantics, address, loaded.dtype, writers=loaded.write.elements)

    def run(m: Machine, g: Group) -> None:
        m.polled |= polls
        for request in access.resolve(m, g, space, address(m, g), width, "reads"):
            loaded.set(m, request.group, *access.read(m, request, semantics))

    # Every kernel starts by reading its parameters, which are the same for all threads.
    base = operand.base if isinstance(operand, ptx.Address) else None
    if isinstance(base, ptx.Name) and (variable := d.variable(base)) in d.program.parameters and variable:
        start = d.program.parameters[variable] + base.offset
        if 0 <= base.offset <= variable.size - width:

            def read_parameter(m: Machine, g: Group) -> None:
                region = m.launch.memory.regions[addresses.PARAMETERS]
                loaded.set(m, g, region.data[None, region.start - region.origin + start :][:, :width])

            return d.step(read_parameter, transfer=transfer)
    return d.step(run, transfer=transfer)


@instruction("st")
def store(d: Decoder) -> Step:
    """Every state space, vectors, memory orders and cache hints."""
    space, semantics = _qualifiers(d)
    address = d.address(space)
    stored = Stored(d, d.require(*TYPES), d.items(vector_length(d)))
    d.cache_hints()

    def run(m: Machine, g: Group) -> None:
        values, undefined = stored.get(m, g)
        for request in access.resolve(m, g, space, address(m, g), stored.width, "writes"):
            mine = request.positions
            access.write(m, request, values[mine], None if undefined is None else undefined[mine], semantics)

    transfer = Transfer(space, semantics, address, stored.dtype, readers=stored.read.elements)
    return d.step(run, payload=stored.registers, transfer=transfer if semantics.order == "weak" else None)


@instruction("st.bulk")
def clear(d: Decoder) -> Step:
    """Zeros for a run of shared memory."""
    d.flag("weak")
    space = d.space("shared")
    address, size, base = d.address(space), d.source("u64"), 0 if space else addresses.start(addresses.SHARED)
    d.literal(0)

    def run(m: Machine, g: Group) -> None:
        starts, lengths = (address(m, g) - base).tolist(), g.spread(size(m, g)).tolist()
        for thread, start, length in zip(g.ids.tolist(), starts, lengths, strict=True):
            if length % 8 or length > 1 << 24:
                summary = (
                    f"{m.threads.name(thread)} clears {length:,} bytes; st.bulk takes a multiple of 8, up to 2^24."
                )
                raise m.fault("misaligned", summary, thread)
            if length:
                whole = access.resolve_shared(m, alone(thread), np.array([start]), length, "clears", align=8)
                access.write(m, whole.in_pieces(8), np.zeros((length // 8, 8), np.uint8), None, op=None)

    return d.step(run)


@instruction("discard")
def discard(d: Decoder) -> Step:
    """A write of 128 bytes that PTX leaves undetermined. They count as unwritten from then on."""
    d.require("L2")
    address, size = d.address(d.space("global")), d.literal(128)

    def run(m: Machine, g: Group) -> None:
        for request in access.resolve(m, g, "global", address(m, g), size, "discards"):
            pieces = request.in_pieces(16)
            access.write(m, pieces, np.full((len(pieces.offsets), 16), 0xFF, np.uint8), None, op=None)
            if m.checked and isinstance(request.memory, Region):
                request.memory.spoil(request.offsets[:, None] + np.arange(size))

    return d.step(run)


@instruction("prefetch", "prefetchu", "cp.async.bulk.prefetch", "applypriority")
def prefetch(d: Decoder) -> Step:
    """Hints to the caches. They do nothing here."""
    d.space(*SPACES)
    d.option("L1", "L2", "tensormap")
    d.option(*(f"{rank}d" for rank in range(1, 6)))
    d.flag("tensor"), d.option("tile", "tile::gather4", "im2col", "im2col::w", "im2col::w::128")
    d.cache_hints()
    return d.nothing()


@instruction("createpolicy")
def create_policy(d: Decoder) -> Step:
    """A cache policy, which does nothing here."""
    d.option("fractional", "range", "cvt"), d.flag("L2")
    d.flag("global")
    write = d.destination(d.require("b64"))
    d.cache_hints()
    d.operands.clear()
    return d.step(lambda m, g: write(m, g, np.zeros(1, np.uint64)), pure=True)
