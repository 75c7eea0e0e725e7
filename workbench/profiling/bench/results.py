"""One group of the speed table, as it was measured."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from workbench.profiling.bench.groups import OURS, Goal
from workbench.profiling.results import stored, units
from workbench.profiling.timing.rooflines import Roofline
from workbench.profiling.timing.timings import Timing, Timings
from workbench.tables import captioned_html

_BAR = 20  # characters for the whole roofline


@dataclass(frozen=True, repr=False)
class Result:
    name: str
    title: str
    goals: list[Goal]
    dtype: str
    rows: dict[str, Timings]
    roofline: Roofline

    @property
    def table(self) -> pd.DataFrame:
        """A line for each row and peer: our `seconds`, `tflops` and `bytes_per_second`, the `share` of the roofline
        (the floor's time over ours), the `peer`, its `peer_seconds`, and our `speedup`.

        A row without a contender named "ours", as in the ladder, has a line for each contender against the last.
        """
        lines = []
        for label, timings in self.rows.items():
            names = [timing.name for timing in timings]
            if OURS in names:
                pairs = [(label, OURS, peer) for peer in names[names.index(OURS) + 1 :] or [""]]
            else:
                pairs = [(f"{label}, {name}", name, names[-1]) for name in names[:-1]]
            for work, name, peer in pairs:
                ours = timings[name]
                lines.append(
                    {
                        "work": work,
                        "seconds": ours.seconds,
                        "tflops": ours.tflops or np.nan,
                        "bytes_per_second": ours.bytes_per_second or np.nan,
                        **self._against_roofline(ours),
                        "peer": peer,
                        "peer_seconds": timings[peer].seconds if peer else np.nan,
                        "speedup": timings.speedup(name, peer) if peer else np.nan,
                    }
                )
        return pd.DataFrame(lines)

    def _against_roofline(self, timing: Timing) -> dict[str, object]:
        if not timing.nbytes:
            return {"limit": "", "share": np.nan}
        return self.roofline.place([timing], self.dtype).iloc[0][["limit", "share"]].to_dict()  # type: ignore[return-value]

    @property
    def verdicts(self) -> list[str]:
        """A sentence for each goal."""
        table, sentences = self.table, []
        for goal in self.goals:
            values = (
                table["speedup"][table["peer"] == goal.peer] if goal.peer else table.drop_duplicates("work")["share"]
            )
            against = f"times {goal.peer}" if goal.peer else "of the roofline"
            figures = {
                "Geometric mean": (goal.mean, np.exp(np.log(values).mean())),
                "Worst row": (goal.each, values.min()),
            }
            for what, (wanted, value) in figures.items():
                if wanted is not None:
                    verdict = "met" if value >= wanted else "MISSED"
                    sentences.append(f"{what}: {value:.3f} {against}; the goal of {wanted:g} is {verdict}.")
        return sentences

    @property
    def where(self) -> str:
        return next(iter(self.rows.values())).where

    def _readable(self) -> pd.DataFrame:
        def line(row: pd.Series) -> dict[str, str]:
            by_bytes = row.limit == "memory" or np.isnan(row.tflops)
            return {
                "work": row.work,
                "time": units.seconds(row.seconds),
                "rate": units.scaled(row.bytes_per_second, "B/s")
                if by_bytes
                else units.scaled(row.tflops * 1e12, "FLOP/s"),
                "of the roofline": _bar(row.share),
                "peer": row.peer,
                "its time": units.seconds(row.peer_seconds),
                "speed": f"{row.speedup:.3f}x" if row.peer else "",
            }

        return pd.DataFrame([line(row) for _, row in self.table.iterrows()])

    def __repr__(self) -> str:
        return "\n".join(
            [f"{self.name}: {self.title}", self._readable().to_string(index=False), *self.verdicts, self.where]
        )

    def _repr_html_(self) -> str:
        return captioned_html(self._readable(), f"{self.title}.", *self.verdicts, self.where)

    def save(self, path: stored.PathLike) -> None:
        """Writes a JSON file that `profiling.load` opens."""
        parts = {
            "goals": [asdict(goal) for goal in self.goals],
            "rows": {label: timings.to_dict() for label, timings in self.rows.items()},
            "roofline": self.roofline.timings.to_dict(),
        }
        stored.save(path, "bench", {"name": self.name, "title": self.title, "dtype": self.dtype, **parts})

    @classmethod
    def from_dict(cls, data: stored.Fields) -> "Result":
        rows = {label: Timings.from_dict(timings) for label, timings in data["rows"].items()}
        goals = [Goal(**goal) for goal in data["goals"]]
        return cls(data["name"], data["title"], goals, data["dtype"], rows, Roofline.from_dict(data["roofline"]))


def _bar(share: float) -> str:
    if np.isnan(share):
        return ""
    return f"{('#' * round(_BAR * min(share, 1))).ljust(_BAR, '.')} {share:4.0%}"
