"""What the live views, charts and notes share, on a page so busy that every anywidget misses its deadline."""

import re

import pytest

pytestmark = pytest.mark.browser

TEX = r"from $5 to $6, or \(x\)"
CELLS = [
    f"import workbench as wb\nfrom workbench import viz\ntex = {TEX!r}",
    'viz.counts({"ours": {"loads": 3}})',
    "viz.explore_pipeline(moment=9)",
    'viz.explore_float("e5m2")',
    """
source = '#include "one.cuh"\\n__global__ void k(int* x) {\\n  store(x);\\n}'
viz.assembly(wb.Kernel(source, "k", headers={"one.cuh": "__device__ void store(int* x) { *x = 71; }"}))
""",
    """
display(viz.note(tex), viz.facts({tex: tex}, tex), viz.code(tex, "text", title=tex))
display({"text/html": f"<p>{tex}</p>"}, raw=True)
""",
]
NO_PATIENCE = """() => {
    window.patient = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = milliseconds => patient(milliseconds === 2000 ? 0 : milliseconds);
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.open(CELLS, cold=True) as opened:
        opened.page.evaluate(NO_PATIENCE)
        yield opened.run_all()
        opened.page.evaluate("void (AbortSignal.timeout = patient)")


def test_a_stepper_stops_at_both_ends(notebook):
    cell = notebook.cell("explore_pipeline")
    back, forward = (cell.output.get_by_role("button", name=name) for name in ("Back", "Next"))

    def slide(key):
        cell.control("state").locator(".noUi-handle").press(key)
        notebook.settle()
        return moment()

    def moment():
        shown = re.search(r"State (\d+):", cell.text)[1]
        assert cell.control("state").locator(".widget-readout").inner_text() == shown
        return int(shown)

    assert slide("Home") == 0 and back.is_disabled() and forward.is_enabled()
    assert "state loading" in cell.press("Next").hover(0, 0)
    last = slide("End")
    assert forward.is_disabled() and "state empty" in cell.hover(0, 0)
    assert f"pipeline state {last}" in cell.hover(0, last, panel=1)
    cell.press("Back")
    assert moment() == last - 1
    cell.set("tiles", 1)
    assert moment() < last - 1 and forward.is_disabled()


def test_bits_flip_by_mouse_and_by_keyboard(notebook):
    cell = notebook.cell("explore_float")
    assert "code 0xc2" in cell.click(0, 0).text and "code 0xc3" in cell.click(0, 7).text
    assert cell.panel()["linked"] == 1  # The repaint keeps the cell under the pointer.
    for key, code in ("ArrowLeft", "0xc3"), ("Enter", "0xc1"), ("Enter", "0xc3"):
        notebook.page.keyboard.press(key)
        notebook.settle()
        assert f"code {code}" in cell.text


def test_linked_panes_hear_the_kernel(notebook):
    cell = notebook.cell("viz.assembly")
    cell.output.locator("select").select_option("one.cuh")
    notebook.settle()
    assert "*x = 71" in cell.output.locator(".wb-source-pane").inner_text()


def test_dollar_signs_are_not_tex(notebook):
    cell = notebook.cell("viz.note")
    cell.output.locator("p mjx-container").first.wait_for()  # The page has set the plain paragraph as TeX.
    assert cell.text.count(TEX) == 6


def test_a_charts_text_follows_the_theme(notebook):
    texts = notebook.cell("viz.counts").output.locator(".js-plotly-plot text")

    def greens():
        fills = texts.evaluate_all("all => all.map(text => getComputedStyle(text).fill)")
        return {int(re.findall(r"\d+", fill)[1]) for fill in fills}

    notebook.theme("light")
    assert max(greens()) < 60
    notebook.theme("dark")
    assert min(greens()) > 200
