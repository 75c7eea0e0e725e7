import io

import nbformat
import pytest
from PIL import Image

from tools import refresh_lessons

pytestmark = pytest.mark.browser

CELLS = [
    "import numpy as np\nfrom workbench import layout, viz",
    'layout.tiled_mma("SM80_16x8x16_F32F16F16F32_TN", (2, 2, 1))',
    "viz.explore_swizzle()",
    'big = viz.show("(128,64):(-70000,3)")\nbig',
    "viz.explore_layout()",
    """
clicks, text = [], '<img src=x onerror="throw 1">'
fields = {text: [[text, "b"]], "x": [[0.25, np.nan]], "wide": viz.Field([[1 << 40, 3]], hex=True)}
viz.Grid(viz.Panel(text, fields), title=text, caption=text, on_click=lambda panel, *cell: clicks.append(cell))
""",
    "print('clicked', clicks)",
]


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.open(CELLS) as opened:
        yield opened.run_all()


def test_hover_shows_every_owner_and_lights_their_elements(notebook):
    cell = notebook.cell("tiled_mma")
    assert (
        cell.hover(9, 5)
        == "A, 32 \N{MULTIPLICATION SIGN} 16: m 9, k 5 thread 6, 70 value 3, 3 warp 0, 2 lane 6, 6 register 1, 1"
    )
    # Threads 6 and 70 hold the same 8 elements of A, and 4 each of B and of C.
    assert [cell.panel(i)["related"] for i in range(3)] == [8, 8, 8]
    notebook.page.mouse.move(0, 0)
    notebook.settle()
    assert cell.panel(1)["related"] == 0


def test_sliders_repaint_and_hover_links_the_panels(notebook):
    cell = notebook.cell("explore_swizzle").run()
    assert "byte address 128" in cell.hover(1, 0)
    assert "takes 32 wavefronts" in cell.text
    tip = cell.set("B", 3).hover(1, 0)
    assert "bank 4 byte address 144 lane 1" in tip and "wavefront 0, bank 4" in tip
    assert "no conflict" in cell.text
    assert [cell.panel(i)["linked"] for i in range(3)] == [1, 1, 1]
    cell.hover(1, 4, panel=1)
    assert cell.panel(0)["linked"] == 2  # a word holds two elements


def test_a_pinned_cell_stays_while_a_control_moves(notebook):
    cell = notebook.cell("explore_swizzle").run().set("B", 3).click(1, 0)
    notebook.page.mouse.move(0, 0)
    assert [cell.set("B", 2).panel(i)["linked"] for i in range(2)] == [1, 1]
    cell.click(1, 0)
    notebook.page.mouse.move(0, 0)
    assert cell.set("B", 3).panel()["linked"] == 0


def test_an_impossible_setting_is_a_sentence(notebook):
    cell = notebook.cell("explore_swizzle").run().set("B", 3).set("S", 2)
    assert "|S| must be at least B" in cell.text
    assert "must be" not in cell.set("S", 3).set("element", "f32").set("access", "ld.b32 down columns").text


def test_typing_redraws(notebook):
    cell = notebook.cell("explore_layout").set("layout text", "(_3, _5) : (_5, _1)")
    assert "offset 13" in cell.hover(2, 3)
    assert "make_layout" in cell.set("as code", True).text


def test_zoom_brings_labels_and_keeps_the_right_cell_under_the_pointer(notebook):
    cell = notebook.cell("big =")
    assert "offset -8889811" in cell.hover(127, 63)
    assert not cell.panel()["labelled"]
    for _ in range(4):
        cell.press("+")
    assert cell.panel()["labelled"]
    assert "offset -139997" in cell.hover(2, 1)
    cell.output.locator("canvas").press("ArrowDown")
    notebook.settle()
    assert "offset -209997" in " ".join(cell.output.locator(".wb-tip").inner_text().split())
    assert not cell.press("Fit").panel()["labelled"]


def test_text_stays_text_and_clicks_reach_python(notebook):
    cell = notebook.cell("on_click")
    assert cell.hover(0, 0).endswith('<img src=x onerror="throw 1"> x 0.25 wide 0x10000000000')
    assert "x NaN" in cell.hover(0, 1)
    assert cell.click(0, 1).output.locator("img").count() == 0
    assert "clicked [(0, 1)]" in notebook.cell("'clicked'").run().text


def test_the_canvas_and_its_exports_follow_the_theme(notebook):
    cell = notebook.cell("big =")

    def export(name):
        with notebook.page.expect_download() as download:
            cell.output.get_by_role("button", name=name).click()
        return download.value.path().read_bytes()

    def margin():
        """The darkest and lightest grey among the row numbers."""
        shot = Image.open(io.BytesIO(cell.output.locator("canvas").screenshot())).convert("L")
        return shot.crop((0, 40, 36, 200)).getextrema()

    assert b'fill="#ffffff"' in export("SVG")
    assert margin()[0] < 140 and margin()[1] == 255
    notebook.theme("dark")
    assert Image.open(io.BytesIO(export("PNG"))).convert("RGB").getpixel((0, 0)) == (17, 17, 17)
    assert margin()[0] == 17 and margin()[1] > 120


def test_a_committed_notebook_shows_its_pictures_before_it_is_run_or_trusted(lab, tmp_path):
    source = """from workbench import viz
viz.live(lambda n: [viz.show((n, 4)), viz.figure({"type": "bar", "y": [n]})], n=[2, 3])"""
    path = tmp_path / "committed.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), path)
    with lab.browser.new_page() as page:
        notebook = refresh_lessons.execute(path)
        refresh_lessons.settle(notebook, page)
    nbformat.write(notebook, path)
    assert refresh_lessons.problems(path) == []
    with lab.open(path, cold=True) as opened:
        opened.settle()
        cell = opened.cell(0)
        assert "offset 3" in cell.hover(1, 1)
        assert cell.output.locator("img").evaluate("chart => chart.naturalWidth") > 100
        assert "n 2 These controls are off" in " ".join(cell.text.split())
