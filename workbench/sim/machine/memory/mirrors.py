"""Second addresses for arrays: a program's own pointers to its pinned and managed memory."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.sim.machine.threads import Array


class Mirrors:
    """Ranges of addresses, each of which stands for those `shift` further on."""

    def __init__(self) -> None:
        self._table = np.zeros((1, 3), np.int64)  # start, end and shift, in order

    def add(self, start: int, end: int, shift: int) -> None:
        self._table = np.insert(self._table, np.searchsorted(self._table[:, 0], start), (start, end, shift), axis=0)

    def remove(self, start: int) -> None:
        self._table = self._table[self._table[:, 0] != start]

    def follow(self, places: Array) -> Array:
        """The arrays' own addresses for those in a mirror, and the others as they are."""
        if len(self._table) == 1:
            return places
        rows = self._table[np.searchsorted(self._table[:, 0], places, "right") - 1]
        return places + rows[..., 2] * ((rows[..., 0] <= places) & (places < rows[..., 1]))

    def shifts_to(self, address: int) -> Iterator[int]:
        start, end, shift = self._table[1:].T
        yield from shift[(start + shift <= address) & (address <= end + shift)].tolist()
