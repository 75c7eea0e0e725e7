"""Predictions in the views. No test pins a predicted figure: each holds a view to the prediction that it was given."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from benchmarks.launches import excerpt
from workbench import kernels, profiling, recordings, viz
from workbench.kernels import GemmConfig
from workbench.profiling import gemm_configs, launches
from workbench.viz.hopper import gemm_speeds, pipeline_times

SOURCE = """__global__ void twice(const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    y[i] = 2 * value;
}"""
RING = GemmConfig(tile=(128, 128, 64), stages=3)


def twice(n=1 << 22, source=SOURCE, **work):
    x, kernel = np.zeros(n, np.float32), wb.Kernel(source, "twice")
    return profiling.predict(lambda: kernel(n // 256, 256, (x, np.zeros_like(x))), **work)


def product(config, k=1024, m=256):
    a = np.zeros((m, k), np.float16)
    return profiling.predict(lambda: kernels.gemm(a, a.T, config=config))


@pytest.fixture(scope="module")
def copy():
    return twice(flops=1 << 22, nbytes=8 << 22)


def test_annotated_source_gets_cycles_alone_or_beside_counts(copy):
    x = np.ones(256, np.float32)
    run = wb.Kernel(SOURCE, "twice")(1, 256, (x, x.copy()))
    alone, both = viz.annotate(copy), viz.annotate(run, predicted=copy)
    assert alone.line == both.line == 4  # the line that waits for the load
    for view in alone, both:
        assert re.search(r"~[\d,]+ +\d+% +global memory .* 4 +y\[i\]", repr(view))
        assert copy.where in repr(view) and "italic" in view._repr_html_()
    assert "sectors" in repr(both) and "sectors" not in repr(alone) and "predicted" not in repr(viz.annotate(run))
    assert sum(map(int, re.findall(r"~[\d,]+ +(\d+)%", repr(alone)))) == pytest.approx(100, abs=3)
    with pytest.raises(ValueError, match="source is not that of the run"):
        viz.annotate(run, predicted=twice(256, "\n" + SOURCE))
    with pytest.raises(TypeError, match=r"profiling\.predict"):
        viz.annotate(run, predicted=3)


def test_a_pipeline_in_cycles_has_every_load_wait_and_product():
    prediction = product(RING)
    spans, events = pipeline_times.schedule(prediction.timeline).spans, prediction.timeline.events
    loads = spans[spans["activity"] == "loading"].sort_values("start")
    assert loads["track"].tolist() == [f"stage {step % 3}" for step in range(16)]
    assert loads["detail"].str.startswith("32,768 bytes").all()
    waits = {role: set(own["activity"]) for role, own in spans.groupby("track")}
    assert "wait for empty" in waits["producer"] - waits["consumer 0"]
    assert "wait for full" in waits["consumer 1"] - waits["producer"]
    work = spans[spans["track"] == "tensor cores"]
    products = events[(events["kind"] == "wgmma") & (events["warp"] % 4 == 0)]
    assert (work["end"] - work["start"]).sum() == pytest.approx(products["duration"].sum(), rel=0.02)
    assert work["start"].min() >= loads["end"].iloc[0]

    view = viz.pipeline({"predicted": prediction, "traced": RING}, moment=-1)
    sentence, chart = view.result
    assert repr(sentence).startswith("Predicted:") and "not measured" in chart.layout.title.subtitle.text
    assert chart.layout.xaxis.range[1] == spans["end"].max() and all(b.marker.pattern.shape for b in chart.data)
    assert repr(view.set(kernel="traced")[0]).startswith("State")
    with pytest.raises(ValueError, match="not 5"):
        viz.pipeline(prediction, block=5)


def test_kernels_without_tma_get_a_time_axis_too(copy):
    ticks = viz.pipeline(product(GemmConfig("mma", (64, 64, 64), 2))).result[1].layout.yaxis.ticktext
    assert ticks == ("cp.async", "warpgroup 0")
    assert "wait for global memory" in [bar.name for bar in viz.pipeline(copy).result[1].data]


def test_other_charts_hatch_what_is_predicted(copy):
    chart = viz.timeline(copy.timeline, tracks="block 0")
    assert all(bar.marker.pattern.shape for bar in chart.data) and "predicted" in chart.layout.xaxis.title.text
    bar = viz.counts({"model": copy.stalls.wide().iloc[0], "other": {"global memory": 7}}, ["global memory"]).data[0]
    assert bar.marker.pattern.shape == ("/", "") and bar.y[0] == "(predicted) model" and bar.text[1] == "7"


def test_a_saved_sweep_keeps_which_figures_are_predicted(copy, tmp_path):
    def point(kind):
        return copy if kind == "model" else launches.recorded({"ours": "sgemm_naive n=1024 x=32 y=8"})

    profiling.Sweep(point, {"kind": ["model", "card"]}, path=tmp_path / "sweep.jsonl").run()
    sweep = profiling.load(tmp_path / "sweep.jsonl")
    assert sweep.predicted == [True, False] and copy.where in sweep.where
    assert sweep.table.loc[0, ["seconds", "limit", "predicted"]].tolist() == [copy.seconds, copy.limit, True]
    first, second = repr(sweep).splitlines()[1:3]
    assert "(predicted)" in first and "recorded" not in first and "~" in first and "~" not in second
    chart = viz.heatmap(sweep)
    solid, _, pale = chart.data
    assert np.isnan(solid.z).tolist() == [[True, False]] and np.isnan(pale.z).tolist() == [[False, True]]
    assert len(chart.layout.shapes) == 1 and pale.text[0][0].startswith("~")
    assert not any(profiling.recordings.recorded("sweep").predicted)


def test_a_prediction_is_a_ring_on_the_roofline(copy):
    roof = profiling.recordings.recorded("roofline")
    placed = roof.place({"copy": copy}, "float32").loc["copy"]
    assert placed["predicted"] and placed["share"] == pytest.approx(copy.nbytes / roof.bandwidth / copy.seconds)
    assert roof.place({"copy": replace(copy, nbytes=None)}).loc["copy", "intensity"] == pytest.approx(1 / 8, rel=0.5)
    chart = viz.roofline(roof, copy, launches.recorded({"naive": "sgemm_naive n=1024 x=32 y=8"}))
    ring, dot = chart.data[-2:]
    assert (ring.marker.symbol, dot.marker.symbol) == ("circle-open", "circle") and "(predicted) twice" in ring.name
    assert "median error" in chart.layout.title.subtitle.text.replace("<br>", " ")
    other = profiling.Roofline(replace(roof.timings, machine={"device": "NVIDIA A100"}))
    with pytest.raises(ValueError, match="another chip"):
        viz.roofline(other, copy)


def test_the_swizzle_explorer_has_the_gemms_speed_only_at_its_settings():
    view = viz.explore_swizzle(speed=True)
    assert "bank conflicts: 8x" in repr(view.result[0])
    plain, swizzled = repr(view.set(B=3)[1]).splitlines()[1:3]
    assert re.match(r"mma.sync GEMM, no swizzle: predicted ~\d+, recorded 108 to 109, predicted limit \w", plain)
    assert swizzled.startswith("▸ mma.sync GEMM, 128-byte swizzle: predicted ~")
    for setting in {"S": 4}, {"S": 3, "padding": 8}, {"padding": 0, "element": "f32"}:
        assert "no speed" in repr(view.set(**setting)[1])


def test_with_a_gpu_the_settings_are_measured_and_the_oldest_row_goes(monkeypatch):
    def against_cublas(configs, _):
        timings = [profiling.Timing(name, [1e-3], 1, 1e11) for name in (*configs, "cuBLAS")]
        return profiling.Timings(timings, "graph", {"device": "a card"}, "")

    monkeypatch.setattr(gemm_configs, "can_race", lambda: True)
    monkeypatch.setattr(gemm_configs, "against_cublas", against_cublas)
    monkeypatch.setattr(gemm_speeds.runtime, "gpu_for", lambda arch: True)
    tried = gemm_speeds.Tried(rows=2, peer=True)
    shown = [tried.show(RING, label) for label in ("a", "b", "a", "<c>")][-1]
    assert repr(shown).splitlines()[1:] == [
        "a: measured 100",
        "▸ <c>: measured 100",
        "cuBLAS: measured 100",
        "Solid: Measured on a card.",
    ]
    assert "dashed" not in shown.html and "<c>" not in shown.html


def test_the_pipeline_explorer_shows_the_controls_that_are_asked_for():
    view = viz.explore_pipeline(controls=["stages", "tile"])
    assert list(view.controls) == ["stages", "tile", "moment"] and "Predicted" in repr(view.result[0])
    with pytest.raises(ValueError, match="not 'warps'"):
        viz.explore_pipeline(controls=["warps"])


def test_the_lessons_launches_are_those_of_the_record():
    assert recordings.read("launches") == json.loads(json.dumps(excerpt.excerpt()))
    with pytest.raises(ValueError, match="sgemm_naive n=1024 x=32 y=8"):
        launches.recorded({"a": "sgemm_naive n=7"})
