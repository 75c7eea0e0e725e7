"""A predicted pipeline on an axis of cycles: each stage's loads, each role's waits, and the tensor cores' work."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.profiling.results import units
from workbench.tables import Timeline
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, hatched, text
from workbench.viz.notes import Html, note

TENSOR_CORES = "tensor cores"
LOADS_IN_VIEW, LONGEST_WINDOW = 12, 50_000  # cycles
_COLORS = {
    "loading": theme.BLUE,
    "storing": "#8a6fd1",
    "multiplying": theme.GREEN,
    "multiplying for other blocks": theme.SKY,
    "wait for full": theme.RED,
    "wait for global memory": theme.RED,
    "wait for empty": theme.ORANGE,
    "wait for wgmma": "#8a9a3a",
    "wait for tensor pipe": "#5f8f7a",
    "wait for memory queue": "#a0785a",
    "wait for barrier": theme.PINK,
    "other waits": theme.GREY,
}


@dataclass(frozen=True)
class Schedule:
    """`spans` has `track`, `activity`, `start`, `end` and `detail`. `window` is the cycles that one picture shows."""

    spans: pd.DataFrame
    roles: list[str]
    window: int
    where: str

    @property
    def pages(self) -> int:
        """Each starts half a window after the one before."""
        return max(1, math.ceil(2 * self.spans["end"].max() / self.window) - 1)


def schedule(timeline: Timeline, block: int = 0) -> Schedule:
    """Of the blocks that follow each other in the SM's place `block`. One warp stands for each warpgroup."""
    events = timeline.events.assign(end=lambda rows: rows["start"] + rows["duration"])
    if block not in set(events["block"]):
        raise ValueError(f"The SM has places for the blocks 0 to {events['block'].max()}, not {block}.")
    events["at"] = events["file"] + ":" + events["line"].astype(str)
    own = events[events["block"] == block]
    loads = own[(own["kind"] == "tma") & (own["name"] == "load")]
    stages, roles = _stages(loads, own.loc[own["kind"] == "block", "start"]), _roles(own, loads)
    products = events[(events["kind"] == "wgmma") & (events["warp"] % 4 == 0)]
    parts = [
        stages,
        _merged(own[own["kind"] == "cp.async"], "cp.async", "loading"),
        _merged(own[(own["kind"] == "tma") & (own["name"] == "store")], "TMA stores", "storing"),
        *(_waits(own[(own["kind"] == "wait") & (own["warp"] == warp)], role, loads) for role, warp in roles.items()),
        _merged(products[products["block"] == block], TENSOR_CORES, "multiplying"),
        _merged(products[products["block"] != block], TENSOR_CORES, "multiplying for other blocks"),
    ]
    if not (parts := [part for part in parts if len(part)]):
        raise ValueError("The model sees no copy, wgmma or long wait in this block. `viz.annotate` shows its cycles.")
    spans = pd.concat(parts, ignore_index=True)
    barriers = own[(own["name"] == "barrier") & (own["warp"] == own["warp"].max())]
    steps = np.sort((stages if len(stages) else barriers)["start"].to_numpy())
    wanted = LOADS_IN_VIEW * (steps[-1] - steps[0]) / (len(steps) - 1) if len(steps) > LOADS_IN_VIEW else math.inf
    window = 1000 * math.ceil(min(wanted, spans["end"].max(), LONGEST_WINDOW) / 1000)
    return Schedule(spans, list(roles), window, timeline.where)


def _stages(loads: pd.DataFrame, turns: pd.Series) -> pd.DataFrame:
    """A stage is a barrier that TMA loads count on. A load of it is all the copies of one phase of one block."""
    loads = loads.assign(turn=np.searchsorted(np.sort(turns), loads["start"], "right"))
    whole = loads.groupby(["barrier", "turn", "phase"], as_index=False).agg(
        start=("start", "min"), end=("end", "max"), bytes=("bytes", "sum"), at=("at", "first")
    )
    names = {barrier: f"stage {stage}" for stage, barrier in enumerate(whole["barrier"].unique())}
    details = [f"{size:,} bytes, at {at}" for size, at in zip(whole["bytes"], whole["at"], strict=True)]
    return whole[["start", "end"]].assign(track=whole["barrier"].map(names), activity="loading", detail=details)


def _roles(own: pd.DataFrame, loads: pd.DataFrame) -> dict[str, int]:
    """The warp that stands for each role. A group's loading warp goes before its others."""
    reads = own[(own["kind"] == "wgmma") | (own["name"] == "mbarrier") & own["barrier"].isin(loads["barrier"])]
    loaders, readers = (
        {int(warp) // 4: int(warp) for warp in sorted({*rows["warp"]})[::-1]} for rows in (loads, reads)
    )
    if len(loaders) == 1 and readers and not {*loaders} & {*readers}:
        consumers = {f"consumer {number}": warp for number, warp in enumerate(sorted(readers.values()))}
        return {"producer": loaders.popitem()[1]} | consumers
    groups = sorted({int(warp) // 4 for warp in own["warp"] if warp >= 0})
    return {f"warpgroup {group}": loaders.get(group, 4 * group) for group in groups}


def _waits(waits: pd.DataFrame, role: str, loads: pd.DataFrame) -> pd.DataFrame:
    on_mbarrier = waits["name"] == "mbarrier"
    cases = [on_mbarrier & waits["barrier"].isin(loads["barrier"]), on_mbarrier & (role == "producer"), on_mbarrier]
    named = ("wait for " + waits["name"]).where(lambda names: names.isin(_COLORS), "other waits")
    activity = np.select(cases, ["wait for full", "wait for empty", "wait for barrier"], named)
    return waits[["start", "end"]].assign(track=role, activity=activity, detail=waits["name"] + ", at " + waits["at"])


def _merged(events: pd.DataFrame, track: str, activity: str) -> pd.DataFrame:
    """The stretches in which any of the events is under way."""
    gap = events["start"] > events["end"].cummax().shift(fill_value=-2) + 1  # Cycles were rounded.
    stretches = events.groupby(gap.cumsum()).agg(start=("start", "min"), end=("end", "max"), detail=("at", "first"))
    return stretches.assign(track=track, activity=activity)


def page(found: Schedule, number: int) -> list[Html | go.Figure]:
    """The window of that number, in a sentence and in a chart."""
    low = number * found.window // 2
    high = min(low + found.window, int(found.spans["end"].max()))
    tracks = list(found.spans["track"].unique())
    spans = found.spans[(found.spans["end"] > low) & (found.spans["start"] < high)]
    spans = spans.assign(first=spans["start"].clip(lower=low))
    spans["shown"] = spans["end"].clip(upper=high) - spans["first"]

    fig = figure(title="The pipeline in predicted cycles", x="predicted cycles", height=130 + 26 * len(tracks))
    for activity, color in _COLORS.items():
        if len(own := spans[spans["activity"] == activity]):
            lengths = (own["end"] - own["start"]).map(units.roughly)
            tips = f"{activity} for " + lengths + " cycles<br>" + own["detail"].map(text)
            bars = {"base": own["first"], "x": own["shown"], "y": own["track"].map(tracks.index), "hovertext": tips}
            fig.add_bar(**bars, name=activity, orientation="h", width=0.75, marker=hatched(color), hoverinfo="text")
    fig.update_layout(barmode="overlay", barcornerradius=0, legend_font_size=11)
    fig.update_xaxes(range=[low, high], tickformat=",")
    fig.update_yaxes(tickvals=list(range(len(tracks))), ticktext=tracks, range=[len(tracks) - 0.5, -0.5])
    fig.update_yaxes(showgrid=False, zeroline=False, fixedrange=True, ticksuffix=" ")
    caption = f"{found.where} One warp stands for each role. Where its row is blank it runs, or waits only briefly."
    caption += " The work of mma.sync has no row." * (TENSOR_CORES not in tracks)
    return [note(_summary(found, spans, low, high), "predicted"), captioned(fig, caption, legend=True)]


def _summary(found: Schedule, spans: pd.DataFrame, low: int, high: int) -> str:
    sentences = [f"Cycles {low:,} to {high:,} of one SM."]
    if TENSOR_CORES in set(found.spans["track"]):
        busy = spans.loc[spans["track"] == TENSOR_CORES, "shown"].sum() / (high - low)
        sentences.append(f"The tensor cores work for {min(busy, 1):.0%} of them.")
    for role in found.roles[:2]:
        shares = spans[spans["track"] == role].groupby("activity")["shown"].sum().nlargest(2) / (high - low)
        if waits := [f'{share:.0%} on "{activity}"' for activity, share in shares.items() if share >= 0.05]:
            sentences.append(f"{role.capitalize()} spends {' and '.join(waits)}.")
    return " ".join(sentences)
