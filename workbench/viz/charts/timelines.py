"""A timeline as bars on tracks. However many events it has, the browser gets a bounded number of bars."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.profiling.results import gaps, units
from workbench.profiling.results.names import kernel_names, short
from workbench.profiling.results.trace import Trace
from workbench.tables import Timeline, is_predicted
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, hatched, text

MAX_BARS, MAX_LANES, MAX_DEPTH = 3000, 40, 8
_COLUMNS = 300  # events narrower than one of these are merged, if there are too many
_NARROWEST = 1 / 2000  # of the plot's width
_CHARACTERS = 105  # of label that fit across the plot
_AXES = {"steps": "steps of the simulation (order, not time)", "cycles": "clock cycles"}
_KINDS = ["kernel", "api", "range", "copy", "memset", "op", "mark", "graph"]  # in the order of their colours
_IDLE = dict(
    zip(gaps.CAUSES, [theme.RED, theme.PINK, theme.GREEN, theme.SKY, theme.ORANGE, theme.GREY, theme.GREY], strict=True)
)


def timeline(
    source: Timeline, start: float | None = None, stop: float | None = None, tracks: str = "", title: str = "Timeline"
) -> go.Figure:
    """Draws the events between `start` and `stop`, on the tracks whose names match the regular expression `tracks`.

    Both count from the first event: in seconds, steps or cycles, as the timeline has it.
    Nested events hang under their parents. A prediction's bars are hatched.
    A trace also gets a bar around each replay of a CUDA graph, and under each GPU a row for its idle gaps, by cause.
    Past `MAX_BARS` events, neighbours too short to see become one bar; a narrower window shows them again.
    """
    events = _with_gaps(source) if isinstance(source, Trace) else source.events.assign(label=source.events["name"])
    timed = source.unit == "ns"
    events = events.assign(start=events["start"] - events["start"].min())
    events = events.assign(end=events["start"] + events["duration"])
    scale = 1e9 if timed else 1
    low, high = (start or 0) * scale, events["end"].max() if stop is None else stop * scale
    names = events["track"].drop_duplicates()
    chosen = events["track"].isin(names[names.str.contains(tracks)])
    events = events[chosen & (events["end"] >= low) & (events["start"] <= high)]
    if events.empty:
        raise ValueError("There are no events in that window, on those tracks.")
    span, total = max(high - low, 1), len(events)
    events, labels = _in_lanes(events.sort_values(["start", "duration"], ascending=[True, False], kind="stable"))
    bars = _merged(events, span)

    step, unit = units.time_unit(span / 1e9) if timed else (1, _AXES[source.unit])
    step, predicted = step * scale, is_predicted(source.where)
    unit = "predicted " * predicted + unit
    fig = figure(title=text(title), x=unit, height=118 + 24 * len(labels), barmode="overlay", barcornerradius=0)
    kinds = [*_KINDS, *sorted(set(bars["kind"]) - set(_KINDS))] if timed else sorted(set(source.events["kind"]))
    for kind, own in bars.groupby("kind"):
        room = (own["end"].clip(upper=high) - own["start"].clip(lower=low)) / span * _CHARACTERS
        idle = isinstance(source, Trace) and kind in _IDLE
        color = _IDLE[str(kind)] if idle else theme.CATEGORIES[kinds.index(str(kind)) % len(theme.CATEGORIES)]
        edge = tuple(int(0.72 * channel) for channel in theme.rgb([color])[0])
        fig.add_bar(
            base=own["start"].clip(lower=low) / step,
            x=(own["end"].clip(upper=high) - own["start"].clip(lower=low)).clip(lower=span * _NARROWEST) / step,
            y=own["lane"],
            width=0.4 if idle else 0.86,
            orientation="h",
            name="idle: " * idle + text(kind),
            legendrank=1000 + idle,
            marker={
                "color": color,
                "opacity": 0.2 + 0.8 * own["busy"].clip(upper=1),
                "line": {"width": np.where(own["count"] > 1, 0, 0.6), "color": f"rgb{edge}"},
            },
            text=[text(short(name, int(n))) if n >= 4 else "" for name, n in zip(own["label"], room, strict=True)],
            textposition="inside",
            insidetextanchor="start",
            textangle=0,
            constraintext="none",
            textfont={"size": 11, "color": theme.PAGES["light"][1]},
            hovertext=[_tip(bar, source.unit) for bar in own.to_dict("records")],
            hoverinfo="text",
        )
        if idle:
            fig.data[-1].update(text=None, marker_line_width=0)
        if predicted:
            fig.data[-1].update(marker=hatched(color), text=None)
    fig.update_xaxes(range=[low / step, (low + span * 1.002) / step], exponentformat="none")
    fig.update_yaxes(tickvals=list(range(len(labels))), ticktext=labels, range=[len(labels) - 0.5, -0.5])
    fig.update_yaxes(showgrid=False, zeroline=False, fixedrange=True, ticksuffix=" ")
    for lane in (lane for lane, label in enumerate(labels) if label and lane):
        fig.add_hline(lane - 0.5, line={"color": theme.RULE, "width": 1})
    return captioned(fig, " ".join([source.where, *_departures(total, bars, span)]), legend=1 + (len(fig.data) > 7))


def _with_gaps(trace: Trace) -> pd.DataFrame:
    """The trace's events with their labels, and events for its graphs and its gaps."""
    events, idle, replays = trace.events, trace.gaps(), trace.graphs()
    kernels = kernel_names(events.loc[events["kind"] == "kernel", "name"].unique())
    parts = [events.assign(label=events["name"].map(kernels).fillna(events["name"]))]
    if len(replays := replays[replays["kernels"] > 1]):
        name, detail = "CUDA graph " + replays["graph"].astype(str), replays["kernels"].astype(str) + " kernels"
        parts.append(replays.assign(kind="graph", name=name, label=name, detail=detail))
    if len(idle):
        name, before = "idle: " + idle["cause"], idle["before"].map(kernels).fillna(idle["before"])
        parts.append(idle.assign(kind=idle["cause"], name=name, label=name, detail="before " + before))
        parts[-1] = parts[-1].assign(track=idle["gpu"] + " idle").drop(columns="ranges")
    parts = [part.rename(columns={"start_ns": "start", "duration_ns": "duration"}) for part in parts]
    return pd.concat(parts, ignore_index=True)[[*events, "label"]].fillna({"line": 0, "file": "", "ranges": ""})


def _order(track: object) -> tuple[int, bool]:
    """The host above, then each GPU with its streams and its gaps."""
    gpu = re.search(r"GPU (\d*)", str(track))
    return int(gpu[1] or 0) if gpu else -1, str(track).endswith(" idle")


def _departures(total: int, bars: pd.DataFrame, span: float) -> Iterator[str]:
    """A sentence for each way in which the bars are not the `total` events, one for one and to scale."""
    if len(merged := bars["count"][bars["count"] > 1]):
        yield (
            f"{merged.sum():,} short events are merged into {len(merged):,} bars, coloured as their longest and paler "
            "where sparse; start and stop zoom in."
        )
    if hidden := total - bars["count"].sum():
        yield f"{hidden:,} events are left out: past {MAX_LANES} lanes, or over {MAX_DEPTH} deep."
    if widened := (bars["end"] - bars["start"] < span * _NARROWEST).sum():
        yield f"{widened:,} of the bars are drawn wider than they last, to be seen."


def _in_lanes(events: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The events that fit, each with its `lane`, the first of its track that is free; and a label for each lane."""
    parts, labels = [], []  # type: ignore[var-annotated]
    tracks = dict(list(events.groupby("track", sort=False)))
    on_gpus = min(sum(_order(track)[0] >= 0 for track in tracks), MAX_LANES * 3 // 4)  # lanes that the host leaves
    for track in sorted(tracks, key=_order):
        if len(labels) >= MAX_LANES - on_gpus * (_order(track)[0] < 0):
            continue
        own, free, depths = tracks[track], [-1] * MAX_DEPTH, []
        for begin, end in zip(own["start"].tolist(), own["end"].tolist(), strict=True):
            depth = 0
            while depth < MAX_DEPTH and free[depth] > begin:
                depth += 1
            if depth < MAX_DEPTH:
                free[depth] = end
            depths.append(depth)
        levels = np.array(depths)
        parts.append(own.assign(lane=len(labels) + levels)[levels < MAX_DEPTH])
        labels += [text(track, 36)] + [""] * min(int(levels.max()), MAX_DEPTH - 1)
    return pd.concat(parts), labels


def _merged(events: pd.DataFrame, span: float) -> pd.DataFrame:
    """Past `MAX_BARS`, the short events of each lane and column become one bar, of the kind of the longest."""
    events = events.assign(count=1, busy=1.0)
    if len(events) <= MAX_BARS:
        return events
    narrow = events["duration"] < max(span / _COLUMNS, events["duration"].nlargest(MAX_BARS).iloc[-1] + 1)
    small = events[narrow].assign(column=lambda rows: rows["start"] // (span / _COLUMNS))
    cells = small.groupby(["lane", "column"])
    bars = cells.agg({"start": "min", "end": "max", "duration": "sum", "count": "sum"})
    longest = small.loc[cells["duration"].idxmax()].set_index(["lane", "column"])
    bars = bars.join(longest.drop(columns=list(bars))).reset_index()
    bars["busy"] = bars["duration"] / (bars["end"] - bars["start"]).clip(lower=1)
    for column in "name", "label":
        bars[column] = bars[column].where(bars["count"] == 1, bars["count"].map("{:,} events".format))
    return pd.concat([events[~narrow], bars])


def _tip(bar: dict, unit: str) -> str:
    lengths = {"steps": f"from step {bar['start']:,}", "cycles": f"{bar['duration']:,} cycles"}
    lines = [short(bar["label"], 110), lengths.get(unit) or units.seconds(bar["duration"] / 1e9)]
    if bar["count"] > 1:
        lines[1] += " in all" * (unit != "steps")
    else:
        lines += [bar["detail"], f"{bar['file']}:{bar['line']}" if bar["line"] else ""]
        lines.append("launched in " + " > ".join(bar["ranges"]) if bar.get("ranges") else "")
        whole = short(bar["name"], 400) if bar["name"] != bar["label"] else ""
        lines += [whole[at : at + 100] for at in range(0, len(whole), 100)]
    return "<br>".join(text(line) for line in lines if line)
