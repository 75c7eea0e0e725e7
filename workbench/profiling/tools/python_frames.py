"""Names the Python functions under perf's samples, on any interpreter.

perf walks frame pointers, which most builds of Python and NumPy omit. So the profiled process looks at Python's stacks
every few milliseconds, on perf's clock, and a sample gets the frames of the next look. To log every call would be
exact, but would make small functions several times as slow, and so falsify their shares.
"""

from __future__ import annotations

import bisect
import contextlib
import dis
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from workbench.profiling.results.names import python_name

_INTERVAL, _LONG = 1e-3, 5e-3  # seconds. Linux rounds the signal's interval up to its tick, which is often 4 ms.
_ENTRY = bytes([dis.opmap["RESUME"], 0])
_INTERPRETER = "_PyEval_EvalFrameDefault"
_OURS = str(Path(__file__).parent)

Frames = tuple[tuple[str, str], ...]  # functions with their files, innermost first


@dataclass
class Log:
    watcher: int = 0  # the thread that looks
    looks: dict[int, list[tuple[int, Frames]]] = field(default_factory=dict)  # by thread, each with its time

    def joined(self, thread: int, nanoseconds: int, native: tuple[str, ...]) -> tuple[str, ...] | None:
        """A sample's stack, outermost first: Python's functions, then what perf found above the interpreter."""
        if thread == self.watcher:
            return None
        looks = self.looks.get(thread, [])
        at = bisect.bisect(looks, nanoseconds, key=lambda look: look[0])
        if at == len(looks) or not (frames := looks[at][1]):
            return native
        above = native[len(native) - native[::-1].index(_INTERPRETER) :] if _INTERPRETER in native else native
        return (*(python_name(*frame) for frame in reversed(frames)), *(name for name in above if name != "[unknown]"))


def _frames(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """Down to the job that called the profiled code."""
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    while frame and not frame.f_code.co_filename.startswith(_OURS):
        yield frame.f_code.co_qualname, frame.f_code.co_filename
        frame = frame.f_back


@contextlib.contextmanager
def logged(log: Log) -> Iterator[None]:
    """A signal looks at the main thread. A thread of ours looks at the others, and at one that is long in native code.

    The thread alone would not do: it needs the GIL, so it mostly finds code at the calls that release the GIL.
    """
    done, known = threading.Event(), dict[Frames, Frames]()
    main, signalled = threading.get_native_id(), time.monotonic()

    def look(thread: int, top: FrameType | None) -> None:
        frames = tuple(_frames(top))
        log.looks.setdefault(thread, []).append((time.monotonic_ns(), known.setdefault(frames, frames)))

    def on_signal(_: int, top: FrameType | None) -> None:
        nonlocal signalled
        signalled = time.monotonic()
        # Python also handles a signal on entering a function, which has then taken no time yet.
        look(main, top.f_back if top and top.f_code.co_code[top.f_lasti :][:2] == _ENTRY else top)

    def watch() -> None:
        log.watcher = threading.get_native_id()
        while not done.wait(_INTERVAL):
            for thread in threading.enumerate():
                if thread.native_id not in (log.watcher, main if time.monotonic() < signalled + _LONG else None):
                    look(thread.native_id or 0, sys._current_frames().get(thread.ident or 0))

    watcher = threading.Thread(target=watch)
    watcher.start()
    signal.signal(signal.SIGPROF, on_signal)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL, _INTERVAL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        done.set()
        watcher.join()
