"""A sweep as a heat map."""

import numpy as np
import plotly.graph_objects as go

from workbench.profiling import Sweep
from workbench.profiling.model.prediction import about
from workbench.profiling.results import units
from workbench.profiling.sweeps.grids import key_of
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, categories, figure, text, wrapped

_FORMATS = {
    "tflops": ("TFLOP/s", units.digits),
    "bytes_per_second": ("Bytes a second", lambda rate: units.scaled(rate, "B/s")),
    "seconds": ("Time", units.seconds),
    "speedup": ("Speed against the peer", lambda ratio: f"{units.digits(ratio)}x"),
}
_ROUGHLY = {
    "seconds": lambda time: f"~{about(time)}",
    "bytes_per_second": lambda rate: f"{units.roughly(rate / 1e9)} GB/s",
}
_LABELLED = 400  # cells
_DASHED = " A pale cell, with a tilde, is predicted."


def heatmap(
    sweep: Sweep, x: str | None = None, y: str | None = None, value: str | None = None, title: str = "", **fixed: object
) -> go.Figure:
    """One figure of a sweep over the parameters `x` and `y`; `fixed` gives a value to each other one that varies.

    By default `value` is the rate if there is one. A point without a result says why when the mouse is over it.
    A predicted figure is pale, in a dashed frame.
    """
    table, predicted = sweep.table, np.array(sweep.predicted, bool)
    recorded = (np.array(sweep.recorded, bool) & ~predicted).tolist()
    numbers = [name for name in table.select_dtypes("number") if name not in sweep.parameters]
    for name in filter(None, [x, y, *fixed]):
        if name not in sweep.parameters:
            raise ValueError(f"The sweep's parameters are {', '.join(sweep.parameters)}, not {name!r}.")
    points = list(sweep.points.values())
    kept = [i for i, point in enumerate(points) if all(point.get(name) == want for name, want in fixed.items())]
    free = [p for p in sweep.parameters if p not in (x, y) and len({_key(points[i].get(p)) for i in kept}) > 1]
    x = x or (free.pop() if free else sweep.parameters[-1])
    y = y or (free.pop() if free else None)
    if free:
        raise ValueError(
            f"A heat map has two axes, but {free[0]} varies too. Fix it, as in {free[0]}={points[0][free[0]]!r}."
        )
    if not kept or not numbers:
        raise ValueError(f"There are no results to draw. {sweep.where}")
    value = value or next((name for name in _FORMATS if name in numbers), str(numbers[0]))
    if value not in numbers:
        raise ValueError(f"The sweep's figures are {', '.join(map(str, numbers))}, not {value!r}.")

    heading, show = _FORMATS.get(value, (value, lambda number: units.scaled(number, "").strip()))
    places = list(zip(*(_labels([points[i].get(name or "", "") for i in kept]) for name in (y, x)), strict=True))
    some = len({recorded[i] for i in kept}) > 1
    rows, columns = ({name: i for i, name in enumerate(dict.fromkeys(axis))} for axis in zip(*places, strict=True))
    z = np.full((len(rows), len(columns)), np.nan)
    labels, tips = np.full(z.shape, "", object), np.full(z.shape, "", object)
    guessed = np.zeros(z.shape, bool)
    for i, (row, column), result in zip(kept, places, table.iloc[kept].to_dict("records"), strict=True):
        at = rows[row], columns[column]
        z[at] = result[value]
        labels[at] = result["status"] if np.isnan(z[at]) else show(z[at])
        if predicted[i] and not np.isnan(z[at]):
            guessed[at], labels[at] = True, _ROUGHLY.get(value, units.roughly)(z[at])
        source = f" (predicted; limit: {text(result.get('limit'))})" if predicted[i] else " (recorded)" * recorded[i]
        place = f"{text(x)} {column}" + (f", {text(y)} {row}" if y else "")
        tips[at] = f"{place}: {labels[at]}{source}<br>{wrapped(result['reason'])}"
        labels[at] += "*" * (some and recorded[i])

    shared = {"x": list(columns), "y": list(rows), "xgap": 2, "ygap": 2, "showscale": False, "hoverongaps": False}
    shared |= {"hovertext": tips, "hoverinfo": "text", "texttemplate": "%{text}" if z.size <= _LABELLED else None}
    gaps = np.isnan(z)
    ramp: dict[str, object] = {"colorscale": theme.RAMPS["sequential"]}
    ramp |= {"zmin": np.nanmin(z), "zmax": np.nanmax(z)} if guessed.any() else {}
    fig = figure(
        go.Heatmap(z=np.where(guessed, np.nan, z), text=np.where(gaps | guessed, "", labels), **ramp, **shared),
        go.Heatmap(
            z=np.where(gaps, 0, np.nan),
            text=np.where(gaps, labels, ""),
            colorscale=[theme.WASH] * 2,
            textfont_color=theme.GREY,
            **shared,
        ),
        title=text(title or heading + ", predicted" * bool(guessed.any() and (guessed | gaps).all())),
        x=text(x),
        y=text(y or ""),
        height=120 + min(38 * len(rows), 600),
    )
    if guessed.any():
        pale = [f"rgba({red}, {green}, {blue}, 0.4)" for red, green, blue in theme.rgb(theme.RAMPS["sequential"])]
        shared |= ramp | {"colorscale": pale, "xgap": 8, "ygap": 8, "textfont_color": theme.GREY}
        fig.add_heatmap(z=np.where(guessed, z, np.nan), text=np.where(guessed, labels, ""), **shared)
        frame = {"type": "rect", "line": {"color": theme.GREY, "width": 1, "dash": "dash"}}
        wide, high = 0.5 - min(len(columns) / 200, 0.2), 0.4
        framed = np.argwhere(guessed & (z.size <= _LABELLED))
        fig.layout.shapes = [
            frame | {"x0": j - wide, "x1": j + wide, "y0": i - high, "y1": i + high} for i, j in framed
        ]
    fig.update_traces(showscale=z.size > _LABELLED, selector=2 if (guessed | gaps).all() and guessed.any() else 0)
    fig.update_xaxes(type="category", showgrid=False).update_yaxes(
        type="category", showgrid=False, autorange="reversed"
    )
    return captioned(fig, sweep.where + " A star marks a recorded figure." * some + _DASHED * bool(guessed.any()))


def _key(value: object) -> str:
    return key_of({"": value})


def _labels(values: list[object]) -> list[str]:
    """A label for each value. Values that differ get labels that differ, or one cell would cover another."""
    distinct = {_key(value): value for value in values}
    names = ("x".join(map(str, v)) if isinstance(v, tuple | list) else v for v in distinct.values())
    labels = dict(zip(distinct, categories(names, 200), strict=True))
    return [labels[_key(value)] for value in values]
