"""One group of the speed table, as it was measured."""

from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
import pandas as pd

from workbench.profiling.bench.groups import OURS
from workbench.profiling.results import stored, units
from workbench.profiling.timing.rooflines import Roofline
from workbench.profiling.timing.timings import Timing, Timings
from workbench.tables import captioned_html

_BAR = 20  # characters for the whole roofline


@dataclass(frozen=True, repr=False)
class Result:
    """One group of rows as it was measured, with a `table` of its figures."""

    name: str
    title: str
    dtype: str
    rows: dict[str, Timings]
    roofline: Roofline
    missing: tuple[str, ...] = ()
    """The optional peers that were not installed."""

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
    def summary(self) -> list[str]:
        """A sentence for each peer that is missing or is in several rows. A ladder's steps are not averaged."""
        missing = [f"{peer} is not installed, so it was not raced." for peer in self.missing]
        if not all(any(timing.name == OURS for timing in timings) for timings in self.rows.values()):
            return missing
        return [
            f"Against {peer!s}: worst {speeds.min():.2f}, geometric mean {geometric_mean(speeds):.2f}, "
            f"best {speeds.max():.2f}."
            for peer, speeds in self.table.groupby("peer", sort=False)["speedup"]
            if peer and len(speeds) > 1
        ] + missing

    @property
    def where(self) -> str:
        return next(iter(self.rows.values())).where

    def _readable(self) -> pd.DataFrame:
        def line(row: pd.Series) -> dict[str, str]:
            return {
                "work": row.work,
                "time": units.seconds(row.seconds),
                "rate": rate(row),
                "of the roofline": _bar(row.share),
                "peer": row.peer,
                "its time": units.seconds(row.peer_seconds),
                "speed": f"{row.speedup:.3f}x" if row.peer else "",
            }

        return pd.DataFrame([line(row) for _, row in self.table.iterrows()])

    def __repr__(self) -> str:
        return "\n".join(
            [f"{self.name}: {self.title}", self._readable().to_string(index=False), *self.summary, self.where]
        )

    def _repr_html_(self) -> str:
        return captioned_html(self._readable(), f"{self.title}.", *self.summary, self.where)

    def save(self, path: stored.PathLike) -> None:
        """Writes a JSON file that `profiling.load` opens."""
        parts = {
            "rows": {label: timings.to_dict() for label, timings in self.rows.items()},
            "roofline": self.roofline.timings.to_dict(),
            "missing": list(self.missing),
        }
        stored.save(path, "bench", {"name": self.name, "title": self.title, "dtype": self.dtype, **parts})

    @classmethod
    def from_dict(cls, data: stored.Fields) -> "Result":
        rows = {label: Timings.from_dict(timings) for label, timings in data["rows"].items()}
        roofline, missing = Roofline.from_dict(data["roofline"]), tuple(data.get("missing", ()))
        return cls(data["name"], data["title"], data["dtype"], rows, roofline, missing)


def rate(line: pd.Series) -> str:
    """The rate of a line of `Result.table`, in bytes or in operations, whichever limits it."""
    if line.limit == "memory" or np.isnan(line.tflops):
        return units.scaled(line.bytes_per_second, "B/s")
    return units.scaled(line.tflops * 1e12, "FLOP/s")


def _bar(share: float) -> str:
    if np.isnan(share):
        return ""
    return f"{('#' * round(_BAR * min(share, 1))).ljust(_BAR, '.')} {share:4.0%}"
