"""Which bytes of global memory a launch read and wrote, for a host that compares launches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.sim.machine.threads import Array


@dataclass(frozen=True, eq=False)
class Touched:
    """Accesses of one kind to one array: the address of each run of bytes and the one past its end, in order."""

    verb: str  # "reads" or "writes"
    starts: Array
    ends: Array
    is_strong: bool = False  # atomic, or volatile

    @classmethod
    def of_cells(cls, verb: str, origin: int, cell: int, used: Array, is_strong: bool) -> Touched:
        edges = origin + cell * np.flatnonzero(np.diff(used, prepend=False, append=False))
        return cls(verb, edges[::2], edges[1::2], is_strong)

    @classmethod
    def of_rows(cls, verb: str, start: int, width: int, height: int = 1, pitch: int = 0) -> Touched:
        if pitch == width:
            width, height = width * height, 1
        return cls(verb, starts := start + pitch * np.arange(height), starts + width)

    def common(self, other: Touched) -> tuple[Array, Array]:
        """The starts and ends of the runs that both have."""
        edges = np.concatenate([self.ends, other.ends, self.starts, other.starts])
        order = np.argsort(edges, kind="stable")
        both = np.flatnonzero(np.cumsum(np.where(order < len(edges) // 2, -1, 1)) == 2)
        return edges[order[both]], edges[order[both + 1]]
