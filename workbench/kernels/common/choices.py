"""How a family of kernels gets its default configuration: the cost model's best, or the one that won on this card."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from workbench.kernels.build import ceil_div
from workbench.kernels.common.cost import Floats
from workbench.runtime import Chip
from workbench.toolchain import cache

Choice = TypeVar("Choice")

MOST_CANDIDATES = 64
"""The longest list that a search times."""


@dataclass
class Trial:
    """What a search changes while it calls a function, and what it learns."""

    count: int
    forced: Mapping[Path, int] = field(default_factory=dict)
    """The rank to take, by the file of the task."""
    seen: dict[Path, tuple[str, Sequence[object]]] = field(default_factory=dict)
    """Each task that came up, and its best `count` candidates."""


trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


def choose(task: str, chip: Chip, ranked: Callable[[int], Sequence[Choice]]) -> Choice:
    """The default for `task`, which names the family and all that the time depends on.

    `ranked(count)` gives at most so many different candidates, the best first. A candidate's `str` must tell it from
    the others.
    """
    if chip.simulated:
        return ranked(1)[0]
    file = winners_folder() / hashlib.sha256(f"{chip.name}, {chip.sm_count} SMs: {task}".encode()).hexdigest()[:40]
    if searching := trial.get():
        candidates = ranked(searching.count)
        searching.seen[file] = task, candidates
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
