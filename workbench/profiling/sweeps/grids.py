"""The points of a sweep, and the names under which their results are kept."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from workbench.profiling.results import stored
from workbench.profiling.timing.result_check import difference

MAX_POINTS = 1_000_000
OWN_COLUMNS = ("status", "reason")  # of a sweep's table
T = TypeVar("T")
Point = dict[str, object]
Grid = Mapping[str, object] | Iterable[Point]


def points_of(grid: Grid) -> dict[str, Point]:
    """Each point under its `key_of`. One that is given twice counts once."""
    points: dict[str, Point] = {}
    for point in _listed(grid):
        if not isinstance(point, Mapping):
            raise TypeError(f"A grid is a dict from parameter to values, or a list of dicts; {point!r:.80} is no dict.")
        if not point.keys().isdisjoint(OWN_COLUMNS):
            raise ValueError("`status` and `reason` are columns of a sweep's table. Give the parameter another name.")
        first = points.setdefault(key := key_of(point), point)
        if first is not point and (how := difference(point, first, tolerance=0)):
            raise ValueError(
                f"Two points print alike, as {key:.200}, so their results cannot be kept apart ({how}). "
                "Sweep over names, and look the values up."
            )
    return points


def _listed(grid: Grid) -> Iterable[Point]:
    def bounded(items: Iterable[T]) -> list[T]:
        return list(itertools.islice(items, MAX_POINTS + 1))

    if isinstance(grid, Mapping):
        axes = {k: bounded(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v] for k, v in grid.items()}
        size = math.prod(map(len, axes.values()))
        points: Iterable[Point] = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    else:
        size = len(points := bounded(grid))
    if size > MAX_POINTS:
        raise ValueError(f"A sweep has at most {MAX_POINTS:,} points, and this grid has more.")
    return points


def plain(value: object) -> object:
    """`value` in JSON's types, the same in every process."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    shown = json.loads(stored.encode(getattr(value, "__qualname__", value)))
    if isinstance(shown, str) and not isinstance(value, str) and (" at 0x" in shown or "<lambda>" in shown):
        raise ValueError(f"{value!r} has no lasting name to keep its results under. Sweep over names, and look it up.")
    return shown


def key_of(point: Point) -> str:
    return json.dumps(plain(point), sort_keys=True)
