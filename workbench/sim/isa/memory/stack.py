"""Local memory whose size is known only at run time."""

from __future__ import annotations

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group

_ROOM = ptx.Variable("alloca", "local", "b8", 1024, 16)  # for each call; a GPU's default stack has that much in all


def _used(d: Decoder) -> int:
    """The register that counts the bytes taken. A call starts it at zero."""
    number = d.frame.register(None, "stack", "b64")
    d.reads.append(number)
    return number


@instruction("alloca")
def allocate(d: Decoder) -> Step:
    """Up to 1,024 bytes in each call of a function."""
    kind, used = d.require("u32", "u64"), _used(d)
    write, size, align = d.destination(kind), d.source(kind), max(d.literal() if d.operands else 0, 8)
    if _ROOM not in d.frame.locals:
        d.frame.locals[_ROOM] = d.program.local_size
        d.program.local_size += _ROOM.size
    base = d.frame.locals[_ROOM]

    def run(m: Machine, g: Group) -> None:
        starts = -(-(base + m.registers[used][g.index].astype(np.int64)) // align) * align
        ends = starts - base + np.minimum(size(m, g), _ROOM.size + 1).astype(np.int64)
        if (over := ends > _ROOM.size).any():
            thread = int(g.ids[np.argmax(over)])
            summary = (
                f"{m.threads.name(thread)} takes more than {_ROOM.size:,} bytes with alloca, a GPU's default stack."
            )
            raise m.fault("limit", summary, thread, cure="Allocate less, or use an array of a fixed size.")
        m.registers[used][g.index] = ends
        write(m, g, starts)

    return d.step(run)


@instruction("stacksave", "stackrestore")
def save_or_restore(d: Decoder) -> Step:
    """Frees what `alloca` has given in between."""
    kind, used = d.require("u32", "u64"), _used(d)
    if d.name == "stacksave":
        write = d.destination(kind)
        return d.step(lambda m, g: write(m, g, m.registers[used][g.index]))
    read = d.source(kind)

    def restore(m: Machine, g: Group) -> None:
        m.registers[used][g.index] = read(m, g)

    return d.step(restore)
