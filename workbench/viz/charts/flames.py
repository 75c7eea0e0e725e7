"""Brendan Gregg's flame graph: each function stands on its caller, as wide as its share of the samples."""

import zlib
from collections import defaultdict

import plotly.graph_objects as go

from workbench.profiling import Samples
from workbench.profiling.results.names import function_name
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, text

MIN_SHARE, MAX_DEPTH = 0.005, 24
_LETTERS_ACROSS, _LONGEST_LABEL, _SHORTEST_LABEL = 115, 48, 4


def _label(name: str, share: float) -> str:
    """As much of the name as fits its box, for plotly hides a label that is too long.

    A box with no room for a label keeps a long one, which shows after a zoom.
    """
    room = int(share * _LETTERS_ACROSS) - len(f" {share:.0%}")
    return text(function_name(name), room if _SHORTEST_LABEL <= room < _LONGEST_LABEL else _LONGEST_LABEL)


def flamegraph(samples: Samples, event: str | None = None, title: str = "Flame graph") -> go.Figure:
    """A flame graph of perf's samples.

    Click a box to zoom. Frames under `MIN_SHARE` count toward their callers. Left to right is not time.
    """
    stacks = samples.stacks(event)
    shares: dict[tuple[str, ...], float] = defaultdict(float)
    for stack, share in zip(stacks["stack"], stacks["share"], strict=True):
        if len(stack) > MAX_DEPTH:  # keep both ends: the innermost frames are where the time goes
            stack = (*stack[: MAX_DEPTH // 2 - 1], "…", *stack[-MAX_DEPTH // 2 :])
        for depth in range(len(stack) + 1):
            shares[stack[:depth]] += share
    shown = {path: share for path, share in shares.items() if share >= MIN_SHARE}
    own, ids = dict(shown), {path: str(number) for number, path in enumerate(shown)}
    for path in filter(None, shown):
        own[path[:-1]] -= shown[path]

    names = [path[-1] if path else "all" for path in shown]
    warm = theme.RAMPS["heat"][1:4]
    boxes = go.Icicle(
        ids=list(ids.values()),
        parents=[ids[path[:-1]] if path else "" for path in shown],
        labels=list(map(_label, names, shown.values())),
        values=[max(share, 0) for share in own.values()],
        text=[f"{share:.0%}" for share in shown.values()],
        texttemplate="%{label} %{text}",
        textposition="middle left",
        textfont={"size": 11, "color": theme.PAGES["light"][1]},
        hovertext=[f"{text(name)}<br>{share:.1%}" for name, share in zip(names, shown.values(), strict=True)],
        hoverinfo="text",
        marker_colors=[warm[zlib.crc32(name.encode()) % len(warm)] for name in names],
        marker_line={"width": 1, "color": theme.RAMPS["heat"][-1]},
        leaf_opacity=1,
        tiling={"orientation": "v", "flip": "y"},
        pathbar_visible=False,
    )
    height = 80 + 24 * (1 + max(map(len, shown)))
    fig = figure(boxes, title=text(title), height=height, uniformtext={"minsize": 10, "mode": "hide"})
    hottest = stacks.groupby("subject")["share"].sum().nlargest(3)
    named = ", ".join(f"{function_name(str(name))} {share:.0%}" for name, share in hottest.items() if share >= 0.02)
    caption = f"{stacks['samples'].sum():,} samples of {stacks['metric'].iloc[0]}. "
    caption += f"Hottest: {named}. " * bool(named) + samples.where
    return captioned(fig.update_layout(margin={"l": 8, "r": 8, "b": 8}), caption)
