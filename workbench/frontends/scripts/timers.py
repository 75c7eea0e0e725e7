"""Streams and events with nothing to wait for, since a simulated launch has ended when it returns."""

import itertools
import math
from typing import ClassVar, Self

from workbench.runtime.launch.audit import note_gap

_handles = itertools.count(0x1000, 0x10)


def no_time() -> float:
    """What every GPU timer reads. The time that a simulation takes says nothing about a GPU."""
    synchronize()
    return math.nan


def synchronize(*args: object, **options: object) -> None:
    """There is nothing to wait for, but a script that waits may be about to read Python's clock."""
    note_gap("timer", "Speed. GPU timers read NaN, and any other time that the script printed is the simulation's.")


def new_stream() -> int:
    """A handle for a stream other than the default one."""
    note_gap("streams", "Races between streams: all launches ran one after another, in the script's order.")
    return next(_handles)


def nothing(*args: object, **options: object) -> None:
    """Stands for a call that has no work to do without a GPU."""


class Stream:
    """What torch's streams and CuPy's have in common. Each library has a subclass."""

    entered: ClassVar[list[Self]]
    """The library's default stream, and one for each open `with`. The last is the current one."""
    wait_event = nothing
    synchronize = synchronize

    def __init__(self, handle: int | None) -> None:
        self._handle = new_stream() if handle is None else handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    def use(self) -> Self:
        self.entered[-1] = self
        return self

    def __enter__(self) -> Self:
        self.entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.entered.pop()
