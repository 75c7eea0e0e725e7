"""Streams and events with nothing to wait for, since a simulated launch has ended when it returns."""

import itertools
import math

from workbench.runtime.launch.audit import note_gap

_handles = itertools.count(0x1000, 0x10)


def no_time() -> float:
    """What every GPU timer reads. The time that a simulation takes says nothing about a GPU."""
    note_gap("timer", "The script's GPU timers read NaN. Any other time that it printed is the simulation's.")
    return math.nan


def new_stream() -> int:
    """A handle for a stream other than the default one."""
    note_gap("streams", "Races between streams: all launches ran one after another, in the script's order.")
    return next(_handles)


def nothing(*args: object, **options: object) -> None:
    """Stands for a call that has no work to do without a GPU."""
