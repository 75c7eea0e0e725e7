"""Nsight Compute's report: each launch's counters, findings and machine code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.profiling.errors import ProfileError
from workbench.profiling.results import findings, stored, units
from workbench.profiling.results.findings import Finding
from workbench.profiling.results.launches import FIGURES, Launch
from workbench.profiling.results.listings import Code, Listing
from workbench.profiling.results.names import kernel_name, kernel_names
from workbench.profiling.results.report import Report, Section, as_recorded, kernel_entry
from workbench.tables import Counters

_SHOWN_KERNELS, _SHOWN_FINDINGS, _SHOWN_METRICS, _SMALL_GAIN = 20, 6, 30, 0.02
INVOCATIONS = "Invocations"  # In a summary, the metric that says how many launches a run stands for.
NO_LISTING = (
    "This report has no counts by instruction. They are in a .ncu-rep file with the section SourceCounters, as "
    "`%%ncu` makes it. ncu's CSV and text lack them, and `save` keeps them only with `code=True`."
)


class Profiled(NamedTuple):
    """One launch, as a reader or a saved file has it."""

    run: int
    name: str
    ranges: Sequence[str]
    keys: Sequence[str]
    units: Sequence[str]
    values: Sequence[float | None]


@dataclass(eq=False, repr=False)
class KernelReport(Report, Counters):
    """`Counters` for each launch that Nsight Compute profiled, in base units, with a further column `ranges`.

    Methods that look at one launch take its `run` number, and by default choose the longest.
    `report[run]` or `report["name"]` is a report of one launch: that one, or the longest of that kernel.
    """

    FORMAT = "ncu report"

    found: Mapping[int, Sequence[Finding]] = field(default_factory=dict)  # by run
    listings: Mapping[int, Listing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        values = self.rows["value"]
        if (values.abs() > 1e30).any() or (values[self.rows["metric"].isin(FIGURES["duration"])].abs() > 2**53).any():
            raise ValueError("a metric is impossibly large")

    @classmethod
    def of(cls, launches: Sequence[Profiled], where: str) -> Self:
        def joined(parts: Iterable[Sequence[object]]) -> pd.Series:
            return pd.Series([item for part in parts for item in part], dtype=object)

        sizes = [len(launch.keys) for launch in launches]
        rows = {
            "subject": joined([launch.name] * len(launch.keys) for launch in launches),
            "run": np.repeat([launch.run for launch in launches], sizes),
            "metric": joined(launch.keys for launch in launches),
            "value": np.concatenate([np.array(launch.values, float) for launch in launches]),
            "unit": joined(launch.units for launch in launches),
            "ranges": joined([tuple(launch.ranges)] * len(launch.keys) for launch in launches),
        }
        return cls(pd.DataFrame(rows), where)

    @cached_property
    def _positions(self) -> dict[int, NDArray[np.intp]]:
        return cast(dict[int, NDArray[np.intp]], self.rows.groupby("run", sort=False).indices)

    @cached_property
    def _kernels(self) -> pd.DataFrame:
        table = self.rows.drop_duplicates("run").set_index("run")
        timed = self.rows[self.rows["metric"].isin(FIGURES["duration"])].drop_duplicates("run").set_index("run")
        columns = {"name": table["subject"], "start_ns": pd.Series(index=table.index, dtype="Int64")}
        columns |= {"duration_ns": timed["value"].round().astype("Int64"), "ranges": table["ranges"]}
        return pd.DataFrame(columns | {"short_name": table["subject"].map(kernel_names(table["subject"]))})

    @property
    def kernels(self) -> pd.DataFrame:
        """A row for each launch, by run: name, start_ns (unknown to ncu), duration_ns, ranges, short_name."""
        return self._kernels.copy()

    def choose(self, which: int | str | None = None) -> int:
        """The run of a launch that is given by its run or its kernel's name. Of several, it is the longest."""
        kernels = self._kernels
        if isinstance(which, str):
            names = kernels["short_name"]
            matches = (
                kernels["name"] == which,
                names == which,
                names.str.replace(r"<.*| #\d+$", "", regex=True) == which,
            )
            kernels = kernels[next((match for match in matches if match.any()), matches[0])]
            if kernels.empty:
                raise KeyError(f"There is no kernel {which!r}. The report has: {', '.join(names.unique()[:20])}.")
        elif which in self._positions:
            return int(which)
        elif which is not None:
            raise KeyError(
                f"There is no launch {which}; the report has {kernels.index.min()} to {kernels.index.max()}."
            )
        return int(kernels.index[int(kernels["duration_ns"].fillna(0).argmax())])

    def __getitem__(self, which: int | str) -> KernelReport:
        run = self.choose(which)
        listings = {run: self.listings[run]} if run in self.listings else {}
        one = KernelReport(
            self.rows.iloc[self._positions[run]], self.where, {}, {run: self.found.get(run, ())}, listings
        )
        one.notes = self.notes
        return one

    __iter__ = None  # or Python would count up through `__getitem__`

    def metrics(self, run: int | None = None) -> pd.Series:
        """Every metric of one launch, by name."""
        rows = self.rows.iloc[self._positions[self.choose(run)]]
        return rows.drop_duplicates("metric").set_index("metric")["value"]

    def launch(self, run: int | None = None) -> Launch:
        metrics = self.metrics(run := self.choose(run)).dropna()
        return Launch(
            findings.stated(self.found.get(run, ())) | dict(zip(metrics.index.tolist(), metrics.tolist(), strict=True))
        )

    def figures(self, run: int | None = None) -> dict[str, float]:
        """The figures of `FIGURES`, with `conflict_ratio` and `sector_ratio`. What the report lacks is NaN."""
        return self.launch(run).figures

    def stalls(self, run: int | None = None) -> pd.Series:
        """The cycles that a warp spends in each state, for each instruction that it issues; the largest first."""
        return self.launch(run).stalls

    def limit(self, run: int | None = None) -> str:
        """The busiest unit, such as "device memory"; "latency" if none is 60% busy; or "" if the report cannot say."""
        return self.launch(run).limit()[0]

    def explain(self, run: int | None = None) -> pd.DataFrame:
        """The main figures of one launch, each with a sentence."""
        launch = self.launch(run)
        rows = [(each.name, each.text, each.meaning) for each in launch.explained(launch.main_stalls(3))]
        return pd.DataFrame(rows, columns=["figure", "value", "meaning"])

    def findings(self, run: int | None = None) -> pd.DataFrame:
        """ncu's findings, the largest estimated gain first: finding, gain, local, lines, lesson, message.

        A gain is a share of the kernel's time. Those that are `local` are of one unit's efficiency, and come after.
        """
        run = self.choose(run)
        return findings.table(self.found.get(run, ()), self.listings.get(run))

    def listing(self, run: int | None = None) -> Listing:
        if (run := self.choose(run)) not in self.listings:
            raise ProfileError(NO_LISTING)
        return self.listings[run]

    def instructions(self, run: int | None = None) -> pd.DataFrame:
        """A row for each SASS instruction: its text, the kernel's file and line that it came from, and its counts."""
        listing = self.listing(run)
        places = [places[-1] if places else ("", 0) for places in listing.code.places]
        return pd.DataFrame(places, columns=["file", "line"]).assign(sass=listing.code.sass).join(listing.table())

    def lines(self, file: str | None = None, run: int | None = None) -> Counters:
        """Counts by source line, under the simulator's names, with `samples` of the warps' states by reason.

        An inlined helper's go to the kernel's line that calls it. With `file`, they go to the innermost line there.
        """
        listing, name = self.listing(run), str(self._kernels["name"][self.choose(run)])
        if not listing.code.files:
            raise ProfileError(f"{kernel_name(name)} was compiled without -lineinfo. `instructions()` has its counts.")
        if (file := file or listing.code.files[0]) not in listing.code.files:
            raise ValueError(f"No instruction comes from {file!r}. They come from: {', '.join(listing.code.files)}.")
        table = listing.by_line(file).rename_axis("line").reset_index().assign(file=file)
        return Counters.from_wide(table, name, self.where, listing.code.sources)

    def sections(self) -> list[Section]:
        run = self.choose()
        label, launch = str(self._kernels["short_name"][run]), self.launch(run)
        sections = [self._overview()] if len(self._kernels) > 1 else []
        title = f"The longest, run {run}: {label}" if sections else label
        title = ", ".join(filter(None, [title, units.seconds(launch.figures["duration"] / 1e9)]))
        limit, evidence = launch.limit()
        sections.append((f"{title}. Limit: {limit}. {evidence}" if limit else title, pd.DataFrame()))
        every = self.findings(run).drop_duplicates("finding")  # Several of ncu's rules may find the same.
        table = every[~(every["gain"] < _SMALL_GAIN)]
        timed = table[table["gain"].notna() & ~table["local"].astype(bool)]
        if len(table := (timed if len(timed) > 2 else table).head(_SHOWN_FINDINGS)):
            more = f" ({len(table)} of {len(every)}; findings() has all)" * (len(table) < len(every))
            order = ", by its estimate of the time to gain" * bool(table["gain"].notna().any())
            sections.append((f"ncu's findings{order}{more}", findings.shown(table)))
        figures = self.explain(run)
        missing = figures["value"] == "not collected"
        lacking = f". Not in this report: {', '.join(figures['figure'][missing])}" * bool(missing.any())
        return [*sections, (f"Figures{lacking}", figures[~missing]), *([] if limit else [self._listed(run)])]

    def _listed(self, run: int) -> Section:
        """For a report of a few chosen metrics or sections, of which we explain little."""
        every = self.rows.iloc[self._positions[run]]
        rows, more = every.head(_SHOWN_METRICS), " (metrics() has all)" * (len(every) > _SHOWN_METRICS)
        values = [note if math.isnan(v) else f"{v:,.12g}" for v, note in zip(rows["value"], rows["note"], strict=True)]
        return f"Metrics{more}", pd.DataFrame({"metric": rows["metric"], "value": values, "unit": rows["unit"]})

    def _overview(self) -> Section:
        """A row for each launch; or, of many, for each kernel's longest."""
        counts = self.rows[self.rows["metric"] == INVOCATIONS].set_index("run")["value"]
        kernels = self._kernels.assign(time=self._kernels["duration_ns"].astype(float) / 1e9, count=counts)
        kernels["count"] = kernels["count"].fillna(1).astype(int)
        title, shown = f"{kernels['count'].sum():,} launches", {}
        if len(kernels) > _SHOWN_KERNELS or len(counts):
            timed = kernels.assign(order=kernels["time"].fillna(0), all=kernels["time"] * kernels["count"])
            groups = timed.groupby("name", sort=False)
            total = groups["all"].sum(min_count=1).sort_values(ascending=False).head(_SHOWN_KERNELS)
            kernels = kernels.loc[groups["order"].idxmax()[total.index]]
            shown = {"launches": groups["count"].sum()[total.index].tolist(), "in all": [*map(units.seconds, total)]}
            title += f" of {len(groups):,} kernel{'s' * (len(groups) > 1)}, each with its longest run"
            title += f" (the first {len(total)})" * (len(groups) > len(total))
        tops = [findings.table(self.found.get(run, ()), None).query("gain > 0 and not local") for run in kernels.index]
        columns = {
            "kernel": [*map(kernel_entry, kernels["short_name"], kernels["name"])],
            **shown,
            "run": kernels.index.tolist(),
            "duration": [*map(units.seconds, kernels["time"])],
            "limit": [*map(self.limit, kernels.index)],
            "first finding": [f"{t['finding'].iloc[0]}, {t['gain'].iloc[0]:.0%}" if len(t) else "" for t in tops],
        }
        return title, pd.DataFrame({name: column for name, column in columns.items() if set(column) != {""}})

    def save(self, path: stored.PathLike, code: bool = False) -> None:
        """Writes the counters and findings to a file that `profiling.load` opens.

        With `code`, it also holds each kernel's source and SASS, with their counts.
        """
        stored.save(path, self.FORMAT, self.to_dict(code))

    def to_dict(self, code: bool = False) -> stored.Fields:
        """Launches mostly have the same metrics and code, so those are listed once and referred to by number."""
        columns = {name: self.rows[name].to_numpy() for name in ("metric", "unit", "note", "value")}
        layouts: dict[tuple[tuple[str, ...], ...], int] = {}
        codes: dict[Code, int] = {}
        launches = []
        for run, name, ranges in self._kernels[["name", "ranges"]].itertuples():
            *layout, values = (tuple(column[self._positions[run]].tolist()) for column in columns.values())
            launch = {
                "run": run,
                "name": name,
                "ranges": ranges,
                "layout": layouts.setdefault(tuple(layout), len(layouts)),
            }
            launch["values"] = [None if math.isnan(v) else int(v) if v.is_integer() else v for v in values]
            launch["findings"] = [f._replace(gain=None) if math.isnan(f.gain) else f for f in self.found.get(run, ())]  # type: ignore[arg-type]
            if code and (listing := self.listings.get(run)):
                launch["code"] = codes.setdefault(listing.code, len(codes))
                launch["counts"] = {metric: counts.tolist() for metric, counts in listing.counts.items()}
            launches.append(launch)
        header = {"where": self.where, "notes": list(self.notes), "launches": launches}
        return header | {"layouts": list(layouts), "codes": [each.to_dict() for each in codes]}

    @classmethod
    def from_dict(cls, data: stored.Fields) -> Self:
        if "table" in data:  # version 1
            return super().from_dict(data)
        launches, layouts = data["launches"], data["layouts"]
        profiled = []
        for each in launches:
            keys, their_units, _ = layouts[each["layout"]]
            profiled.append(Profiled(each["run"], each["name"], each["ranges"], keys, their_units, each["values"]))
        report = cls.of(profiled, as_recorded(data["where"]))
        report.rows["note"] = pd.Series([note for e in launches for note in layouts[e["layout"]][2]], dtype=object)
        report.notes = data["notes"]
        report.found = {
            each["run"]: [Finding(r, m, math.nan if g is None else g, local) for r, m, g, local in each["findings"]]
            for each in launches
        }
        codes = [*map(Code.from_dict, data["codes"])]
        report.listings = {e["run"]: Listing.of(codes[e["code"]], e["counts"]) for e in launches if "code" in e}
        return report
