"""The Arm kernels side by side: counts, a model of an M4, and on hardware their speed."""

import functools

import plotly.graph_objects as go

from workbench.profiling.teaching import sme
from workbench.runtime import arm
from workbench.viz import theme
from workbench.viz.charts import bars
from workbench.viz.charts.plotting import captioned, figure
from workbench.viz.notes import note
from workbench.viz.sme.za_maps import check_length, length_slider
from workbench.viz.widgets.controls import LiveView, live


def _model(rates: dict[str, float]) -> go.Figure:
    fig = figure(title="A model, not a measurement: the most that an Apple M4 could reach", x="GFLOP/s", height=210)
    gigaflops = [rate / 1e9 for rate in rates.values()]
    hatched = {
        "color": theme.WASH,
        "line": {"color": theme.BLUE, "width": 1},
        "pattern": {"shape": "/", "fgcolor": theme.BLUE, "fillmode": "overlay"},
    }
    labels = [f"{rate:,.0f} (modelled)" for rate in gigaflops]
    fig.add_bar(x=gigaflops, y=list(rates), text=labels, orientation="h", textposition="outside", marker=hatched)
    fig.update_layout(xaxis_range=[0, 1.25 * max(gigaflops)], xaxis_exponentformat="none", barcornerradius=0)
    fig.update_yaxes(type="category", autorange="reversed", ticksuffix=" ")
    return captioned(
        fig,
        "The counted FMOPAs at 3.9 GHz: one a cycle, and one every four cycles into the same tile "
        "(T. Zakharko's figures). Loads, stores and packing are taken as free.",
    )


def parts(survey: sme.Survey) -> list[object]:
    """The table and charts of a survey."""
    shown: list[object] = [survey]
    if survey.modelled:
        shown.append(_model(survey.modelled))
    else:
        shown.append(note("An Apple M4 has SVL 512, so its rate is modelled only there."))
    if survey.timings is None:
        return [*shown, note("QEMU's time says nothing of a processor's speed, so nothing was timed.")]
    shown.append(bars.timings(survey.timings, f"Measured: one float32 product, {sme.TIMED_SIZE} cubed"))
    return [*shown, survey.events, *map(note, survey.notes)]


def explore_sme_kernels(size: int = 256, svl: int | None = None) -> LiveView:
    """NEON, SVE, one tile, 2x2 and SME2 on one product, with the vector length on a slider."""
    surveyed = functools.cache(sme.survey_sme)

    def draw(svl: int) -> list[object]:
        check_length(svl)
        return parts(surveyed(size, svl))

    return live(draw, svl=length_slider(arm.machine(svl).svl))
