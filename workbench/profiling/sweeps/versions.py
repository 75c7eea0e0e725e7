"""The results that one version of a sweep's function gave, and their lines in the sweep's file.

A line holds a point and its outcome, with the `version` that gave it. A version's first line also has `reads`, its
fingerprint. Lines of the first release have neither.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from workbench.profiling import fingerprints
from workbench.profiling.fingerprints import Fingerprint
from workbench.profiling.results import stored
from workbench.profiling.sweeps.grids import Point, key_of, plain

Outcome = stored.Fields  # "status"; then "reason", or "timings", or "values" and perhaps "predicted", a `where`


@dataclass(eq=False)
class Version:
    reads: Fingerprint | None  # None where it is unknown
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    points: dict[str, Point] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    from_file: set[str] = field(default_factory=set)
    written: bool = False  # whether the file has `reads` as it is now
    _given: dict[str, Fingerprint] = field(default_factory=dict)
    _next_look: float = 0

    def is_of(self, function: Fingerprint) -> bool:
        return self.reads is not None and not fingerprints.changes(self.reads, function)

    def set_reads(self, reads: Fingerprint) -> None:
        self.reads, self.written = reads, False

    def drop_state(self, fingerprint: Callable[[], Fingerprint], now: bool = False) -> None:
        """Forgets the parts that the function itself has changed, such as a counter, a cache or an output array.

        Unless asked to look `now`, it spends at most a twentieth of the time on looking.
        """
        began = time.monotonic()
        if self.reads and (now or began >= self._next_look):
            if state := set(fingerprints.changes(self.reads, fingerprint())):
                self.set_reads({part: digest for part, digest in self.reads.items() if part not in state})
            self._next_look = began + 20 * (time.monotonic() - began)

    def forget_other_values(self, points: Mapping[str, Point], keep: bool) -> None:
        """A function or an object in a grid goes by its name. Drops the results of one that has changed under it."""
        self._given = {key: fingerprints.of(point) for key, point in points.items() if not _is_json(point)}
        for key, given in self._given.items():
            if not keep and fingerprints.changes(self.outcomes.get(key, {}).get("given", {}), given):
                del self.outcomes[key]
                self.from_file.discard(key)

    def add(self, key: str, point: Point, outcome: Outcome) -> None:
        self.points[key] = point
        self.outcomes[key] = outcome | ({"given": self._given[key]} if key in self._given else {})
        self.from_file.discard(key)

    def line(self, key: str, described: bool) -> str:
        """It starts with its line break, so that it never joins one that was cut short."""
        own = {"version": self.id} | ({"reads": self.reads} if described else {})
        return "\n" + stored.encode({"point": plain(self.points[key]), **self.outcomes[key], **own})


def read(records: Iterable[stored.Fields]) -> list[Version]:
    """The versions in a file's lines. The one that was used last comes last."""
    found: dict[str, Version] = {}
    for record in records:
        name = record.pop("version", "")
        found[name] = version = found.pop(name, None) or Version(None, name, written=True)
        if (reads := record.pop("reads", None)) is not None:
            version.reads = dict(reads)
        key = key_of(record["point"])
        version.points[key] = {name: stored.frozen(value) for name, value in record.pop("point").items()}
        version.outcomes[key] = record
        version.from_file.add(key)
    return list(found.values())


def _is_json(value: object) -> bool:
    """Whether a value's key says all of it."""
    if isinstance(value, dict | tuple | list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str) or stored.is_scalar(value)
