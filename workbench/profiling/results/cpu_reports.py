"""What perf gives: counts of events, and samples of the call stack."""

import math
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Self

import pandas as pd

from workbench.profiling.results import stored
from workbench.profiling.results.names import function_name, short
from workbench.profiling.results.report import Report, Section, columns_of, kernel_entry
from workbench.tables import Counters

# A processor with several kinds of core has a set of counters for each, and perf opens an event on every set.
_ON_ONE_KIND = re.compile(r"(cpu_(?:core|atom|lowpower)|armv\d_\w+|apple_\w+_pmu)/([^/]+?)(?::[ukpPhHG]+)?/[ukpPhHG]*")


def on_all_cores(event: str) -> str:
    """ "cycles" for "cpu_core/cycles/u". Any other event stays as it is."""
    return match[2] if (match := _ON_ONE_KIND.fullmatch(event)) else event


def program_of(command: str) -> str:
    """What perf says that it counted, without the arguments: they may hold secrets."""
    if re.fullmatch(r"system wide|(process|thread) id|CPU\(s\) [\d,-]+", command):
        return command
    return PurePosixPath(next(iter(command.split()), "command")).name


class EventCounts(Report, Counters):
    """The counts of `perf stat`. `total("cycles")` is NaN, not zero, for an event that could not be counted.

    `run` tells apart the runs that were appended to one file. Where perf counted by CPU, core, thread or cgroup there
    is a column `place`, and where it counted by interval a column `time`, in seconds.
    """

    FORMAT = "perf counts"

    intervals: pd.DataFrame | None = None  # of `perf stat -I --summary`, whose summary is in `rows`

    def sections(self) -> list[Section]:
        # Files of the first release number the CPUs and intervals of one run as runs.
        runs = [rows for _, rows in self.rows.groupby("run")] if self.appended else [self.rows]
        titles = [f"Run {rows['run'].iloc[0]}: {short(rows['subject'].iloc[0])}" for rows in runs]
        return [(title if self.appended else "Counts", _listed(rows)) for title, rows in zip(titles, runs, strict=True)]

    @property
    def appended(self) -> bool:
        return APPENDED in self.notes

    def to_dict(self) -> stored.Fields:
        return super().to_dict() | ({} if self.intervals is None else {"intervals": columns_of(self.intervals)})

    @classmethod
    def from_dict(cls, data: stored.Fields) -> Self:
        counts = super().from_dict(data)
        counts.rows["subject"] = counts.rows["subject"].map(program_of).astype(object)  # older files hold arguments
        if "intervals" in data:
            counts.intervals = Counters(data["intervals"], "").rows
        return counts


APPENDED = "The file holds several runs. `wide()` has a row for each, and `total` adds them up."


def _listed(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for event, own in rows.groupby("metric", sort=False):
        total, counted = float(own["value"].sum(min_count=1)), own["value"].notna()
        count = "" if math.isnan(total) else f"{total:,.0f}" if total.is_integer() else f"{total:,.9g}"
        notes: Sequence[str] = [note for note in own["note"][counted | (not count)].unique() if note]
        if count and len(own) > 1:
            missing = f", without {(~counted).sum():,} that were not counted" * (not counted.all())
            parts = [f"one is {notes[0]}"] if notes and own["note"].nunique() > 1 else notes
            notes = [f"the sum of {counted.sum():,} counts{missing}", *parts]
        lines.append((short(str(event)), f"{count} {own['unit'].iloc[0]}" if count else "", "; ".join(notes)))
    return pd.DataFrame(lines, columns=["event", "count", "note"])


class Samples(Report, Counters):
    """The samples of `perf record`: a row for each distinct call stack.

    `stack` has its functions, outermost first, and `subject` is the innermost. `samples` is how often it was seen, and
    `value` the events that those samples stand for.
    """

    FORMAT = "perf samples"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rows["samples"].between(0, 2**53).all():
            raise ValueError("a count of samples is negative or impossibly large")

    def stacks(self, event: str | None = None) -> pd.DataFrame:
        """The rows of one event, by default the first, with the `share` of each.

        On a hybrid processor, "cycles" has the samples of every kind of core, and "cpu_core/cycles/" those of one.
        """
        events = self.rows["metric"]
        joined = events.map({name: on_all_cores(name) for name in events.unique()})
        rows = self.rows[(events == event) | (joined == (event or joined.iloc[0]))]
        if rows.empty:
            raise KeyError(f"No event {event!r} here. There are: {', '.join(events.unique()[:40])}.")
        return rows.assign(metric=event or joined.iloc[0], share=rows["value"] / rows["value"].sum())

    def functions(self, event: str | None = None) -> pd.DataFrame:
        """For each function: the `samples` and `own` share in its own code, and its `total` share with its callees."""
        stacks = self.stacks(event)
        own = stacks.groupby("subject").agg(samples=("samples", "sum"), own=("share", "sum"))
        within = stacks.assign(subject=stacks["stack"].map(lambda stack: list(set(stack)))).explode("subject")
        table = own.join(within.groupby("subject").agg(total=("share", "sum")), how="right").fillna(0)
        return table.astype({"samples": int}).rename_axis("function").sort_values("own", ascending=False)

    def sections(self) -> list[Section]:
        return [self._section(event) for event in dict.fromkeys(map(on_all_cores, self.rows["metric"].unique()))]

    def _section(self, event: str) -> Section:
        every = self.functions(event).query("samples > 0")
        table, more = every.head(10), f" (the first 10 of {len(every):,} functions)" * (len(every) > 10)
        shown = {
            "function": [kernel_entry(function_name(name), name) for name in table.index],
            "samples": table["samples"],
        }
        shown |= {"own code": table["own"].map("{:.1%}".format), "with callees": table["total"].map("{:.1%}".format)}
        return f"{self.stacks(event)['samples'].sum():,} samples of {short(event)}{more}", pd.DataFrame(shown)
