"""The pictures of an ncu report, and a trace's gaps."""

import re
from dataclasses import replace

import pytest

from tests.profiling.test_gaps import launch, trace
from tests.profiling.test_kernel_reports import sample
from workbench import profiling, viz
from workbench.exercises import slow
from workbench.profiling.results.listings import Listing


@pytest.fixture(scope="module")
def transpose():
    """Of 8192 x 8192 floats, which are 268 MB."""
    return profiling.load(sample("transposeCoalesced"))


def words(fig):
    return [note.text for note in fig.layout.annotations]


def test_the_view_opens_at_the_line_that_wastes_most_and_its_instruction(transpose):
    view = viz.annotate(transpose)
    (row,) = [row for row in repr(view).split("\n") if f" {view.line}  " in row]
    assert "67.1M / 2.10M" in row and "= tile[threadIdx.x]" in row
    (main,) = re.findall(rf'wb-main wb-at-{view.line}">.*?</div>', view._page(view.file))
    assert "LDS" in main


def test_without_line_information_the_view_has_the_sass(transpose):
    report, listing = transpose[0], transpose.listing()
    report.listings = {0: Listing(replace(listing.code, places=((),) * len(listing.code.sass)), listing.counts)}
    view = viz.annotate(report)
    assert "LDS" in listing.code.sass[view.line - 1] and "without -lineinfo" in repr(view)


def test_source_stays_text(transpose):
    report, listing = transpose[0], transpose.listing()
    sources = dict.fromkeys(listing.code.sources, "<img src=x>\n" * 200)
    code = replace(listing.code, sass=("<img src=x>",) * len(listing.code.sass), sources=sources)
    report.listings = {0: Listing(code, listing.counts)}
    view = viz.annotate(report)
    assert "<img" not in view._page(view.file) + view._repr_html_()


def test_traffic_is_the_matrix_each_way(transpose):
    labels = words(viz.traffic(transpose))
    assert labels.count("268 MB") == 5 and "<b>L1 cache</b><br>0% hits<br>90% busy" in labels


def test_occupancy_marks_the_scarcest_resource(transpose):
    (bars,) = viz.occupancy(transpose).data
    marked = [(y, x) for y, x, color in zip(bars.y, bars.x, bars.marker.color, strict=True) if color == viz.theme.RED]
    assert marked == [("warps: 8 in each block", 6)]  # This card's SM holds 48 warps.


def test_the_roofline_agrees_with_ncus_own_words(transpose):
    report = profiling.load(sample("sobelDouble"))
    assert "53% of its fp64 peak" in " ".join(report.findings()["message"])
    assert viz.roofline(report).data[-1].name == "Sobel&lt;double&gt;: 53%"
    with pytest.raises(ValueError, match="place on a roofline"):
        viz.roofline(transpose)


def test_a_timeline_has_short_names_and_a_row_of_gaps():
    name = "void ns::scan<float>(float*, int)"
    fig = viz.timeline(trace(*launch(1, 0, 4, 500, name), *launch(2, 900, 904, 910)))
    bars = {bar.name: bar for bar in fig.data}
    assert bars["kernel"].text[0] == "scan&lt;float&gt;" and "ns::scan" in bars["kernel"].hovertext[0]
    assert bars["idle: host work"].x[0] == pytest.approx(404) and fig.layout.yaxis.ticktext[-1] == "GPU 0 idle"


def test_a_gemms_traffic_counts_cp_async_once():
    labels = words(viz.traffic(profiling.recordings.recorded("swizzled")))
    # Each of 1,024 blocks copies 2 MB of tiles, and two of its warps read each byte.
    assert "2.15 GB by cp.async" in labels and "4.29 GB in all" in labels and labels.count("none") == 2


def test_a_report_stands_only_beside_a_run_of_its_own_source():
    report, given = profiling.recordings.recorded("three_slow"), slow.kernel("add_bias")
    assert viz.annotate(slow.simulate(given), measured=report).name == "add_bias"  # which is not its longest launch
    with pytest.raises(ValueError, match="whose source is not that of add_bias"):
        viz.annotate(slow.simulate(slow.kernel("add_bias", mended=True)), measured=report)
