"""ld and st, in every state space."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.sim import access, addresses, ptx
from workbench.sim.decode import BITS, INTEGERS, SCOPES, SEMANTICS, Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.program import Step
from workbench.sim.threads import Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

TYPES = (*BITS, *INTEGERS, "f32", "f64")
SPACES = ("global", "shared", "shared::cluster", "local", "const", "param")


def _qualifiers(d: Decoder) -> tuple[str | None, str]:
    """The state space and the memory order. A function's parameters have generic addresses here."""
    space, order = d.space(*SPACES), d.option(*SEMANTICS) or "weak"
    d.option(*SCOPES)
    d.flag("mmio")
    d.option("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    return None if space == "param" else space, order


def _is_strong(d: Decoder, order: str) -> bool:
    return d.program.volatile_synchronizes if order == "volatile" else order != "weak"


@instruction("ld", "ldu")
def load(d: Decoder) -> Step:
    """Every state space, vectors, memory orders and cache hints."""
    space, order = _qualifiers(d)
    d.flag("nc")
    loaded = Loaded(d, d.require(*TYPES), d.items(vector_length(d)))
    operand, width, strong = d.next(), loaded.width, _is_strong(d, order)
    address = d.address(space, operand)
    d.cache_hints()

    def run(m: Machine, g: Group) -> None:
        m.polled |= order != "weak"
        for place in access.places(m, g, space, address(m, g), width, "reads"):
            loaded.set(m, place.group, *access.read(m, place, width, strong))

    # Every kernel starts by reading its parameters, which are the same for all threads.
    base = operand.base if isinstance(operand, ptx.Address) else None
    if isinstance(base, ptx.Name) and (variable := d.variable(base)) in d.program.parameters and variable:
        start = d.program.parameters[variable] + base.offset
        if 0 <= base.offset <= variable.size - width:

            def read_parameter(m: Machine, g: Group) -> None:
                region = m.launch.memory.regions[addresses.PARAMETERS]
                loaded.set(m, g, region.data[None, region.start - region.origin + start :][:, :width])

            return d.step(read_parameter)
    return d.step(run)


@instruction("st")
def store(d: Decoder) -> Step:
    """Every state space, vectors, memory orders and cache hints."""
    space, order = _qualifiers(d)
    address = d.address(space)
    stored, strong = Stored(d, d.require(*TYPES), d.items(vector_length(d))), _is_strong(d, order)
    d.cache_hints()

    def run(m: Machine, g: Group) -> None:
        values, holes = stored.get(m, g)
        for place in access.places(m, g, space, address(m, g), stored.width, "writes"):
            access.write(m, place, values[place.positions], None if holes is None else holes[place.positions], strong)
            if m.checks and strong:
                m.checks.flags.write(place.group, place.locations, release=order == "release")

    return d.step(run, payload=stored.registers)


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
