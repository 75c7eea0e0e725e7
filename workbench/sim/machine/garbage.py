"""Keeps Python's cycle collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG = 200_000  # objects between collections, where Python's default is 700


@contextmanager
def seldom_collected() -> Iterator[None]:
    """For work that keeps many small objects for a while. Each collection would walk them, and free none."""
    young, *older = gc.get_threshold()
    if not 0 < young < _YOUNG:  # The program, or another of its threads, has seen to it.
        yield
        return
    gc.set_threshold(_YOUNG, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
