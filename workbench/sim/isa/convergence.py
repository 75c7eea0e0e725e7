"""Gates for instructions that a whole warp or warpgroup runs as one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from workbench.sim.machine.program import Gate
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group


class _Gate(TypedDict):
    gate: Gate
    waits_for: Callable[[Machine, Group], str]


def together(size: int, *, complete: bool) -> _Gate:
    """A step's fields that hold threads until their whole team is there. Unless `complete`, some may have exited."""
    team = "warp" if size == WARP else "warpgroup"

    def gate(m: Machine, g: Group) -> Array | None:
        fits = m.threads.shape.slots % size == 0
        if fits and (g.whole_warps if size == WARP else g.whole_warpgroups):
            return None
        teams = g.ids // size
        present = np.bincount(teams)[teams]
        live = m.threads.live.reshape(-1, size).sum(axis=1)[teams] if fits else np.full(g.size, m.threads.shape.slots)
        if (complete or not fits) and (live < size).any():
            i = int(np.argmax(live < size))
            thread = int(g.ids[i])
            summary = (
                f"{m.threads.name(thread)} runs {m.step.name}, which takes a whole {team}, "
                f"but only {live[i]} of its {size} threads are running."
            )
            cure = f"Launch whole {team}s, and let no thread return before the last {m.step.name}."
            raise m.fault("divergence", summary, thread, cure=cure)
        return present == live

    def waits_for(m: Machine, g: Group) -> str:
        name = ".".join(m.step.instruction.opcode.split(".")[:2]) if m.step.name == "tcgen05" else m.step.name
        return f"the rest of its {team} to reach this {name}"

    return {"gate": gate, "waits_for": waits_for}
