"""What `measure` returns: the samples of each contender, and how and where they were taken."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from workbench.profiling.results import stored, units
from workbench.tables import captioned_html

METHODS = {
    "graph": "CUDA events around graph replays",
    "events": "CUDA events around plain launches, gaps between them included",
    "wall": "wall clock",
    "launch": "wall clock of the host, not waiting for the GPU",
    "cpu": "CPU time of this process",
}
_FIGURES = ["seconds", "spread", "tflops", "bytes_per_second", "speedup"]


@dataclass(frozen=True)
class Timing:
    """One contender's times."""

    name: str
    samples: list[float]  # seconds a call, one for each round
    calls: int  # in each sample
    flops: float | None = None
    nbytes: float | None = None
    cold: bool = False  # whether its inputs were rotated past L2
    simulated: str = ""  # the simulator whose own running time this is

    @property
    def seconds(self) -> float:
        """The median."""
        return float(np.median(self.samples))

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.percentile(self.samples, [25, 75])
        return float(low), float(high)

    @property
    def spread(self) -> float:
        """The distance between the quartiles, as a fraction of the median. A smaller difference may be noise."""
        low, high = self.quartiles
        return (high - low) / self.seconds

    @property
    def tflops(self) -> float | None:
        return self.flops / self.seconds / 1e12 if self.flops else None

    @property
    def bytes_per_second(self) -> float | None:
        return self.nbytes / self.seconds if self.nbytes else None


@dataclass(frozen=True, repr=False)
class Timings:
    """Contenders that were timed in one run. Index it by name."""

    timings: list[Timing]
    method: str
    machine: dict[str, str]
    checked: str
    note: str = ""
    recorded: bool = False  # read from a file, not measured just now

    def __iter__(self) -> Iterator[Timing]:
        return iter(self.timings)

    def __getitem__(self, name: str) -> Timing:
        for timing in self:
            if timing.name == name:
                return timing
        raise KeyError(f"No contender {name!r}; there are {', '.join(repr(timing.name) for timing in self)}.")

    def speedup(self, name: str, peer: str) -> float:
        """How many times as fast as `peer` the contender `name` is: the median of their ratio, round by round."""
        return float(np.median(np.divide(self[peer].samples, self[name].samples)))

    @property
    def where(self) -> str:
        """The card or processor, and the versions."""
        versions = ", ".join(f"{key} {value}" for key, value in self.machine.items() if key != "device")
        return f"{'Recorded' if self.recorded else 'Measured'} on {self.machine['device']} ({versions})."

    @property
    def how(self) -> str:
        parts = [f"Median of {len(self.timings[0].samples)} rounds", METHODS[self.method]]
        if self.method in ("graph", "events"):
            warm = [timing.name for timing in self if not timing.cold]
            parts.append(f"inputs not rotated past L2 for {', '.join(warm)}" if warm else "inputs rotated past L2")
        simulated = [f"{t.name} is the running time of {t.simulated}, not a kernel's" for t in self if t.simulated]
        return ". ".join(filter(None, ["; ".join(parts), self.checked, self.note, *simulated])) + "."

    def compares(self, name: str) -> bool:
        """Whether `name` has a peer, the last contender, and does the same arithmetic."""
        return len(self.timings) > 1 and self[name].flops == self.timings[-1].flops

    def figures(self, name: str) -> dict[str, float]:
        """Of one contender, those that it has of: seconds, spread, tflops, bytes_per_second, speedup over the last."""
        values = {key: getattr(self[name], key) for key in _FIGURES[:-1]}
        peer = self.timings[-1]
        values["speedup"] = self.speedup(name, peer.name) if self.compares(name) else None
        return {key: value for key, value in values.items() if value is not None}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each contender, with its `figures`."""
        rows = [self.figures(timing.name) for timing in self]
        return pd.DataFrame(rows, pd.Index([timing.name for timing in self], name="name"), _FIGURES, float)

    def _readable(self) -> pd.DataFrame:
        table = self.table
        shown = {"time": table["seconds"].map(units.seconds), "spread": table["spread"].map("{:.1%}".format)}
        if table["tflops"].notna().any():
            shown["arithmetic"] = (table["tflops"] * 1e12).map(lambda rate: units.scaled(rate, "FLOP/s"))
        if table["bytes_per_second"].notna().any():
            shown["memory"] = table["bytes_per_second"].map(lambda rate: units.scaled(rate, "B/s"))
        if table["speedup"].count() > 1:
            ratios = table["speedup"].map(lambda ratio: f"{units.digits(ratio)}x", na_action="ignore")
            shown[f"speed against {table.index[-1]}"] = ratios.fillna("")
        return pd.DataFrame(shown).rename_axis(None)

    def __repr__(self) -> str:
        return f"{self._readable().to_string()}\n{self.where}\n{self.how}"

    def _repr_html_(self) -> str:
        return captioned_html(self._readable(), f"{self.where} {self.how}", index=True)

    def to_dict(self) -> stored.Fields:
        return {key: value for key, value in asdict(self).items() if key != "recorded"}

    @classmethod
    def from_dict(cls, data: stored.Fields, recorded: bool = True) -> Timings:
        if not all(timing["samples"] and np.median(timing["samples"]) > 0 for timing in data["timings"]):
            raise ValueError("a time is missing, or is not above 0")
        if len({len(timing["samples"]) for timing in data["timings"]}) > 1:
            raise ValueError("its contenders differ in their rounds")
        if data["method"] not in METHODS:
            raise ValueError(f"there is no method {data['method']!r}")
        return cls(**{**data, "timings": [Timing(**timing) for timing in data["timings"]]}, recorded=recorded)

    def save(self, path: stored.PathLike) -> None:
        """Writes a JSON file that `profiling.load` opens."""
        stored.save(path, "timings", self.to_dict())
