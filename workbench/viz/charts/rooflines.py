"""The roofline of Williams, Waterman and Patterson, from measured ceilings or from an ncu report."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.profiling import KernelReport, Prediction, Roofline, Timings
from workbench.profiling.results import units
from workbench.profiling.timing.rooflines import MEMORY
from workbench.tables import is_predicted, marked, sources
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, text

_MOST_DOTS = 12


def roofline(
    roof: Roofline | KernelReport,
    *timings: Timings | Prediction | Mapping[str, Prediction] | KernelReport,
    dtype: str | None = None,
    title: str = "Roofline",
) -> go.Figure:
    """The ceilings, and a dot for each contender of `timings`, labelled with its share of the roof for `dtype`.

    A prediction, alone or in a dict by name, is a ring. It has the colour of the dot of the same name.

    In place of the ceilings, give one or more reports of Nsight Compute. The ceilings are then the card's peaks at the
    clock that it had, and each kernel's dot stands at the operations and the traffic to memory that ncu counted.
    """
    if isinstance(roof, KernelReport) and all(isinstance(each, KernelReport) for each in timings):
        return _of_reports([roof, *cast(Sequence[KernelReport], timings)], dtype, title)
    if not isinstance(roof, Roofline) or any(isinstance(each, KernelReport) for each in timings):
        raise TypeError("viz.roofline takes `profiling.ceilings()` and timings or predictions; or only ncu's reports.")
    named = [{group.launches[0].name: group} if isinstance(group, Prediction) else group for group in timings]
    groups = cast(list[Timings | Mapping[str, Prediction]], named)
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
    return _drawn(roof.bandwidth, roof.peaks, [roof.peak(dtype)], dots, wheres, sources(names, wheres), title)


def _of_reports(reports: Sequence[KernelReport], dtype: str | None, title: str) -> go.Figure:
    """Each kernel's longest launch, under the roof of the arithmetic that it does most of."""
    rows, wheres, peaks, bandwidth, left_out = [], [], dict[str, float](), 0.0, []
    for report in reports:
        kernels = report.kernels.sort_values("duration_ns", ascending=False, kind="stable")
        kernels = kernels if len(kernels) <= _MOST_DOTS else kernels.drop_duplicates("name").head(_MOST_DOTS)
        for run, name in kernels["short_name"].sort_index().items():
            name = f"{name}, run {run}" if (kernels["short_name"] == name).sum() > 1 else name
            launch = report.launch(cast(int, run))
            rates, moved = launch.arithmetic(), launch.figures["dram_rate"]
            kind = dtype or max(rates, key=lambda kind: rates[kind][0], default="")
            done, peak = rates.get(kind, (0, 0))
            if not (done and moved > 0 and launch.bandwidth > 0):
                left_out.append((name, bool(rates)))
                continue
            peaks[kind], bandwidth = max(peak, peaks.get(kind, 0)), max(bandwidth, launch.bandwidth)
            share, limit = max((done / peak, "arithmetic"), (moved / launch.bandwidth, MEMORY))
            rows.append((name, done / moved, done / 1e12, limit, share, kind))
            wheres.append(report.where)
    if not rows and any(counted for _, counted in left_out):
        raise ValueError(
            f"No kernel here does both {dtype or 'floating-point'} arithmetic and traffic to memory, so none has a "
            "place on a roofline. `viz.traffic` shows how near a kernel is to the memory's peak."
        )
    if not rows:
        raise ValueError(
            "This report counts no operations. They are in the .ncu-rep or the raw page of `ncu --set roofline` or "
            "`--set full`, and in what `%%ncu` collects."
        )
    dots = pd.DataFrame(rows, columns=["name", "intensity", "tflops", "limit", "share", "kind"]).set_index("name")
    dots.index = pd.Index([f"{name} ({kind})" if len(peaks) > 1 else name for name, kind in dots["kind"].items()])
    caption = "The ceilings are the card's peaks at the clock that it had. Operations and traffic are as counted."
    if left_out:
        caption += f" Without arithmetic or traffic, and not shown: {', '.join(name for name, _ in left_out)}."
    caption += " " + sources(dots.index, wheres)
    return _drawn(bandwidth, peaks, [*peaks.values()], dots, [wheres[0], *wheres], caption, title)


def _drawn(
    bandwidth: float,
    peaks: Mapping[str, float],
    main_peaks: Sequence[float],
    dots: pd.DataFrame,
    wheres: Sequence[str],
    caption: str,
    title: str,
) -> go.Figure:
    """`wheres` has the ceilings' place first, and then each dot's."""
    names = ["the ceilings", *dots.index]
    dots.index = pd.Index(marked(names, wheres)[1:])
    ridges = [peak / bandwidth for peak in peaks.values()]
    left, right = min([*ridges, *dots["intensity"]]) / 3, max([*ridges, *dots["intensity"]]) * 20
    scale, prefix = units.prefix(max(peaks.values()))

    fig = figure(title=text(title), x="operations for each byte of memory traffic", y=f"{prefix}FLOP/s", height=430)
    for name, peak in peaks.items():
        main = peak in main_peaks
        x = np.array([left, peak / bandwidth, right])
        line = {"color": theme.GREY, "width": 2.5 if main else 1, "dash": "solid" if main else "dot"}
        fig.add_scatter(x=x, y=np.minimum(x * bandwidth, peak) / scale, mode="lines", line=line, hoverinfo="skip")
        label = f"{text(name)} {units.scaled(peak, 'FLOP/s')}"
        _label(fig, label, 0.98 * right, peak / scale, xanchor="right", yanchor="bottom")
    middle = (left * min(ridges)) ** 0.5
    label = f"memory {units.scaled(bandwidth, 'B/s')}"
    _label(fig, label, middle, middle * bandwidth / scale, xanchor="right", yanchor="bottom")
    fig.update_traces(showlegend=False)

    guesses = [is_predicted(where) for where in wheres[1:]]
    for row, ((contender, dot), predicted) in enumerate(zip(dots.iterrows(), guesses, strict=True)):
        number = list(dict.fromkeys(names[1:])).index(names[1 + row]) if any(guesses) else row
        rate = f"{units.roughly(dot['tflops'])} TFLOP/s" if predicted else units.scaled(dot["tflops"] * 1e12, "FLOP/s")
        tip = f"{text(contender)}<br>{rate}<br>its roof is {dot['limit']}"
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
    fig = captioned(fig.update_layout(legend=legend | {"title_text": "share of the roof"}), caption)
    return fig.update_layout(showlegend=bool(len(dots)))


def _label(fig: go.Figure, label: str, x: float, y: float, **anchors: str) -> None:
    fig.add_annotation(text=label, x=np.log10(x), y=np.log10(y), showarrow=False, font_size=11, **anchors)
