"""What every plotly chart shares: its look, names that stay text, and a caption that says where figures are from.

A figure displays itself through plotly's JupyterLab renderer, which sends only its data. The background is
transparent and the text mid-grey, so that one figure reads on a light page and on a dark one. In JupyterLab, our
extension's style sheet gives that grey the theme's own colour.
"""

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache

import plotly.graph_objects as go
from plotly.basedatatypes import BaseTraceType

from workbench.viz import theme

_CAPTION_WIDTH, _CAPTION_LINE = 110, 15  # characters; pixels


@cache
def _template() -> go.layout.Template:
    axis = {
        "gridcolor": theme.RULE,
        "linecolor": theme.RULE,
        "zerolinecolor": theme.RULE,
        "automargin": True,
        "title": {"standoff": 10},
    }
    return go.layout.Template(
        layout={
            "font": {"family": theme.SANS, "size": 13, "color": theme.GREY},
            "title": {"x": 0, "xref": "container", "pad": {"l": 8}, "font": {"size": 15, "weight": 600}},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "colorway": theme.SERIES,
            "colorscale": {"sequential": theme.RAMPS["sequential"], "diverging": theme.RAMPS["diverging"]},
            "xaxis": axis,
            "yaxis": axis,
            "margin": {"l": 56, "r": 24, "t": 64, "b": 44},
            "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.01, "yanchor": "bottom"},
            "hoverlabel": {"font": {"family": theme.SANS}, "namelength": -1},
            "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": theme.RULE, "activecolor": theme.GREY},
            "barcornerradius": 3,
        },
        data={"bar": [{"marker": {"line": {"width": 0}}}], "heatmap": [{"colorbar": {"outlinewidth": 0}}]},
    )


def styled(fig: go.Figure, height: int = 360) -> go.Figure:
    """Give any figure the workbench's look, in place. A height that the figure already has is kept."""
    fig.layout.template = _template()
    return fig.update_layout(height=fig.layout.height or height)


def figure(
    *traces: BaseTraceType | Mapping[str, object],
    title: str = "",
    x: str = "",
    y: str = "",
    height: int = 360,
    **layout: object,
) -> go.Figure:
    """A figure in the workbench's look. `x` and `y` title the axes; other keywords go to `update_layout`."""
    fig = go.Figure(traces, {"template": _template(), "height": height})
    return fig.update_layout(title_text=title, xaxis_title_text=x, yaxis_title_text=y).update_layout(**layout)


def hatched(color: str) -> dict[str, object]:
    """The marker of a predicted bar. A measured one is solid."""
    pattern = {"shape": "/", "fgcolor": color, "bgcolor": "rgba(0,0,0,0)", "size": 5, "solidity": 0.45}
    return {"color": color, "pattern": pattern, "line": {"color": color, "width": 1}}


def text(name: object, limit: int = 200) -> str:
    """`name` as plotly will show it literally: it reads tags and TeX in every label."""
    name = str(name)
    name = name if len(name) <= limit else name[: limit - 1] + "…"
    return html.escape(name, quote=False).replace("$", "&#36;")


def categories(names: Iterable[object], limit: int = 48) -> list[str]:
    """A label for each name, and no two alike, for plotly draws equal labels in one place."""
    seen: Counter[str] = Counter()
    labels = []
    for label in (text(name, limit) for name in names):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels


def wrapped(sentence: str, width: int = 70) -> str:
    return "<br>".join(text(line) for line in textwrap.wrap(sentence[:1000] + "…" * (len(sentence) > 1000), width))


def captioned(fig: go.Figure, caption: str, legend: int = 0) -> go.Figure:
    """Puts `caption` under the title, and makes room for it and for `legend` rows of legend."""
    lines = wrapped(caption, _CAPTION_WIDTH)
    top = 48 + _CAPTION_LINE * (lines.count("<br>") + 1) + 26 * legend
    height = fig.layout.height + top - 64
    title = {"subtitle": {"text": lines, "font": {"size": 11}}, "y": 1 - 22 / height, "yanchor": "bottom"}
    return fig.update_layout(title=title, margin_t=top, height=height, showlegend=bool(legend))
