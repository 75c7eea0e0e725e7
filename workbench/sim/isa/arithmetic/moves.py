"""Moves between registers, and arithmetic on addresses."""

from __future__ import annotations

from functools import reduce
from operator import or_

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.types import DTYPES, Unsupported

_WINDOWS = {"shared": addresses.SHARED, "shared::cluster": addresses.SHARED, "local": addresses.LOCAL}
_SPACES = (*_WINDOWS, "global", "const", "param")


@instruction("mov")
def move(d: Decoder) -> Step:
    """Registers, literals, special registers and addresses; packing and unpacking."""
    kind = d.require(*DTYPES, "b128")
    if kind == "b128":
        return _move_wide(d)
    counts = [len(operand.items) if isinstance(operand, ptx.Vector) else 1 for operand in d.operands[:2]]
    if max(counts, default=1) == 1:
        write, read = d.destination(kind, d.items(1)[0]), d.source(kind, d.items(1)[0])
        return d.step(lambda m, g: write(m, g, read(m, g)), pure=True)
    part = f"b{8 * DTYPES[kind].itemsize // max(counts)}"
    if part not in DTYPES:
        raise Unsupported(f"a .{kind} has no {max(counts)} equal parts")
    whole, bits = f"b{8 * DTYPES[kind].itemsize}", 8 * DTYPES[part].itemsize
    if counts[0] > 1:
        writers, read = d.destinations(part).elements, d.source(kind)

        def unpack(m: Machine, g: Group) -> None:
            value = read(m, g).view(DTYPES[whole])
            for write, values in zip(writers, [value >> i * bits for i in range(len(writers))], strict=True):
                write(m, g, values)

        return d.step(unpack, pure=True)
    write, readers = d.destination(kind), d.sources(part).elements

    def pack(m: Machine, g: Group) -> None:
        write(m, g, reduce(or_, [read(m, g).astype(DTYPES[whole]) << i * bits for i, read in enumerate(readers)]))

    return d.step(pack, pure=True)


def _move_wide(d: Decoder) -> Step:
    to, of = (
        d.halves("b128", items) if len(items) == 1 else ("b64" if len(items) == 2 else "b32", items)
        for items in (d.items(), d.items())
    )
    if not {len(to[1]), len(of[1])} <= {2, 4}:
        raise Unsupported("a .b128 has two or four parts")
    write, read = d.destinations(to[0], items=to[1]), d.sources(of[0], items=of[1])
    return d.step(lambda m, g: write(m, g, read(m, g).view(DTYPES[to[0]])), pure=True)


@instruction("cvta")
def convert_address(d: Decoder) -> Step:
    """To and from generic addresses."""
    to, space, kind = d.flag("to"), d.space(*_SPACES), d.require("u32", "u64")
    if space == "param":  # a compiler may keep only the low 32 bits of a parameter's address
        return d.elementwise(lambda a: a & 0xFFFF_FFFF | addresses.start(addresses.PARAMETERS), kind, "s64")
    offset = addresses.start(_WINDOWS[space]) * (-1 if to else 1) if space in _WINDOWS else 0
    return d.elementwise(lambda a: a + offset, kind, "s64")


@instruction("isspacep")
def in_space(d: Decoder) -> Step:
    """Which state space a generic address is in."""
    space, write, read = d.space(*_SPACES), d.destination("pred"), d.source("s64")

    def run(m: Machine, g: Group) -> None:
        pointers = g.spread(read(m, g))
        windows = pointers >> addresses.WINDOW_BITS
        regions = {w: m.launch.memory.region(w) for w in np.unique(windows).tolist() if w != addresses.PARAMETERS}
        constants = [w for w, region in regions.items() if region and region.constant]
        if space == "global":
            inside = ~np.isin(windows, [addresses.SHARED, addresses.LOCAL, *constants])
        else:
            inside = np.isin(
                windows, constants if space == "const" else _WINDOWS.get(space or "", addresses.PARAMETERS)
            )
        write(m, g, inside & (_rank(pointers) == m.threads.rank[g.index]) if space == "shared" else inside)

    return d.step(run, pure=True)


def _rank(pointers: Array) -> Array:
    return pointers >> addresses.RANK_SHIFT & 255


@instruction("mapa")
def map_address(d: Decoder) -> Step:
    """The same shared address in another block of the cluster."""
    d.flag("shared::cluster")
    kind = d.require("u32", "u64")
    return d.elementwise(lambda a, rank: a ^ (_rank(a) ^ rank & 255) << addresses.RANK_SHIFT, kind, kind, "u32")


@instruction("getctarank")
def rank_of_address(d: Decoder) -> Step:
    """The block that a shared address is in."""
    d.flag("shared::cluster")
    return d.elementwise(_rank, "u32", d.require("u32", "u64"))
