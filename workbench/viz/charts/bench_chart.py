"""The speed table as a chart."""

import math

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.profiling.bench import Result
from workbench.profiling.results import units
from workbench.tables import marked
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, styled, text

_GAP = 0.4  # between rows, in lines


def bench(*results: Result, title: str = "Speed beside the peers") -> go.Figure:
    """For each row, our speed against each peer, and our share of the roofline."""
    if not results:
        raise ValueError("There are no results to plot.")
    names = marked((result.name for result in results), (result.where for result in results))
    tables = [result.table.assign(group=names[n], result=n) for n, result in enumerate(results)]
    table = pd.concat(tables, ignore_index=True)
    # The lines of one row stand together, and share a label and a bar for the roofline.
    number = table.groupby(["result", "work"], sort=False).ngroup()
    table["place"] = table.index + _GAP * number
    rows = table.groupby(number).agg({"group": "first", "work": "first", "share": "first", "place": "mean"})
    hover = [
        f"{text(row.work)}<br>{units.seconds(row.seconds)}<br>{text(row.peer)} {units.seconds(row.peer_seconds)}"  # type: ignore[arg-type]
        for row in table.itertuples()
    ]
    shared: dict[str, object] = {"orientation": "h", "width": 0.9, "textposition": "outside"}
    shared |= {"constraintext": "none", "cliponaxis": False}

    fig = make_subplots(1, 2, shared_yaxes=True, column_widths=[0.6, 0.4], horizontal_spacing=0.04)
    # Bars of a ratio start from 1, on a scale where twice as fast and half as fast are equally long.
    doublings = table["speedup"].map(math.log2)
    ratios = [
        f"{ratio:.2f}x {text(peer)}" * bool(peer) for ratio, peer in zip(table["speedup"], table["peer"], strict=True)
    ]
    colors = [theme.SERIES[0] if value >= 0 else theme.ORANGE for value in doublings]
    tips = {"hovertext": hover, "hoverinfo": "text"}
    fig.add_bar(x=doublings, y=table["place"], text=ratios, marker_color=colors, row=1, col=1, **tips, **shared)
    shares = ["" if math.isnan(share) else f"{share:.0%}" for share in rows["share"]]
    fig.add_bar(
        x=rows["share"], y=rows["place"], text=shares, marker_color=theme.GREY, hoverinfo="skip", row=1, col=2, **shared
    )

    low, high = min(doublings.fillna(0).min(), 0), max(doublings.fillna(0).max(), 0.1)
    room, ticks = 0.7 * (high - low), range(math.floor(low), math.ceil(high) + 1)
    speed_axis = {
        "tickvals": list(ticks),
        "ticktext": [f"{2.0**tick:.3g}x" for tick in ticks],
        "title": "speed against the peer",
    }
    fig.update_xaxes(range=[low - room * (low < 0), high + room], row=1, col=1, **speed_axis)
    fig.update_xaxes(
        range=[0, 1.3], tickformat=".0%", tickvals=[0, 0.5, 1], title="share of the roofline", row=1, col=2
    )
    bottom = table["place"].max() + 0.5
    labels = [
        text(f"{group}: {work}", 48) + "\N{NO-BREAK SPACE}"
        for group, work in zip(rows["group"], rows["work"], strict=True)
    ]
    fig.update_yaxes(tickvals=rows["place"], ticktext=labels, range=[bottom, -0.5], showgrid=False, zeroline=False)
    styled(fig, 140 + round(17 * bottom)).update_layout(title_text=text(title), font_size=12, barcornerradius=0)
    # One sentence for what was measured here and one for what was recorded: the fullest list of versions of each.
    sentences = sorted((result.where for result in results), key=len)
    return captioned(fig, " ".join({where.partition("(")[0]: where for where in sentences}.values()))
