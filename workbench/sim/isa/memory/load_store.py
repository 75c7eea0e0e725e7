"""ld and st, in every state space."""

from __future__ import annotations

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.machine.events import Semantics
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.program import Step, Transfer
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group
from workbench.sim.ptx.types import BITS, INTEGERS

TYPES = (*BITS, *INTEGERS, "f32", "f64")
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


@instruction("prefetch", "prefetchu", "cp.async.bulk.prefetch", "applypriority")
def prefetch(d: Decoder) -> Step:
    """Hints to the caches. They do nothing here."""
    d.space(*SPACES)
    d.option("L1", "L2", "tensormap")
    d.option(*(f"{rank}d" for rank in range(1, 6)))
    d.flag("tensor"), d.flag("tile")
    d.cache_hints()
    return d.nothing()


@instruction("createpolicy")
def create_policy(d: Decoder) -> Step:
    """A cache policy, which does nothing here."""
    d.option("fractional", "range")
    d.flag("global")
    write = d.destination(d.require("b64"))
    d.cache_hints()
    d.operands.clear()
    return d.step(lambda m, g: write(m, g, np.zeros(1, np.uint64)), pure=True)
