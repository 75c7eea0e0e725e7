import io
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from workbench import tables, viz
from workbench.viz import bundles, theme
from workbench.viz.grid import scene
from workbench.viz.grid.terminal import as_text
from workbench.viz.widgets.scripted import WIDGET_VIEW

NUMBERS = np.arange(12).reshape(3, 4)


def words(grid, **options):
    return [span.text for span in ElementTree.fromstring(grid.svg(**options)).iter("{http://www.w3.org/2000/svg}tspan")]


def decoded(grid, name):
    sent = scene.encode(grid)
    (field,) = (field for field in sent["panels"][0]["fields"] if field["name"] == name)
    dtype, start, count = field["values"]
    sent = np.frombuffer(zlib.decompress(sent["buffer"]), dtype, count, start)
    return (sent if sent.dtype.kind == "f" else sent.cumsum(dtype=dtype)).reshape(field["shape"])[..., 0]


@pytest.mark.parametrize(
    "values", [NUMBERS, NUMBERS - 5, NUMBERS * 1000, NUMBERS << 20, NUMBERS << 59, NUMBERS / 4, NUMBERS / 3]
)
def test_values_reach_the_browser_unchanged(values):
    grid = viz.Grid(viz.Panel("", {"odd": np.ones((3, 1), np.uint8), "x": values}))
    np.testing.assert_array_equal(decoded(grid, "x"), values)


def test_labels_follow_the_template_and_list_owners():
    threads = np.ma.masked_less([[[1, 1, -1], [1, 33, -1], [1, 33, 65], [-1, -1, -1]]], 0)
    panel = viz.Panel("", {"t": threads, "at": viz.Field([[255]], hex=True)}, label="T{t}\n{at}")
    assert [panel.label_at(0, col) for col in range(4)] == [
        ["T1", "0xff"],
        ["T1,33", "0xff"],
        ["T1,…", "0xff"],
        ["0xff"],
    ]
    assert panel.label_size[0] >= len("T1,33")


def test_labels_appear_only_where_they_are_legible():
    assert "5007" in words(viz.Grid(viz.Panel("", {"x": NUMBERS + 5000})))
    large = viz.Grid(viz.Panel("", {"x": np.arange(128 * 64).reshape(128, 64)}))
    assert "5007" not in words(large)
    assert set(map(str, range(128 * 64))) <= set(words(large, full=True))


def test_text_stays_text():
    nasty = "<script>&'\""
    grid = viz.Grid(viz.Panel(nasty, {nasty: [[nasty]]}, rows=nasty), title=nasty, caption=nasty)
    assert words(grid).count(nasty) == 7


def test_panels_share_the_scale_of_a_field():
    first, second = viz.Grid(viz.Panel("", {"x": [[0, 5]]}), viz.Panel("", {"x": [[5, 90]]})).frames
    assert (first.pixels[0, 1] == second.pixels[0, 0]).all()
    assert (first.pixels[0, 1] != second.pixels[0, 1]).any()


@pytest.mark.parametrize("seed", range(5))
def test_a_text_has_one_colour_and_one_number_in_every_panel(seed):
    rng = np.random.default_rng(seed)
    texts = [np.ma.array(rng.choice(list("abcdefgh"), (1, 4)), mask=rng.random(4) < share) for share in (0, 0.3, 1)]
    grid = viz.Grid(*(viz.Panel("", {"x": each}) for each in texts), link="x")
    key = {text: color for (color,), text in grid.legends[0].entries}
    assert set(key) == {text for each in texts for text in each.compressed()}
    for frame, each in zip(grid.frames, texts, strict=True):
        for (row, col), text in np.ma.ndenumerate(each):
            assert frame.panel.label_at(row, col) == [text]
            assert (frame.pixels[row, col, 0, :3] == theme.rgb([key[text]])).all()
            assert frame.panel["x"][row, col] == list(key).index(text)


def test_a_nan_stands_out_and_leaves_the_scale_alone():
    grid = viz.Grid(viz.Panel("", {"x": [[1.0, np.nan, 2.0, np.inf]]}))
    assert (grid.frames[0].pixels[0, 1::2, 0, :3] == theme.rgb([theme.NOT_FINITE])).all()
    assert [text for _, text in grid.legends[0].entries] == ["1", "2", "NaN or infinite"]


@pytest.mark.parametrize(
    ("scale", "count", "title"), [("lanes", 32, "x"), ("lanes", 128, "x mod 32"), ("categories", 9, "x mod 8")]
)
def test_a_legend_says_when_colours_repeat(scale, count, title):
    (legend,) = viz.Grid(viz.Panel("", {"x": viz.Field(np.arange(count), scale)})).legends
    assert legend.title == title
    assert len(legend.entries) == 8


@pytest.mark.parametrize("page", ["light", "dark"])
def test_exports_show_each_cell_on_their_page(tmp_path, page):
    grid = viz.Grid(viz.Panel("A", {"x": viz.Field(NUMBERS % 8, "categories")}))
    grid.save(tmp_path / "a.PNG", page)
    grid.save(tmp_path / "a.svg", page)
    image = Image.open(io.BytesIO((tmp_path / "a.PNG").read_bytes()))
    areas = {"#" + bytes(color).hex(): area for area, color in image.getcolors(1 << 16)}
    assert max(areas, key=areas.get) == theme.PAGES[page][0]
    assert all(areas[color] > 1000 for color in theme.CATEGORIES)
    assert theme.PAGES[page][0] in (tmp_path / "a.svg").read_text("utf-8")


def test_a_legend_says_when_a_colour_stands_for_more_than_it_seems_to():
    def legend(values, **options):
        return viz.Grid(viz.Panel("", {"x": viz.Field(values, **options)})).legends[0]

    assert [text for _, text in legend(NUMBERS, limits=(2, 9)).entries] == ["2 or less", "9 or more"]
    assert [text for _, text in legend(NUMBERS, limits=(0, 11)).entries] == ["0", "11"]
    assert legend([[[1, 2, 3, 4, 5]]]).title == "x (a cell's first 4)"
    assert legend([[[1, 2, 3, 4, 4]]]).title == "x"


def test_a_cell_whose_first_value_is_absent_shows_its_others():
    (frame,) = viz.Grid(viz.Panel("", {"x": np.ma.masked_less([[[-1, 7], [7, -1], [0, 0]]], 0)})).frames
    assert (frame.pixels[0, 0] == frame.pixels[0, 1]).all()


def test_cells_that_share_a_pixel_are_blended_and_the_picture_says_so():
    plain = np.zeros((1024, 1024))
    plain[0, 0] = 1

    def picture(values):
        return viz.Grid(viz.Panel("", {"x": values}))

    assert "A pixel blends several cells." in words(picture(plain))
    pages = {picture(plain + (np.arange(1024) == 500 + i)).png(scale=1) for i in range(3)}
    assert picture(plain).png(scale=1) not in pages


def test_a_timeline_counts_what_it_merges_widens_and_leaves_out():
    def caption(events):
        rows = [{"name": "e", "kind": "op", "track": track, "start": at, "duration": n} for track, at, n in events]
        return viz.timeline(tables.Timeline(rows, "Here.")).layout.title.subtitle.text.replace("<br>", " ")

    assert caption([("a", 0, 10), ("a", 10, 10)]) == "Here."
    assert "1 of the bars are drawn wider" in caption([("a", 0, 1), ("a", 1, 10**6)])
    assert "3 events are left out" in caption([("a", 0, 10)] * 11)
    assert "6,000 short events are merged into 300 bars" in caption([("a", 10 * i, 10) for i in range(6000)])


def test_rules_and_outlines_lie_over_the_gaps_whichever_panel_draws_first():
    tiny = viz.Panel("", {"x": NUMBERS}, cell=(4, 4), blocks=(2, 2), marked=NUMBERS == 5)  # too small for gaps
    page = ElementTree.fromstring(viz.Grid(tiny, viz.Panel("", {"x": NUMBERS}, blocks=(2, 2))).svg())
    order = [*theme.PAGES["light"][:2], theme.MARK]
    assert [part.get("fill") for part in page if part.tag.endswith("path") and part.get("fill") in order] == order


def test_a_grid_is_a_widget_only_if_it_hears_clicks():
    panel, still = viz.Panel("A", {"x": NUMBERS}), {bundles.GRID, "image/svg+xml", "text/plain"}
    assert set(viz.Grid(panel)._repr_mimebundle_()) == still
    assert set(viz.Grid(panel, on_click=print)._repr_mimebundle_()) == still | {WIDGET_VIEW}


def test_terminal_text_says_what_it_leaves_out():
    grid = viz.Grid(viz.Panel("A", {"x": NUMBERS}, marked=NUMBERS == 5))
    assert as_text(grid, width=12, height=2).splitlines() == [
        "A  (row down, column across)",
        "    0  1  2",
        "0   0  1  2",
        "1   4 !5  6",
        "(the first 2 x 3 of 3 x 4 cells)",
    ]


def test_a_comparison_frames_what_differs():
    grid = viz.compare([[1, 2, np.nan, np.nan]], [[1, 3, np.nan, 0]], where="a test")
    assert grid.panels[1].marked.tolist() == [[False, True, False, True]]
    assert grid.caption == "2 of 4 cells differ. Ran on: a test."
    assert viz.compare(NUMBERS, NUMBERS).caption == "All 12 cells agree."


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: viz.Panel("A", {"x": NUMBERS}, label="{y}"), "no field 'y', only x"),
        (lambda: viz.Panel("A", {"x": np.zeros((2000, 1)), "y": np.zeros(2000)}), "2,000 x 2,000 is 4,000,000"),
        (lambda: viz.Panel("A", {"x": np.zeros((0, 3))}), "0 x 3"),
        (lambda: viz.Panel("A", {"x": NUMBERS}, row_names="ab"), "3 rows but 2 row names"),
        (lambda: viz.Panel("A", {"x": NUMBERS}, label="{x:.2f}"), "plain field names"),
        (lambda: viz.Field(NUMBERS, names=["a", "b"]), "values are 0 to 1"),
        (lambda: viz.Field(NUMBERS * 1j), "real numbers"),
        (lambda: viz.Field(NUMBERS, "rainbow"), "no colour scale 'rainbow'"),
        (lambda: viz.Grid(viz.Panel("A", {"x": NUMBERS}), link="y"), "No panel has a field 'y'"),
        (lambda: viz.Grid(viz.Panel("A", {"x": NUMBERS})).save("a.pdf"), "neither"),
        (lambda: viz.compare(NUMBERS, NUMBERS.T), "one shape"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
