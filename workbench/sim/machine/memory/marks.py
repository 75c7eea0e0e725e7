"""Which bytes of an allocation nothing has written. The marks last from launch to launch.

Python writes its arrays out of the simulator's sight. So a marked byte always holds `POISON`, and one that is found to
hold anything else has been written.
"""

from __future__ import annotations

import numpy as np

from workbench.sim.machine.memory.storage import WIDEST, host_bytes
from workbench.sim.machine.threads import Array

#: By address. A NaN in every float of 2, 4 or 8 bytes, and unlike any value that a program fills an array with.
POISON = np.array([0xFFF5, 0x7FFA, 0xFFF6, 0x7FF9], "<u2").view(np.uint8)
_UNIT = len(POISON)


class Marks:
    """A byte for each of the allocation's: 255 if that is unwritten, and otherwise 0. Addresses are the simulator's."""

    def __init__(self, shift: int) -> None:
        self._shift, self._origin, self._bytes = shift, 0, np.zeros(0, np.uint8)
        #: Whether the elements are so small that the host may well write poison into one.
        self.narrow = False
        #: The last kernel that was given the allocation.
        self.kernel: str | None = None

    def __bool__(self) -> bool:
        return bool(len(self._bytes))

    def between(self, start: int, end: int) -> Array:
        """The marks themselves, to read or to change."""
        if not self:
            self._origin = start - start % WIDEST
        before, after = max(self._origin - start, 0), max(end - self._origin - len(self._bytes), 0)
        if before or after:
            before, after = before + -before % WIDEST, after + -after % WIDEST
            self._origin, self._bytes = self._origin - before, np.pad(self._bytes, (before, after))
        return self._bytes[start - self._origin : end - self._origin]

    def poison(self, start: int, end: int) -> None:
        """Call this after marking some of these bytes."""
        marks, data = self._units(start, end)
        np.copyto(data, POISON, where=marks != 0)

    def look_for_writes(self, start: int, end: int) -> None:
        """Unmark what the host has written. In doubt a byte counts as written, so that no right kernel is blamed."""
        if self and self._bytes.any():
            marks, data = (x.view(np.uint64).ravel() for x in self._units(start, end))
            if (changed := (data ^ POISON.view(np.uint64)) & marks != 0).any():
                marks[self.narrow | changed | (~marks != 0)] = 0
        else:
            self._bytes = np.zeros(0, np.uint8)

    def _units(self, start: int, end: int) -> tuple[Array, Array]:
        start, end = start - start % _UNIT, end + -end % _UNIT
        return self.between(start, end).reshape(-1, _UNIT), host_bytes(start - self._shift, end - start).reshape(
            -1, _UNIT
        )
