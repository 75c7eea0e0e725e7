"""The roofline of Williams, Waterman and Patterson, from measured ceilings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.profiling import Prediction, Roofline, Timings
from workbench.profiling.results import units
from workbench.tables import is_predicted, marked, sources
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, text


def roofline(
    roof: Roofline,
    *timings: Timings | Prediction | Mapping[str, Prediction],
    dtype: str | None = None,
    title: str = "Roofline",
) -> go.Figure:
    """The ceilings, and a dot for each contender of `timings`, labelled with its share of the roof for `dtype`.

    A prediction, alone or in a dict by name, is a ring. It has the colour of the dot of the same name.
    """
    groups = [{group.launches[0].name: group} if isinstance(group, Prediction) else group for group in timings]
    placed = [roof.place(group, dtype) for group in groups]
    dots = pd.concat(placed) if placed else pd.DataFrame(columns=["intensity", "tflops"])
    if (dots["intensity"] == 0).any():
        raise ValueError(f"{dots['intensity'].idxmin()!r} has no `flops`, so it has no place on a roofline's axes.")
    names = ["the ceilings", *dots.index]
    wheres = [roof.timings.where]
    for group in groups:
        wheres += (
            [each.where for each in group.values()] if isinstance(group, Mapping) else [group.where for _ in group]
        )
    dots.index = pd.Index(marked(names, wheres)[1:])
    ridges = [roof.ridge(name) for name in roof.peaks]
    left, right = min([*ridges, *dots["intensity"]]) / 3, max([*ridges, *dots["intensity"]]) * 20
    scale, prefix = units.prefix(max(roof.peaks.values()))

    fig = figure(title=text(title), x="operations for each byte of memory traffic", y=f"{prefix}FLOP/s", height=430)
    for name, peak in roof.peaks.items():
        main = peak == roof.peak(dtype)
        x = np.array([left, roof.ridge(name), right])
        line = {"color": theme.GREY, "width": 2.5 if main else 1, "dash": "solid" if main else "dot"}
        fig.add_scatter(x=x, y=np.minimum(x * roof.bandwidth, peak) / scale, mode="lines", line=line, hoverinfo="skip")
        label = f"{text(name)} {units.scaled(peak, 'FLOP/s')}"
        _label(fig, label, right, peak / scale, xanchor="right", yanchor="bottom")
    middle = (left * min(ridges)) ** 0.5
    label = f"memory {units.scaled(roof.bandwidth, 'B/s')}"
    _label(fig, label, middle, middle * roof.bandwidth / scale, xanchor="right", yanchor="bottom")
    fig.update_traces(showlegend=False)

    guesses = [is_predicted(where) for where in wheres[1:]]
    for row, ((contender, dot), predicted) in enumerate(zip(dots.iterrows(), guesses, strict=True)):
        number = list(dict.fromkeys(names[1:])).index(names[1 + row]) if any(guesses) else row
        rate = f"{units.roughly(dot['tflops'])} TFLOP/s" if predicted else units.scaled(dot["tflops"] * 1e12, "FLOP/s")
        tip = f"{text(contender)}<br>{rate}<br>{'its roof is' if predicted else 'limited by'} {dot['limit']}"
        marker = {"size": 11, "color": theme.SERIES[number % 6], "symbol": ("circle", "diamond")[number // 6 % 2]}
        ring = {"size": 17, "symbol": f"{marker['symbol']}-open", "line": {"width": 2}}
        fig.add_scatter(
            x=[dot["intensity"]],
            y=[dot["tflops"] * 1e12 / scale],
            mode="markers",
            name=f"{text(contender, 43)}: {'~' * predicted}{dot['share']:.0%}",
            marker=marker | ring if predicted else marker,
            hovertext=tip,
            hoverinfo="text",
        )
    fig.update_xaxes(type="log", dtick=1, exponentformat="none").update_yaxes(
        type="log", dtick=1, exponentformat="none"
    )
    legend = {"orientation": "v", "x": 1.01, "xanchor": "left", "y": 1, "yanchor": "top"}
    fig = captioned(fig.update_layout(legend=legend | {"title_text": "share of the roof"}), sources(names, wheres))
    return fig.update_layout(showlegend=bool(timings))


def _label(fig: go.Figure, label: str, x: float, y: float, **anchors: str) -> None:
    fig.add_annotation(text=label, x=np.log10(x), y=np.log10(y), showarrow=False, font_size=11, **anchors)
