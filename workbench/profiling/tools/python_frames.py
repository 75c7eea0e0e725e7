"""Names the Python functions under perf's samples, on any interpreter.

perf walks frame pointers, which most builds of Python and NumPy omit. So the profiled process logs each call and
return on perf's clock, and a sample gets the functions that were open at its time.
"""

from __future__ import annotations

import bisect
import contextlib
import sys
import threading
import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from workbench.profiling.results.names import python_name

MAX_EVENTS = 4_000_000
OVERHEAD = "[logging Python's calls]"
_INTERPRETER = "_PyEval_EvalFrameDefault"
_OURS = str(Path(__file__).parent)

Call = tuple[int, str, str]  # the caller's number, a function's name, and its file unless it is built in


@contextlib.contextmanager
def logged(logs: list[Log]) -> Iterator[None]:
    """Logs this thread's calls, and then adds them to `logs`."""
    numbers: dict[Call, int] = {}
    callers, events, current, now = [0], array("q"), 0, time.monotonic_ns

    def note(frame: FrameType, event: str, builtin: object) -> None:
        nonlocal current
        began = now()
        if event == "call" or event == "c_call":
            if event == "call":
                call = current, frame.f_code.co_qualname, frame.f_code.co_filename
            else:
                call = current, getattr(builtin, "__qualname__", ""), ""
            if call not in numbers:
                numbers[call] = len(callers)
                callers.append(current)
            current = numbers[call]
        else:
            current = callers[current]
        if len(events) >= 3 * MAX_EVENTS:
            current = 0
            sys.setprofile(None)
        events.extend((began, now(), current))

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
        logs.append(Log(threading.get_native_id(), list(numbers), events))


@dataclass
class Log:
    thread: int
    calls: list[Call]  # numbered from 1
    events: array[int]  # for each: when its logging began and ended, and the call that was open afterwards

    def __post_init__(self) -> None:
        self._stacks: dict[int, tuple[str, ...]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.events) > 3 * MAX_EVENTS

    def _stack(self, number: int) -> tuple[str, ...]:
        if number not in self._stacks:
            names, at = [], number
            while at:
                at, name, file = self.calls[at - 1]
                is_ours = file.startswith(_OURS) or (name == "exec" and at and self.calls[at - 1][2].startswith(_OURS))
                names += [] if is_ours else [python_name(name, file)]
            self._stacks[number] = tuple(reversed(names))
        return self._stacks[number]

    def joined(self, thread: int, nanoseconds: int, native: tuple[str, ...]) -> tuple[str, ...]:
        """A sample's stack, outermost first: Python's functions, then what perf found above the interpreter."""
        at = 3 * bisect.bisect(range(0, len(self.events), 3), nanoseconds, key=self.events.__getitem__) - 3
        if thread != self.thread or at < 0:
            return native
        if nanoseconds <= self.events[at + 1]:
            return (OVERHEAD,)
        if not (python := self._stack(self.events[at + 2])):
            return native
        above = native[len(native) - native[::-1].index(_INTERPRETER) :] if _INTERPRETER in native else native
        return (*python, *(name for name in above if name != "[unknown]"))
