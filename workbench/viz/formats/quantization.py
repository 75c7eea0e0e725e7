"""What quantising does to one block at its scale, and what each format loses of a tensor."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

import workbench as wb
from workbench import formats
from workbench.formats.inputs import unmasked
from workbench.runtime.arrays.types import Array
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, styled
from workbench.viz.notes import facts
from workbench.viz.widgets.controls import LiveView, live, slider

BLOCKS = (8, 16, 32, 64, 128, 512)
COMPARED = ("mxfp4", "nvfp4", "mxfp6", "mxfp6_e2m3", "mxfp8", "fp8_block")


def one_block(values: ArrayLike, format: str = "mxfp4", rule: str = "floor") -> list[object]:
    """One block's values, what becomes of each, and the levels that its scale allows."""
    values = unmasked(values, np.float32)
    q = wb.quantize(values, format, rule=rule)
    if q.scales is None or q.scales.shape != (1,) or not np.isfinite(values).all():
        raise ValueError(f"One block of {q.format} is a row of 1 to {q.format.block[1]} finite values.")
    scale = float(formats.scaling.scale_values(q.scales, q.format)[0]) * float(q.tensor_scale or 1)
    kept, levels = q.dequantize(np.float64), q.format.element.values.astype(np.float64) * scale
    clipped = np.abs(values) > q.format.element.largest * scale * (1 + 1e-6)
    fig = figure(x="place in the block", y="value", height=340, margin={"t": 36})
    levels, ends = np.unique(levels[np.isfinite(levels)]), [-1, len(values), None]
    line = {"color": theme.GREY, "width": 0.6 if len(levels) < 20 else 0.3}
    fig.add_scatter(x=ends * len(levels), y=levels.repeat(3), mode="lines", line=line, name="levels", hoverinfo="skip")
    fig.add_scatter(
        y=values, mode="markers", name="given", marker={"color": theme.BLUE, "symbol": "circle-open", "size": 9}
    )
    fig.add_scatter(y=kept, mode="markers", name="stored", marker={"color": theme.ORANGE, "size": 6})
    fig.update_xaxes(showgrid=False, zeroline=False).update_yaxes(showgrid=False, zeroline=False)
    figures = {
        "scale": f"2^{int(np.log2(scale))}" if q.format.scale == "ue8m0" else scale,
        "highest level": float(levels[-1]),
        "clipped": int(clipped.sum()),
        "became zero": int(((kept == 0) & (values != 0)).sum()),
    }
    return [facts(figures), fig]


def explore_block() -> LiveView:
    """32 normal values, of which you set one."""
    ordinary = np.random.default_rng(1).standard_normal(32)

    def show(format: str = "mxfp4", rule: str = "floor", outlier: float = 7) -> list[object]:
        return one_block(np.where(np.arange(32) == 20, outlier, ordinary), format, rule)

    names = [name for name, format in formats.FORMATS.items() if format.scale == "ue8m0"]
    return live(show, format=names, rule=["floor", "rceil"], outlier=slider([1, 3, 4, 6, 7, 7.9, 8, 12, 16, 31, 64]))


def format_errors(
    tensor: Array | ArrayLike, names: Sequence[str] = COMPARED, blocks: Sequence[int] = BLOCKS, rule: str = "floor"
) -> go.Figure:
    """What each format loses of a whole tensor, by the size of its blocks. `rule` is for the MX formats."""
    if isinstance(tensor, wb.Quantized):
        raise ValueError("This tensor is already quantised: pass its `dequantize()`.")
    x = wb.to_host(cast(Array, tensor) if hasattr(tensor, "__dlpack__") else unmasked(cast(ArrayLike, tensor)))
    lines = [[formats.as_format(name, block) for block in blocks] for name in names]
    settings = [(format, rule if format.scale == "ue8m0" else "floor") for line in lines for format in line]
    found = iter(formats.losses(x, settings))
    fig = styled(make_subplots(1, 2, horizontal_spacing=0.1), 400)
    for name, line, color in zip(names, lines, itertools.cycle(theme.SERIES), strict=False):
        format, losses = formats.as_format(name), [next(found) for _ in line]
        standard = dict(zip(blocks, losses, strict=True)).get(format.block[1])
        for column, shares in enumerate(([loss.error for loss in losses], [loss.zeroed for loss in losses]), 1):
            fig.add_scatter(
                x=list(blocks),
                y=shares,
                name=f"{format.name}: {100 * standard.error:.3g}%" if standard else format.name,
                legendgroup=format.name,
                showlegend=column == 1,
                mode="lines+markers",
                line={"color": color},
                marker={
                    "size": [12 if block == format.block[1] else 5 for block in blocks],
                    "opacity": 1,
                    "line": {"width": 0},
                },
                customdata=[_bits_per_value(format, x.shape) for format in line],
                hovertemplate="%{y:.3~p} in blocks of %{x}, at %{customdata:.3~f} bits a value",
                row=1,
                col=column,
            )
    fig.update_xaxes(type="log", tickvals=list(blocks), title_text="values in a block")
    fig.update_yaxes(tickformat=".1~%", rangemode="tozero")
    fig.update_layout(
        title_text="What each format loses",
        yaxis_title_text="relative RMS error",
        yaxis2_title_text="values that became zero",
    )
    described = f"All {x.size:,} values of a {' x '.join(map(str, x.shape))} tensor"
    fig = captioned(fig, f"{described}. Large dots are the standard blocks, whose errors the legend gives.")
    beside = {"orientation": "v", "x": 1.02, "xanchor": "left", "y": 1, "yanchor": "top"}
    return fig.update_layout(showlegend=True, legend=beside)


def _bits_per_value(format: formats.Format, shape: tuple[int, ...]) -> float:
    """A block that the end of a row cuts short has a whole scale too."""
    scale_bits = 8 * format.scale_dtype.itemsize * math.prod(format.scales_shape(shape))
    return format.element.bits + scale_bits / math.prod(shape)


def explore_errors(tensor: Array | ArrayLike | None = None) -> LiveView:
    """`format_errors` of your own tensor, or of normal values with a few columns of outliers."""
    if tensor is not None:
        return live(lambda rule: format_errors(tensor, rule=rule), rule=list(formats.RULES))

    def show(outliers_times: int = 30, rule: str = "floor") -> go.Figure:
        return format_errors(formats.with_outliers(32, 2048, outliers_times), rule=rule)

    return live(show, outliers_times=slider([1, 3, 10, 30, 100, 1000]), rule=list(formats.RULES))
