"""Streams and events with nothing to wait for, since a simulated launch has ended when it returns."""

import itertools
import math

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
