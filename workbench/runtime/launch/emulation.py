"""Lets a timer find out that a function ran a kernel in a simulator or emulator, whose time is no speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watchers: ContextVar[tuple[set[str], ...]] = ContextVar("watchers", default=())


def note(where: str) -> None:
    """Called by each launch that does not run on the hardware it was written for, with a name such as "QEMU"."""
    for seen in _watchers.get():
        seen.add(where)


@contextmanager
def watch() -> Iterator[set[str]]:
    """Yields a set that collects what is noted inside the block."""
    seen: set[str] = set()
    token = _watchers.set((*_watchers.get(), seen))
    try:
        yield seen
    finally:
        _watchers.reset(token)
