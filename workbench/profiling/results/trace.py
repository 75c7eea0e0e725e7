"""A profiler's timeline: ranges and CUDA calls on the host, kernels and copies on the GPU, and what launched what."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.results import gaps, perfetto, stored, units
from workbench.profiling.results.names import kernel_names, short
from workbench.profiling.results.report import Report, Section, kernel_entry
from workbench.tables import Timeline

GPU_KINDS = ("kernel", "copy", "memset")
MAX_OPEN_RANGES = 1000
_SHOWN = 12


class Trace(Report, Timeline):
    """A timeline from nsys or from torch's profiler.

    A `Timeline` whose kinds are "range", "mark", "op" (torch's) and "api" on the host, and those of `GPU_KINDS`.

    It has two more columns. `link` is a number that GPU work shares with the call that launched it, or -1. `ranges`
    names the ranges around that call, outermost first.
    """

    FORMAT, TABLE = "trace", "events"

    @classmethod
    def linked(cls, events: pd.DataFrame, where: str) -> Trace:
        """From events that have `link`, but no `ranges` yet."""
        if events.empty:
            raise ProfileError(
                "The capture is empty: it has no ranges, CUDA calls or kernels. Check that the program uses the GPU or "
                "`profiling.annotate`, and that it was traced with `-t cuda,nvtx`."
            )
        trace = cls(events.sort_values(["start", "duration"], ascending=[True, False], kind="stable"), where)
        events = trace.events
        on_gpu = events["kind"].isin(GPU_KINDS).to_numpy()
        links = events["link"].to_numpy()
        launched = set(links[on_gpu].tolist()) - {-1}
        calls = (events["kind"] == "api") & events["link"].isin(launched)
        around: dict[int, tuple[str, ...]] = {}
        for _, thread in events[calls | (events["kind"] == "range")].groupby("track"):
            around.update(_ranges_around_calls(thread))
        events["ranges"] = [around.get(link, ()) for link in np.where(on_gpu, links, -1).tolist()]

        kernels = links[events["kind"] == "kernel"]
        if not len(kernels):
            trace.notes = [
                "No kernels were captured. If some were expected: host arrays run in the simulator, not on the GPU; "
                "and a profiler older than the driver records none."
            ]
        elif orphans := sum(link not in around for link in kernels.tolist()):
            trace.notes = [
                f"The launches of {orphans:,} kernels are not in the capture, or cannot be told apart, "
                "so those are in no range."
            ]
        return trace

    def _of_kind(self, *kinds: str) -> pd.DataFrame:
        rows = self.events.loc[
            self.events["kind"].isin(kinds), ["name", "start", "duration", "ranges", "track", "detail"]
        ]
        return rows.rename(columns={"start": "start_ns", "duration": "duration_ns"}).reset_index(drop=True)

    @property
    def kernels(self) -> pd.DataFrame:
        """A row for each kernel: name, start_ns, duration_ns, ranges, track, detail, short_name."""
        table = self._of_kind("kernel")
        return table.assign(short_name=table["name"].map(kernel_names(table["name"].unique())))

    @property
    def copies(self) -> pd.DataFrame:
        return self._of_kind("copy", "memset")

    @property
    def ranges(self) -> pd.DataFrame:
        return self._of_kind("range").drop(columns="ranges")

    def by_kernel(self) -> pd.DataFrame:
        """For each kernel's name: launches, total_ns, median_ns and short_name, the largest total first."""
        table = _totals(self._of_kind("kernel"), "name", launches="size", total_ns="sum", median_ns="median")
        return table.assign(short_name=[*kernel_names(table.index).values()]).sort_values("total_ns", ascending=False)

    def _work_by_gpu(self) -> list[tuple[str, pd.DataFrame]]:
        """The kernels and copies of each GPU that ran a kernel."""
        work = self.events[self.events["kind"].isin(GPU_KINDS)]
        groups = [(str(gpu), rows) for gpu, rows in work.groupby(gaps.gpu_of(work["track"]))] if len(work) else []
        busy = [group for group in groups if (group[1]["kind"] == "kernel").any()]
        return sorted(busy, key=lambda group: (len(group[0]), group[0]))

    def gaps(self) -> pd.DataFrame:
        """A row for each stretch in which a GPU ran no kernel, between its first piece of work and its last.

        It has gpu, start_ns, duration_ns and the main `cause`; the kernel that it comes `before`; and a column of
        nanoseconds for each cause. `ranges` are that kernel's, or for host work those that the host was in.
        """
        events = self.events
        tables = [gaps.gaps(work, events[events["kind"] == "api"]).assign(gpu=gpu) for gpu, work in self._work_by_gpu()]
        columns = ["gpu", "start_ns", "duration_ns", "cause", "before", "ranges", *gaps.CAUSES]
        if not tables:
            return pd.DataFrame(columns=columns)
        table, around = pd.concat(tables, ignore_index=True), dict[int, tuple[str, ...]]()
        for thread, own in table[table["cause"] == "host work"].groupby("thread"):
            middles = {
                "kind": "api",
                "start": own["start_ns"] + own["duration_ns"] // 2,
                "duration": 0,
                "link": own.index,
            }
            ranges = events[(events["kind"] == "range") & (events["track"] == thread)]
            around.update(_ranges_around_calls(pd.concat([ranges, pd.DataFrame(middles)])))
        stacks = pd.Series([around.get(row, own) for row, own in enumerate(table["ranges"])], dtype=object)
        return table.assign(ranges=stacks)[columns]

    def by_gpu(self) -> pd.DataFrame:
        """For each GPU: kernels; span_ns from its first work to its last; and of that, busy_ns and idle_ns.

        `nccl_ns` is the part of the busy time in which it ran only NCCL's kernels, which talk to other GPUs.
        """
        rows = {}
        for gpu, work in self._work_by_gpu():
            kernels, span = (
                work[work["kind"] == "kernel"],
                (work["start"] + work["duration"]).max() - work["start"].min(),
            )
            own = kernels["name"].isin([name for name in kernels["name"].unique() if not name.startswith("nccl")])
            busy = gaps.Spans(kernels).total
            rows[gpu] = len(kernels), span, busy, span - busy, busy - gaps.Spans(kernels[own]).total
        columns = ["kernels", "span_ns", "busy_ns", "idle_ns", "nccl_ns"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("gpu")

    def graphs(self) -> pd.DataFrame:
        """A row for each replay of a CUDA graph: graph, start_ns, duration_ns, kernels, kernel_ns, host_ns, track.

        Replays of the same kernels have the same `graph` number. `host_ns` is the time of the call that launched it.
        """
        events = self.events
        launching = [name for name in events.loc[events["kind"] == "api", "name"].unique() if "GraphLaunch" in name]
        calls = events[events["name"].isin(launching) & (events["link"] >= 0)].drop_duplicates("link").set_index("link")
        kernels = events[(events["kind"] == "kernel") & events["link"].isin(calls.index)]
        replays = kernels.assign(end=kernels["start"] + kernels["duration"]).groupby("link", sort=False)
        start = replays["start"].min()
        columns = {
            "graph": pd.factorize(replays["name"].agg(lambda names: "\0".join(sorted(names))))[0] + 1,
            "start_ns": start,
            "duration_ns": replays["end"].max() - start,
            "kernels": replays.size(),
            "kernel_ns": replays["duration"].sum(),
            "host_ns": calls["duration"][start.index],
            "track": replays["track"].first(),
        }
        return pd.DataFrame(columns).reset_index(drop=True)

    def by_range(self) -> pd.DataFrame:
        """For each range's name: calls and host_ns; kernels launched inside it and their kernel_ns; own_kernels and
        own_kernel_ns for those whose innermost range it is; and copy_ns.

        Time in a range that recurs inside itself counts once. A capture without kernels has no columns for them:
        their time is unknown, not zero.
        """
        ranges = self.ranges
        end, places = ranges["start_ns"] + ranges["duration_ns"], [ranges["track"], ranges["name"]]
        covered = end.groupby(places).cummax().groupby(places).shift(fill_value=np.iinfo(np.int64).min)
        fresh = (end - np.maximum(covered, ranges["start_ns"])).clip(lower=0)
        table = _totals(ranges.assign(duration_ns=fresh), "name", calls="size", host_ns="sum")
        if len(kernels := self._of_kind("kernel")):
            stacks = _totals(kernels, "ranges", kernels="size", kernel_ns="sum")
            inner = [stack[-1] if stack else None for stack in stacks.index]
            table = table.join(_spread(stacks)).join(stacks.groupby(pd.Index(inner)).sum().add_prefix("own_"))
        if not self.copies.empty:
            table = table.join(_spread(_totals(self.copies, "ranges", copy_ns="sum")))
        order = [name for name in ("kernel_ns", "host_ns") if name in table]
        return table.fillna(0).astype("int64").sort_values(order, ascending=False)

    def to_perfetto(self, path: stored.PathLike) -> None:
        """Writes a file for https://ui.perfetto.dev."""
        perfetto.to_perfetto(self, path)

    def sections(self) -> list[Section]:
        def top(title: str, table: pd.DataFrame) -> tuple[str, pd.DataFrame]:
            more = f" (the first {_SHOWN} of {len(table):,})" if len(table) > _SHOWN else ""
            return title + more, table.head(_SHOWN)

        sections = []
        title, table = top("Time by range", self.by_range())
        if len(table):
            shown = {
                "range": [*map(short, table.index)],
                "calls": table["calls"],
                "on the host": _times(table["host_ns"]),
            }
            if "kernels" in table:
                shown |= {"kernels launched": table["kernels"], "in kernels": _times(table["kernel_ns"])}
            if "copy_ns" in table:
                shown["in copies"] = _times(table["copy_ns"])
            sections.append((title, pd.DataFrame(shown)))
        title, table = top("Time by kernel", self.by_kernel())
        if len(table):
            shown = {"kernel": [*map(kernel_entry, table["short_name"], table.index)], "launches": table["launches"]}
            shown |= {"total": _times(table["total_ns"]), "median": _times(table["median_ns"])}
            sections.append((title, pd.DataFrame(shown)))
        if len(replays := self.graphs()):
            by_graph = replays.groupby("graph")
            title, table = top("CUDA graphs, for each replay", by_graph.median(numeric_only=True))
            shown = {
                "graph": table.index,
                "replays": by_graph.size()[table.index],
                "kernels": table["kernels"].astype(int),
            }
            spent = {"to launch": "host_ns", "on the GPU": "duration_ns", "in kernels": "kernel_ns"}
            sections.append((title, pd.DataFrame(shown | {name: _times(table[key]) for name, key in spent.items()})))
        return sections + self._idle_sections()

    def _idle_sections(self) -> list[Section]:
        gpus, idle = self.by_gpu(), self.gaps()
        sections: list[Section] = []
        if len(gpus) > 1:
            shown = {"GPU": gpus.index, "kernels": gpus["kernels"], "span": _times(gpus["span_ns"])}
            shares = {"busy": "busy_ns", "idle": "idle_ns"} | (
                {"in NCCL alone": "nccl_ns"} if gpus["nccl_ns"].any() else {}
            )
            shown |= {name: (gpus[key] / gpus["span_ns"]).map("{:.0%}".format) for name, key in shares.items()}
            main = idle.groupby("gpu")[[*gaps.CAUSES]].sum().idxmax(axis=1).reindex(gpus.index).fillna("")
            sections.append(("Time by GPU", pd.DataFrame(shown | {"idle mostly": main})))
        if len(idle):
            total, span = idle["duration_ns"].sum(), gpus["span_ns"].sum()
            causes = idle[[*gaps.CAUSES]].sum().sort_values(ascending=False)
            causes = causes[causes >= 0.02 * total]
            places = idle.groupby(idle["ranges"].map(lambda ranges: " > ".join(ranges[-2:])))[[*causes.index]].sum()
            shown = {"cause": causes.index, "idle": _times(causes), "share": (causes / total).map("{:.0%}".format)}
            if places.index.any():
                shown["most of all in"] = places.idxmax().map(lambda name: short(name, 40))
            title = f"No kernel ran for {units.seconds(total / 1e9)}, which is {total / span:.0%} of the time"
            title += f" of {len(gpus)} GPUs" * (len(gpus) > 1)
            sections.append((title, pd.DataFrame(shown | {"meaning": causes.index.map(gaps.CAUSES)})))
        return sections


def _times(column: pd.Series) -> list[str]:
    return [units.seconds(ns / 1e9) if ns else "none" for ns in column]


def _totals(rows: pd.DataFrame, by: str, **statistics: str) -> pd.DataFrame:
    return rows.groupby(by, sort=False).agg(**{name: ("duration_ns", how) for name, how in statistics.items()})


def _spread(by_stack: pd.DataFrame) -> pd.DataFrame:
    """Adds each stack's row to every name in it, once even if the name recurs."""
    names = pd.Series([list(set(stack)) for stack in by_stack.index], dtype=object)
    return by_stack.reset_index(drop=True).assign(name=names).explode("name").groupby("name").sum()


def _ranges_around_calls(thread: pd.DataFrame) -> Iterator[tuple[int, tuple[str, ...]]]:
    """For each CUDA call among one thread's events, its link and the ranges that contain it.

    A kernel belongs to the ranges around its launch, not to those open while it ran: the GPU runs behind the host.
    """
    # A range that starts with a call comes before it. Start-end ranges need not nest, so a heap closes them.
    thread = thread.assign(call=thread["kind"] == "api", end=thread["start"] + thread["duration"])
    thread = thread.sort_values(["start", "call"], kind="stable")
    active: dict[int, tuple[str, int]] = {}
    ends: list[tuple[int, int]] = []
    known: dict[tuple[str, ...], tuple[str, ...]] = {}
    columns = (thread[column].tolist() for column in ("call", "name", "start", "end", "link"))
    for number, (call, name, start, end, link) in enumerate(zip(*columns, strict=True)):
        while ends and ends[0][0] < start:
            del active[heapq.heappop(ends)[1]]
        if call:
            stack = tuple([name for name, until in active.values() if until >= end])
            yield link, known.setdefault(stack, stack)
            continue
        active[number] = name, end
        heapq.heappush(ends, (end, number))
        if len(active) > MAX_OPEN_RANGES:
            raise ProfileError(
                f"More than {MAX_OPEN_RANGES:,} ranges are open at once on one thread, at {short(name)!r}. "
                "The program pushes a range that it never pops."
            )
