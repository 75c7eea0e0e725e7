"""How a family of kernels gets its default configuration: the cost model's best, or the one that won on this card."""

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np

from workbench.kernels.build import ceil_div
from workbench.kernels.common.cost import Floats
from workbench.kernels.plans import PlanCache
from workbench.runtime import Chip, LaunchError
from workbench.toolchain import cache

Choice = TypeVar("Choice")

MOST_CANDIDATES = 64
"""The longest list that a search times."""


@dataclass
class Trial:
    """Calls of a function during a search. They have their own plans, which no other call sees afterwards."""

    count: int
    forced: Mapping[Path, int] = field(default_factory=dict)
    """The rank to take, by the file of the task's winner."""
    seen: dict[Path, tuple[str, list[str]]] = field(default_factory=dict)
    """Each task that came up, and its best `count` candidates."""
    plans: dict[int, dict[Hashable, object]] = field(default_factory=dict)

    running: ClassVar["Trial | None"] = None
    """Not a context variable, since torch runs a backward pass in a thread of its own."""

    def call(self, function: Callable[..., object], *args: object) -> object:
        outer, others = Trial.running, PlanCache.swap_all(self.plans)
        Trial.running = self
        try:
            return function(*args)
        finally:
            Trial.running, self.plans = outer, PlanCache.swap_all(others)


def choose(task: str, chip: Chip, ranked: Callable[[int], Sequence[Choice]]) -> Choice:
    """The default for `task`, which names the family and all that the time depends on.

    `ranked(count)` gives at most so many different candidates, the best first. A candidate's `str` must tell it from
    the others.
    """
    if chip.simulated:
        if Trial.running:
            raise LaunchError("Only a GPU can be tuned, and these arrays run in the simulator. Pass CUDA arrays.")
        return ranked(1)[0]
    file = winners_folder() / hashlib.sha256(f"{chip.name}, {chip.sm_count} SMs: {task}".encode()).hexdigest()[:40]
    if searching := Trial.running:
        candidates = ranked(searching.count)
        searching.seen[file] = task, list(map(str, candidates))
        if file in searching.forced:
            return candidates[searching.forced[file]]
    # A winner is only ever matched with today's candidates, so a stale or damaged file changes nothing.
    with contextlib.suppress(OSError, UnicodeError, StopIteration):
        winner = file.read_text("utf-8")
        return next(candidate for candidate in ranked(MOST_CANDIDATES) if str(candidate) == winner)
    return ranked(1)[0]


def winners_folder() -> Path:
    return cache.directory() / "tuned"


def least(times: Floats, count: int, make: Callable[[int], Choice]) -> list[Choice]:
    """`make(index)` for the `count` least finite times, without repeats."""
    found: dict[Choice, None] = {}
    for index in np.argsort(times, kind="stable")[: np.isfinite(times).sum()]:
        found[make(int(index))] = None
        if len(found) == count:
            break
    return list(found)


def even_band(rows: int, wanted: float) -> int:
    """The height of the equal bands, of about `wanted` rows of tiles each, that cover `rows`."""
    return ceil_div(rows, max(round(rows / wanted), 1))
