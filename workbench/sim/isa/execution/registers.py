"""Moving registers between the warpgroups of a block."""

from __future__ import annotations

import math

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.machine.events import RegisterCount
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARPGROUP, Array, Group

_REGISTER_FILE = 65536


def _largest_request(program: Program) -> int:
    """ptxas starts a thread with no more registers than this."""
    body = (i for function in program.functions for i in function.body or () if i.opcode.startswith("setmaxnreg.inc"))
    return max((int(x.value) for i in body for x in i.operands if isinstance(x, ptx.Number)), default=0)


@instruction("setmaxnreg")
def set_register_count(d: Decoder) -> Step:
    """An increase waits until the block's other warpgroups have given up enough registers."""
    grows = d.require("inc", "dec") == "inc"
    for qualifier in ("sync", "aligned", "u32"):
        d.require(qualifier)
    count, directives = d.literal(*range(24, 257, 8)), d.program.entry.directives
    bound = directives.get("maxntid") or directives.get("reqntid")
    if "maxnreg" in directives:
        at_entry = -(-directives["maxnreg"][0] // 8) * 8
    elif bound and "minnctapersm" in directives:
        warpgroups = -(-math.prod(bound) // WARPGROUP) * directives["minnctapersm"][0]
        at_entry = min(256, _REGISTER_FILE // (warpgroups * WARPGROUP) // 8 * 8)
    else:
        # ptxas ignores it when the kernel does not fix its registers at entry.
        return d.step(lambda m, g: m.emit(RegisterCount(g, count, grows, None)))
    at_entry = min(at_entry, _largest_request(d.program) or at_entry)

    def spare(m: Machine, leader: int) -> int:
        """What a thread of this warpgroup could have: its block's share, less what the other warpgroups hold."""
        slots = m.threads.shape.slots
        peers = range(leader - leader % slots, leader - leader % slots + slots, WARPGROUP)
        held = [
            m.register_counts.get(p, at_entry) for p in peers if p != leader and m.threads.live[p : p + WARPGROUP].any()
        ]
        return at_entry * len(peers) - sum(held)

    def gate(m: Machine, g: Group) -> Array:
        leaders = g.ids - m.threads.in_block[g.index] % WARPGROUP
        granted = []
        for leader in np.unique(leaders).tolist():
            if not grows or count <= spare(m, leader):
                m.register_counts[leader] = count
                m.effects += 1
                granted.append(leader)
        return np.isin(leaders, granted)

    def waits_for(m: Machine, g: Group) -> str:
        leader = int(g.ids[0] - m.threads.in_block[g.ids[0]] % WARPGROUP)
        return f"{count} registers a thread, but the other warpgroups leave only {spare(m, leader)}"

    return d.step(lambda m, g: m.emit(RegisterCount(g, count, grows, at_entry)), gate=gate, waits_for=waits_for)
