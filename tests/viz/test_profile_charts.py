import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from workbench import profiling, tables, viz
from workbench.profiling import bench, recordings
from workbench.viz.charts import timelines

NASTY = '<a href="javascript:x">$y$</a>'


def timings(*rows):
    return profiling.Timings([profiling.Timing(n, [s], 1, f, b) for n, s, f, b in rows], "graph", {"device": NASTY}, "")


def test_timings_beside_their_peer():
    fig = viz.timings({"4096": timings(("ours", 1e-3, 8e11, None), ("peer", 2e-3, 8e11, None))})
    ours, label, peer, _ = fig.data
    assert (ours.x[0], peer.x[0], fig.layout.xaxis.title.text) == (800, 400, "TFLOP/s")
    assert label.text[0] == "800 (2.00x as fast)"
    with pytest.raises(ValueError, match="'flops', 'time', not 'bytes'"):
        viz.timings(timings(("ours", 1, 1, None)), metric="bytes")


def test_names_that_start_alike_keep_their_own_bars():
    names = [f"void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<{tile}>>" for tile in (64, 128, 256)]
    one = timings(("ours", 1, None, None))
    assert list(viz.counts({name: {"loads": i} for i, name in enumerate(names)}).data[0].x) == [0, 1, 2]
    for fig in viz.timings(timings(*((name, 1, None, None) for name in names))), viz.timings(dict.fromkeys(names, one)):
        assert len({place for bars in fig.data for place in bars.y}) == 3


def test_the_speed_chart_has_a_bar_for_each_peer_and_one_for_the_roofline():
    result = bench.recorded("attention")
    fig, table = viz.bench(result), result.table
    ratios, shares = fig.data
    assert np.allclose(2**ratios.x, table["speedup"]) and len(table) == 3 * len(result.rows)
    assert np.allclose(shares.x, table["share"][::3]) and np.allclose(shares.y, ratios.y.reshape(-1, 3).mean(axis=1))
    assert [label.strip() for label in fig.layout.yaxis.ticktext] == [f"attention: {row}" for row in result.rows]


def test_nested_events_hang_under_their_parents_and_steps_are_not_time():
    rows = [("a", 0, 10), ("b", 1, 3), ("c", 5, 2), ("d", 10, 1)]
    events = pd.DataFrame(rows, columns=["name", "start", "duration"]).assign(kind="tma", track="warp 0")
    fig = viz.timeline(tables.Timeline(events, "simulator", "steps"))
    assert list(fig.data[0].y) == [0, 1, 1, 0] and "not time" in fig.layout.xaxis.title.text
    assert list(viz.timeline(tables.Timeline(events, "card", "cycles"), 5, 6).data[0].x) == [1, 1]


def test_many_events_give_few_bars_and_a_window_shows_each():
    n = 100_000
    events = {"name": "k", "kind": "kernel", "track": np.array(["a", "b"])[np.arange(n) % 2], "duration": 500}
    source = tables.Timeline(events | {"start": np.arange(n) * 1000}, "card")
    (bars,) = viz.timeline(source).data
    assert len(bars.x) <= timelines.MAX_BARS
    assert sum(int(tip.split()[0].replace(",", "")) for tip in bars.hovertext) == n
    assert np.allclose(bars.marker.opacity, 0.2 + 0.8 * 0.25, atol=0.01)
    assert len(viz.timeline(source, 0, 99e-6, tracks="a").data[0].x) == 50


def test_flame_boxes_add_up():
    stacks = {("main", "f"): 60, ("main", "g", "f"): 30, ("main",): 10, ("main", *"xy" * 50): 100}
    rows = [{"subject": s[-1], "metric": "cycles", "value": n, "samples": n, "stack": s} for s, n in stacks.items()]
    (boxes,) = viz.flamegraph(profiling.Samples(rows, "")).data
    assert sum(boxes.values) == pytest.approx(1)
    assert [text for label, text in zip(boxes.labels, boxes.text, strict=True) if label == "f"] == ["30%", "15%"]


def test_a_long_name_is_cut_to_its_flame_box_and_whole_in_the_tip():
    shares = {"a" * 40: 78, "b" * 40: 20, "c" * 40: 2}
    rows = [{"subject": s, "metric": "cycles", "value": n, "samples": n, "stack": (s,)} for s, n in shares.items()]
    (boxes,) = viz.flamegraph(profiling.Samples(rows, "")).data
    assert sorted(boxes.labels) == ["a" * 40, "all", "b" * 18 + "…", "c" * 40]
    assert "b" * 40 + "<br>20.0%" in boxes.hovertext


def test_heat_map_says_why_a_cell_is_empty():
    def area(tile, stages, dtype):
        if stages == 3:
            raise ValueError("no room")
        return tile[0] * stages

    sweep = profiling.Sweep(area, {"tile": [(1, 2), (5, 6)], "stages": [2, 3], "dtype": ["a", "b"]}).run()
    with pytest.raises(ValueError, match="varies too"):
        viz.heatmap(sweep)
    values, gaps = viz.heatmap(sweep, dtype="a").data
    assert list(values.y) == ["1x2", "5x6"] and list(values.z[:, 0]) == [2, 10] and np.isnan(values.z[:, 1]).all()
    assert gaps.text[0][1] == "skipped" and "no room" in gaps.hovertext[0][1]


def test_names_stay_text_in_every_chart():
    measured = timings((NASTY, 1, 1e9, 1e6))
    roof = profiling.Roofline(timings(("memory", 1, None, 1e9), (NASTY, 1, 1e12, None)))
    event = dict.fromkeys(["name", "kind", "track", "detail", "file"], NASTY) | {"start": 0, "duration": 9, "line": 1}
    stack = {"subject": NASTY, "metric": NASTY, "value": 1, "samples": 1, "stack": (NASTY,)}
    for fig in (
        viz.timings({NASTY: measured}, title=NASTY),
        viz.counts({NASTY: {NASTY: 1}}, where=NASTY),
        viz.roofline(roof, measured),
        viz.timeline(tables.Timeline([event | {"ranges": (NASTY,)}], NASTY)),
        viz.flamegraph(profiling.Samples([stack], NASTY)),
        viz.heatmap(profiling.Sweep(lambda **_: {NASTY: 1}, {NASTY + "x": [NASTY]}).run()),
    ):
        page = json.dumps(json.loads(fig.to_json()))
        assert "&lt;a" in page and "<a" not in page and "$y" not in page


def caption(fig):
    return fig.layout.title.subtitle.text.replace("<br>", " ")


def test_recorded_figures_beside_measured_ones_say_so():
    now = timings(("ours", 1, 1e9, 1e6))
    old = dataclasses.replace(now, recorded=True)
    fig = viz.timings({"mine": now, "theirs": old})
    assert list(fig.data[0].y) == ["mine", "(recorded) theirs"] and "theirs: Recorded on" in caption(fig)
    assert list(viz.timings({"a": old, "b": old}).data[0].y) == ["a", "b"]

    fig = viz.roofline(profiling.Roofline(timings(("memory", 1, None, 1e9), ("f32", 1, 1e12, None))), old)
    assert fig.data[-1].name.startswith("(recorded) ours") and "ours: Recorded on" in caption(fig)

    result = bench.recorded("transpose")
    rows = {label: dataclasses.replace(row, recorded=False) for label, row in result.rows.items()}
    labels = viz.bench(result, dataclasses.replace(result, rows=rows)).layout.yaxis.ticktext
    assert [label.startswith("(recorded)") for label in labels] == [True, False]

    report, fresh = (recordings.recorded("swizzled") for _ in range(2))
    fresh.where = "Measured on a card."
    assert "(recorded) old" in repr(profiling.compare({"new": fresh, "old": report}))
    speeds, first = (recordings.recorded(name) for name in ("levels_fused", "levels_fused_first"))
    assert "Recorded on NVIDIA H100" in viz.level_table(speeds, first, {t.name: 1 for t in speeds})._repr_html_()


def test_counts_know_where_they_are_from_whatever_the_caption():
    fresh, old = (recordings.recorded(name) for name in ("perf_plain", "perf_tiled"))
    fresh.where = "Measured on mine."
    totals = {name: counts.wide("subject").iloc[0].dropna() for name, counts in {"a": fresh, "b": old}.items()}
    fig = viz.counts(totals, where=fresh.where)
    assert list(fig.data[0].y) == ["a", "(recorded) b"] and "b: Recorded on" in caption(fig)
    assert "first 4 of 5" in caption(viz.counts({"a": dict.fromkeys("vwxyz", 1)}))


def test_a_heat_map_marks_recorded_cells_and_covers_none(tmp_path):
    profiling.Sweep(lambda n: len(repr(n)), {"n": [1]}, path=tmp_path / "s").run()
    sweep = profiling.Sweep(lambda n: len(repr(n)), {"n": [1, "1"]}, path=tmp_path / "s").run()
    assert list(viz.heatmap(sweep).data[0].text[0]) == ["1.00*", "3.00"] and repr(sweep).count("done (recorded)") == 1
