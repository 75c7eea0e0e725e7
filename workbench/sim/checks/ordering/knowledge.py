"""What a thread has learnt through flags: for each cluster, a vector of that cluster's clocks.

It is a trie that is never changed, so threads and flags share all that they have in common. A chain of N blocks that
each learn from the one before holds N vectors, and not N squared.
"""

from __future__ import annotations

import numpy as np

from workbench.sim.machine.threads import Array

#: Nothing, a node with `_FANOUT` children, or at the bottom one cluster's vector.
Knowledge = tuple["Knowledge", ...] | Array | None
_BITS = 4
_FANOUT = 1 << _BITS
_REMEMBERED = 8192  # joins


class Tries:
    """Makes and joins the knowledge of a launch that has so many clusters."""

    def __init__(self, clusters: int) -> None:
        self._shifts = range(0, (clusters - 1).bit_length(), _BITS)
        self._joined: dict[tuple[int, int], tuple[Knowledge, Knowledge, Knowledge]] = {}

    def of(self, cluster: int, vector: Array) -> Knowledge:
        node: Knowledge = vector
        for shift in self._shifts:
            place = cluster >> shift & _FANOUT - 1
            node = (None,) * place + (node,) + (None,) * (_FANOUT - 1 - place)
        return node

    def vector(self, node: Knowledge, cluster: int) -> Array | None:
        for shift in reversed(self._shifts):
            node = node[cluster >> shift & _FANOUT - 1] if isinstance(node, tuple) else None
        return node if isinstance(node, np.ndarray) else None

    def join(self, a: Knowledge, b: Knowledge) -> Knowledge:
        """All that either knows. It is `a` itself if `b` adds nothing."""
        if b is None or a is b:
            return a
        if a is None:
            return b
        if remembered := self._joined.get((id(a), id(b))):
            return remembered[0]
        both: Knowledge
        if isinstance(a, tuple):
            both = children = tuple(x if x is y else self.join(x, y) for x, y in zip(a, b, strict=True))
            both = next((n for n in (a, b) if list(map(id, n)) == list(map(id, children))), both)
        else:
            both = vector = np.maximum(a, np.asarray(b))
            both = next((v for v in (a, b) if np.asarray(v).tobytes() == vector.tobytes()), both)
        if len(self._joined) >= _REMEMBERED:
            self._joined.clear()
        self._joined[id(a), id(b)] = both, a, b  # holding the two keeps their ids from being used again
        return both
