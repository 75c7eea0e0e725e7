"""Two pictures of a launch that Nsight Compute profiled: where its bytes go, and what limits its occupancy."""

import math

import plotly.graph_objects as go

from workbench.profiling import KernelReport
from workbench.profiling.results import units
from workbench.profiling.results.launches import BUSY, Launch
from workbench.viz import theme
from workbench.viz.charts.plotting import captioned, figure, text

# Left, right, bottom and top.
_BOXES = {
    "Device memory": (0, 1.5, 0, 4),
    "L2 cache": (3, 4.3, 0, 4),
    "L1 cache": (6, 7.5, 2.1, 4),
    "Shared memory": (6, 7.5, 0, 1.9),
    "Threads": (9, 10, 0, 4),
}
_NARROWEST, _WIDEST = 0.012, 0.13  # half an arrow's width


def _chosen(report: KernelReport, run: int | str | None) -> tuple[Launch, str]:
    if not isinstance(report, KernelReport):
        raise TypeError(f"This picture is of a report of Nsight Compute, not of a {type(report).__name__}.")
    run = report.choose(run)
    return report.launch(run), text(report.kernels["short_name"][run])


def traffic(report: KernelReport, run: int | str | None = None) -> go.Figure:
    """The bytes between device memory, L2, L1, shared memory and the threads, with hit rates and each unit's load.

    `run` is a launch's number or its kernel's name; by default the longest. An arrow is as wide as its bytes.
    """
    launch, name = _chosen(report, run)
    figures, paths = launch.figures, launch.traffic()

    if listing := report.listings.get(report.choose(run)):  # cp.async has an arrow of its own.
        paths["shared and threads"] -= 128 * float(listing.of_copies().get("shared_wavefronts", 0))

    def known(*keys: str) -> float:
        return sum(paths[key] for key in keys if not math.isnan(paths[key]))

    bypassing = known("cp.async", "TMA loads")
    by = " and ".join(label for key, label in (("cp.async", "cp.async"), ("TMA loads", "TMA")) if paths[key] > 0)
    arrows = [  # from, to, height, bytes, and a remark
        ("Device memory", "L2 cache", 2.5, paths["memory to L2"], ""),
        ("L2 cache", "Device memory", 1.4, paths["L2 to memory"], ""),
        ("L2 cache", "L1 cache", 3.4, paths["L2 to SMs"] - bypassing, ""),
        ("L1 cache", "L2 cache", 2.5, paths["SMs to L2"] - known("TMA stores"), ""),
        ("L2 cache", "Shared memory", 1.25, bypassing or math.nan, f" by {by}"),
        ("Shared memory", "L2 cache", 0.35, paths["TMA stores"] or math.nan, " by TMA"),
        ("L1 cache", "Threads", 3.4, paths["L1 to threads"] - known("cp.async"), ""),
        ("Threads", "L1 cache", 2.5, paths["threads to L1"], ""),
        ("Shared memory", "Threads", 0.8, paths["shared and threads"], " in all"),
    ]
    caption = "Between L1 and the threads, a sector counts as 32 bytes, and a wavefront of shared memory as 128."
    if math.isnan(paths["memory to L2"]):
        arrows[0] = ("Device memory", "L2 cache", 2, figures["dram_rate"] * figures["duration"] / 1e9, " in all")
        caption = "The other paths are in the raw page or the .ncu-rep, with the section MemoryWorkloadAnalysis_Chart."
    arrows = [arrow for arrow in arrows if not math.isnan(arrow[3])]
    if not arrows:
        raise ValueError("This report counts no traffic. ncu's section MemoryWorkloadAnalysis_Chart does.")

    fig = figure(title=f"Traffic of {name}", height=330)
    loads = {"Device memory": "dram", "L2 cache": "l2", "L1 cache": "l1", "Shared memory": "l1"}
    for box, (left, right, bottom, top) in _BOXES.items():
        load, hits = (figures.get(key, math.nan) for key in (loads.get(box, ""), f"{box[:2].lower()}_hits"))
        lines = [f"<b>{box}</b>", *[f"{hits:.0f}% hits"] * (hits >= 0)]
        lines += ["one unit with L1" if box == "Shared memory" else f"{load:.0f}% busy"] * (load >= 0)
        fill = "rgba(213, 94, 0, 0.22)" if load >= BUSY else theme.WASH
        fig.add_shape(x0=left, x1=right, y0=bottom, y1=top, fillcolor=fill, line={"color": theme.RULE}, layer="below")
        fig.add_annotation(x=(left + right) / 2, y=(bottom + top) / 2, text="<br>".join(lines), showarrow=False)
    most = max(arrow[3] for arrow in arrows) or 1
    for source, target, y, size, remark in arrows:
        forward = _BOXES[source][0] < _BOXES[target][0]
        tail, tip = _BOXES[source][forward], _BOXES[target][not forward]
        half = _NARROWEST + (_WIDEST - _NARROWEST) * max(size, 0) / most
        color = theme.GREY if size <= 0 else theme.BLUE if forward else theme.ORANGE
        _arrow(fig, tail, tip, y, half, color)
        if remark == " in all":
            _arrow(fig, tip, tail, y, half, color)
        label = (units.scaled(size, "B") if size > 0 else "none") + remark * (size > 0)
        fig.add_annotation(x=(tail + tip) / 2, y=y + half, text=label, yanchor="bottom", showarrow=False, font_size=12)
    fig.update_xaxes(visible=False, range=[-0.05, 10.05], fixedrange=True)
    fig.update_yaxes(visible=False, range=[-0.05, 4.05], fixedrange=True)
    return captioned(fig.update_layout(margin={"l": 8, "r": 8, "b": 8}), f"{caption} {report.where}")


def _arrow(fig: go.Figure, tail: float, tip: float, y: float, half: float, color: str) -> None:
    step = math.copysign(0.18, tip - tail)
    xs, halves = [tail + step / 2, tip - step, tip - step], [half, half, half + 0.08]
    outline = {"x": [*xs, tip, *xs[::-1]], "y": [*(y + h for h in halves), y, *(y - h for h in halves[::-1])]}
    fig.add_scatter(**outline, mode="none", fill="toself", fillcolor=color, hoverinfo="skip")


def occupancy(report: KernelReport, run: int | str | None = None) -> go.Figure:
    """How many blocks each resource lets an SM hold, how many the grid has for it, and how many it held on average.

    `run` is as for `traffic`. The shortest bar is the limit.
    """
    launch, name = _chosen(report, run)
    figures, room = launch.figures, launch.room
    if not room:
        raise ValueError("This report says nothing of occupancy. ncu's section Occupancy does.")
    fit, shared = min(room.values()), figures["static_shared"] + figures["dynamic_shared"]
    needs = {
        "registers": (figures["registers"], "{:.0f} for each thread"),
        "shared memory": (shared, "{:,.0f} bytes for each block"),
        "warps": (-(-figures["threads"] // 32), "{:.0f} in each block"),
        "the grid": (figures["blocks"], "{:,.0f} blocks"),
    }
    supply = figures["blocks"] / figures["sms"]
    room |= {"the grid": supply} if supply > 0 else {}
    least, right = min(room.values()), max(3 * fit, 8, room.get("warps", 0))
    labels = [
        f"{key}: {needs[key][1].format(needs[key][0])}" if key in needs and needs[key][0] >= 0 else key for key in room
    ]
    bars = go.Bar(
        x=[min(blocks, right) for blocks in room.values()],
        y=labels,
        orientation="h",
        marker_color=[theme.RED if blocks == least else "#a9afb8" for blocks in room.values()],
        text=[
            f"{blocks:,.{1 if blocks < 10 and blocks % 1 else 0}f}" + " →" * (blocks > right)
            for blocks in room.values()
        ],
        textposition="outside",
        hoverinfo="skip",
    )
    fig = figure(bars, title=f"Occupancy of {name}", x="blocks on one SM", height=130 + 28 * len(room), bargap=0.3)
    fig.update_xaxes(range=[0, 1.12 * right]).update_yaxes(autorange="reversed", ticksuffix=" ")
    caption = f"An SM has room for {fit:.0f} block{'s' * (fit != 1)}, by {launch.scarcest}"
    caption += f": {figures['occupancy_limit']:.3g}% of its warps." if figures["occupancy_limit"] > 0 else "."
    if (held := fit * figures["occupancy"] / (figures["occupancy_limit"] or math.nan)) >= 0:
        fig.add_vline(held, line={"color": theme.BLUE, "width": 2, "dash": "dot"})
        caption += f" The dotted line is what it held on average: {figures['occupancy']:.3g}%."
    return captioned(fig, f"{caption} {report.where}")
