import pytest

from workbench import profiling

pytestmark = pytest.mark.browser

NAME = '<img src=x onerror="throw 1"> <b>$x^2$</b>'


@pytest.mark.skipif(not profiling.find("nsys"), reason="no nsys")
def test_a_profiled_cell_shows_its_timeline_and_names_stay_text(lab):
    cells = [
        f"%load_ext workbench\nimport time\nfrom workbench import profiling\nname = {NAME!r}",
        "%%nsys\nwith profiling.annotate(name):\n    time.sleep(0.01)",
    ]
    with lab.open(cells) as notebook:
        cell = notebook.run_all().cell("%%nsys")
        assert cell.output.locator(".bartext").text_content() == NAME
        assert cell.output.locator("td").first.inner_text() == NAME
        assert "on copies of name" in cell.text and cell.output.locator("img[src=x]").count() == 0


def test_a_click_on_a_measured_line_shows_its_waits_and_its_costliest_instruction(lab):
    cell = "from workbench import profiling, viz\nviz.annotate(profiling.recordings.recorded('unswizzled'))"
    with lab.open([cell]) as notebook:
        view = notebook.run_all().cell("annotate")
        view.output.locator(".wb-source-pane .wb-row", has_text="mma_m16n8k16").first.click()
        notebook.settle()
        sass = view.output.locator(".wb-scroll").nth(1)
        pane, row = sass.bounding_box(), sass.locator(".wb-pinned.wb-main").first
        assert pane["y"] <= row.bounding_box()["y"] < pane["y"] + pane["height"] and "HMMA" in row.inner_text()
        assert "Waiting for data from shared memory" in view.text
