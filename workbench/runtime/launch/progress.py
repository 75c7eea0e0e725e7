"""Tells the reader that a simulation will be long, and how far it is."""

import sys
import time

QUIET_SECONDS = 10.0
"""A simulation that looks like ending sooner than this prints nothing."""
FLOPS_A_SECOND = 7e8
"""Roughly how fast one core simulates tensor-core work, for the estimate that comes before any progress."""


class Progress:
    """The simulator's `progress` callback: one line on stderr, which a terminal and a notebook both rewrite."""

    def __init__(self, label: str, flops: float = 0) -> None:
        self._label = label
        self._start = self._updated = time.monotonic()
        self._shown = False
        self._announce("roughly", flops / FLOPS_A_SECOND)

    def __call__(self, done: float, total: float) -> None:
        now = time.monotonic()
        if done >= total or now - self._updated < 1:
            return
        self._updated, elapsed = now, now - self._start
        # Until the first blocks end, all that is known is the time so far.
        expected = elapsed * total / done if done else elapsed
        self._announce("about" if done else "over", expected)
        if self._shown:
            left = f"{done / total:4.0%}, about {_duration(expected - elapsed)} left"
            self._show(left if done else f"{_duration(elapsed)} so far")

    def _announce(self, how: str, seconds: float) -> None:
        if seconds >= QUIET_SECONDS and not self._shown:
            self._shown = True
            print(
                f"Simulating {self._label} on the CPU will take {how} {_duration(seconds)}. "
                "To stop it, interrupt the kernel or press Ctrl-C; smaller inputs finish sooner.",
                file=sys.stderr,
            )

    def close(self) -> None:
        if self._shown:
            self._show("")
            print("\r", end="", file=sys.stderr, flush=True)

    def _show(self, text: str) -> None:
        print(f"\r{text:<40}", end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:,.0f} hours"
