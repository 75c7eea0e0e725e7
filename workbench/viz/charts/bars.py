"""Bar charts: timings beside their peers, and counts side by side."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.profiling import Timing, Timings
from workbench.profiling.results import units
from workbench.tables import is_predicted, marked, sources
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, categories, figure, hatched, styled, text, wrapped

Label = TypeVar("Label")


def timings(results: Timings | Mapping[Label, Timings], title: str = "", metric: str | None = None) -> go.Figure:
    """Bars for the contenders of one measurement, or a group of bars for each of several, by label.

    `metric` is "flops", "bytes" or "time"; by default the first that all contenders have. The last contender is the
    peer: it is grey, and the others are labelled with their speed against it. Whiskers span the quartiles.
    """
    groups: dict[object, Timings] = {"": results} if isinstance(results, Timings) else dict(results.items())
    if not groups:
        raise ValueError("There are no timings to plot.")
    every = [timing for group in groups.values() for timing in group]
    works: dict[str, list[float | None]] = {
        "flops": [t.flops for t in every],
        "bytes": [t.nbytes for t in every],
        "time": [1],
    }
    metric = metric or next(name for name, work in works.items() if all(work))
    if not all(works.get(metric, [0])):
        raise ValueError(
            f"These timings give {', '.join(repr(n) for n, w in works.items() if all(w))}, not {metric!r}."
        )

    def height(timing: Timing, seconds: float) -> float:
        return seconds if metric == "time" else ((timing.flops if metric == "flops" else timing.nbytes) or 0) / seconds

    largest = max(height(timing, timing.seconds) for timing in every)
    scale, unit = units.time_unit(largest) if metric == "time" else units.prefix(largest)
    axis = {"time": f"{unit} a call (less is better)", "flops": f"{unit}FLOP/s", "bytes": f"{unit}B/s"}[metric]

    names = [timing.name for timing in every] if isinstance(results, Timings) else list(groups)
    wheres = [group.where for group in groups.values()]
    shown = names if isinstance(results, Timings) else marked(names, wheres)
    ticks = dict(zip(names, categories(shown), strict=True))
    rows = []
    for label, group in groups.items():
        peer = group.timings[-1]
        for timing in group:
            value = height(timing, timing.seconds) / scale
            low, high = sorted(height(timing, seconds) / scale for seconds in timing.quartiles)
            ratio = f" ({units.digits(group.speedup(timing.name, peer.name))}x as fast)"
            ratio *= timing is not peer and group.compares(timing.name)
            tick = ticks[timing.name if isinstance(results, Timings) else label]
            hover = f"{text(timing.name)}<br>{units.seconds(timing.seconds)}, spread {timing.spread:.1%}"
            hover += f"<br>{wrapped(f'{group.where} {group.how}')}"
            is_peer = timing is peer and len(group.timings) > 1
            rows.append((timing.name, tick, value, low, high, units.digits(value) + ratio, hover, is_peer))
    bars = pd.DataFrame(rows, columns=["name", "tick", "value", "low", "high", "label", "hover", "peer"])

    fig = figure(title=text(title or "Speed"), x=axis, height=130 + 26 * len(bars) + 8 * len(groups))
    for number, (name, own) in enumerate(bars.groupby("name", sort=False)):
        shared = {"y": own["tick"], "orientation": "h", "offsetgroup": str(number) if len(groups) > 1 else "0"}
        whiskers = {"array": own["high"] - own["value"], "arrayminus": own["value"] - own["low"]}
        fig.add_bar(
            x=own["value"],
            name=text(name, 40),
            marker_color="#a9afb8" if own["peer"].all() else theme.SERIES[number % len(theme.SERIES)],
            error_x={**whiskers, "color": theme.GREY, "thickness": 1, "width": 3},
            hovertext=own["hover"],
            hoverinfo="text",
            **shared,
        )
        # The labels ride on clear bars that end where the whiskers do.
        clear = {"marker_color": "rgba(0,0,0,0)", "hoverinfo": "skip", "showlegend": False}
        clear["texttemplate"] = "\N{NO-BREAK SPACE}%{text}"  # a whisker that touches a number reads as its sign
        fig.add_bar(x=own["high"], text=own["label"], textposition="outside", constraintext="none", **clear, **shared)
    fig.update_layout(
        bargap=0.25, barcornerradius=0, xaxis_exponentformat="none", xaxis_range=[0, 1.3 * bars["high"].max()]
    )
    fig.update_yaxes(type="category", autorange="reversed", categoryarray=bars["tick"].unique(), ticksuffix=" ")
    methods = {group.how for group in groups.values()}  # where they differ, each bar's tip has its own
    caption = [sources(groups, wheres), *(methods if len(methods) == 1 else ())]
    return captioned(fig, " ".join(caption), legend=not isinstance(results, Timings) and bars["name"].nunique() > 1)


def counts(
    results: Mapping[Label, Mapping[str, float]], metrics: Sequence[str] = (), title: str = "Counts", where: str = ""
) -> go.Figure:
    """A panel for each of `metrics`, with a bar for each label of `results`. A missing count has no bar.

    A row of `Counters.wide()` knows where it was counted. `where` is for other counts.
    """
    wheres = [getattr(own, "attrs", {}).get("where", where) for own in results.values()]
    caption = sources(results, wheres)
    table = pd.DataFrame(dict(zip(categories(marked(results, wheres)), map(dict, results.values()), strict=True))).T
    if table.empty:
        raise ValueError("There are no counts to plot.")
    if not metrics and len(table.columns) > 4:
        caption += f" The first 4 of {len(table.columns)} counts; `metrics` chooses others."
    table = table.reindex(columns=list(metrics) or table.columns[:4]).astype(float)
    titles = [text(metric).replace("_", " ") for metric in table.columns]
    fig = make_subplots(1, len(titles), shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.03)
    for number, (_, values) in enumerate(table.items()):
        labels = [f"{v:,.0f}" if v.is_integer() and v < 1e4 else units.scaled(v, "").strip() for v in values]
        color = theme.SERIES[number % len(theme.SERIES)]
        bar = go.Bar(x=values, y=table.index, text=labels, orientation="h", textposition="outside", marker_color=color)
        if any(predicted := [is_predicted(where) for where in wheres]):
            bar.update(marker=hatched(color), marker_pattern_shape=["/" * each for each in predicted])
            bar.text = [units.roughly(v) if p else old for v, p, old in zip(values, predicted, labels, strict=True)]
        fig.add_trace(bar.update(hovertext=[text(label) for label in results], hoverinfo="x+text"), 1, number + 1)
        fig.update_xaxes(
            range=[1.5 * min(0, values.min()), 1.5 * max(0, values.max()) or 1], visible=False, row=1, col=number + 1
        )
    fig.update_annotations(font_size=12).update_yaxes(type="category", autorange="reversed", ticksuffix=" ")
    styled(fig, 90 + 30 * len(table)).update_layout(title_text=text(title), margin_b=12)
    return captioned(fig, caption.strip(), legend=True).update_layout(showlegend=False)
