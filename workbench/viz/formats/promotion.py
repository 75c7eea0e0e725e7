"""Pictures of FP8 sums and of 4-bit weights on Hopper."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

import workbench as wb
from workbench import formats
from workbench.kernels.teaching import fp8_sums
from workbench.profiling.bench import Result
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, text
from workbench.viz.formats.narrow_floats import bits_panel, parts_of
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.widgets.controls import LiveView, live, slider

INTERVALS = {"128": 128, "512": 512, "2048": 2048, "never": fp8_sums.NEVER}


def sum_bits(results: Mapping[str, ArrayLike], where: str = "") -> Grid:
    """The 23 fraction bits of float32 numbers, a panel for each entry of `results`."""
    panels = []
    for title, values in results.items():
        values = np.asarray(values, np.float32).ravel()
        bits = values.view(np.uint32)[:, None] >> np.arange(23)[::-1] & 1
        field = Field(bits, names=["0", "1"], colors=["#eeeeee", theme.SERIES[0]])
        names = [str(value) for value in values]  # the fewest digits that tell it from its neighbours
        panel = Panel(
            title,
            {"bit": field},
            rows="sum",
            cols="fraction bit",
            row_names=names,
            col_names=range(1, 24),
            blocks=(len(values), 13),
            cell=(24, 20),
        )
        panels.append(panel)
    return Grid(*panels, columns=1, caption=where)


def explore_promotion() -> LiveView:
    """The error of the FP8 kernel's sums as K grows, promoted every 128 and at an interval of the reader's choice."""
    lengths = [128, 512, 2048, 8192]

    def errors(data: str = "positive", promote_every: int = fp8_sums.NEVER) -> go.Figure:
        fig = figure(title=f"The error of FP8 sums, on {data} data", x="K", y="error, as a share of a typical sum")
        for label, every in INTERVALS.items():
            if every not in (128, promote_every):
                continue
            shares = []
            for k in lengths:
                x, w = fp8_sums.sample(data, 8, k)
                exact = x.astype(np.float64) @ w.astype(np.float64).T
                with wb.watch() as runs:
                    result = fp8_sums.sums(x, w, every)
                shares.append(np.linalg.norm(result - exact) / np.linalg.norm(exact))
            name = "never promoted" if every == fp8_sums.NEVER else f"promoted every {label}"
            fig.add_scatter(x=lengths, y=shares, name=name, mode="lines+markers")
        fig.update_xaxes(type="log", tickvals=lengths).update_yaxes(type="log", dtick=1, exponentformat="power")
        return captioned(fig, f"Against float64. Ran on {runs[-1].where}.", legend=True)

    return live(errors, data=["positive", "normal"], promote_every=slider(INTERVALS))


def e2m1_in_bf16() -> Grid:
    """Each positive e2m1 code, and the bf16 that has the same bits further apart."""
    codes = np.arange(8)[:, None]
    names = [f"{value:g}" for value in formats.ELEMENTS["e2m1"].values[:8]]
    narrow = parts_of(formats.ELEMENTS["e2m1"])
    wide = ["sign", *["exponent"] * 8, *["mantissa"] * 7]

    def panel(title: str, bits: np.ndarray, parts: list[str], used: Sequence[int]) -> Panel:
        positions = np.arange(len(parts))[::-1]
        digits, faded = bits >> positions & 1, ~np.isin(positions, used)
        return bits_panel(title, parts, {"bit": digits}, rows="value", faded=faded, row_names=names, cell=(26, 24))

    return Grid(
        panel("e2m1", codes, narrow, range(4)),
        panel("bf16: the value times 2^-126", codes << 6, wide, (15, 8, 7, 6)),
    )


def by_batch(result: Result) -> go.Figure:
    """The time of each contender of the benchmark "batches", over the floor that its bytes set."""
    batches = [int(label.split("x")[0]) for label in result.rows]
    layer = " x ".join(next(iter(result.rows)).split("x")[1:])
    fig = figure(title=text(f"One layer of {layer} weights"), x="tokens in the batch", y="microseconds")
    for timings, color in zip(zip(*result.rows.values(), strict=True), itertools.cycle(theme.SERIES), strict=False):
        floors = [1e6 * (timing.nbytes or 0) / result.roofline.bandwidth for timing in timings]
        times = [1e6 * timing.seconds for timing in timings]
        fig.add_scatter(x=batches, y=times, name=text(timings[0].name), mode="lines+markers", line_color=color)
        floor, line = text(f"{timings[0].name}: its bytes alone"), {"color": color, "dash": "dot"}
        fig.add_scatter(x=batches, y=floors, name=floor, mode="lines", line=line, showlegend=False)
    fig.update_xaxes(type="log", tickvals=batches).update_yaxes(type="log", tickvals=[10, 20, 50, 100, 200])
    return captioned(fig, f"Dotted: the bytes alone, at the speed of a copy. {result.where}", legend=True)
