"""Run, move the controls, save, lose the kernel, open again: every picture shows as the reader left it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tests.browser.lab import OPEN, PANEL, ROOT, WATCH_KERNEL
from tools.refresh_lessons import METADATA
from workbench import viz
from workbench.viz import bundles
from workbench.viz.widgets.scripted import WIDGET_VIEW

pytestmark = pytest.mark.browser

CELLS = [
    "import ipywidgets, numpy as np, pandas as pd\nimport workbench as wb\nfrom workbench import viz",
    'plain = viz.show("(128,64):(64,1)")\nplain',
    """
def draw(stride=1, order="first", more=False):
    if stride == 5:
        raise ValueError("Five is no stride.")
    chart = viz.figure({"type": "bar", "y": [stride]}, title=f"chart of {stride}", height=200)
    extra = [viz.show(f"(2,2):({100 * stride},1)"), f"note of {stride}"] * more
    return [viz.show(f"(4,2):({stride},64)"), chart, pd.DataFrame([f"table of {order}"]), extra]
view = viz.live(draw, stride=range(1, 6), order=["first", "second"], more=False)
view
""",
    "failing = viz.live(draw, stride=[1, 5])\nfailing",
    """
from workbench.viz.widgets.stepper import Stepper
stepper = Stepper()
stepper.among(9)
viz.live(lambda step: viz.Grid(viz.Panel("", {"step": [[step]]}), on_click=print), step=stepper)
""",
    """
source = '#include "one.cuh"\\n__global__ void k(int* x) {\\n  store(x);\\n  x[32 * threadIdx.x + 64] = 2;\\n}'
header = "__device__ void store(int* x) { x[threadIdx.x] = 71; }"
kernel = wb.Kernel(source, "k", headers={"one.cuh": header})
viz.assembly(kernel)
""",
    "viz.annotate(kernel(1, 32, (np.zeros(2048, np.int32),)))",
    """
pitch, inner = ipywidgets.IntSlider(2, description="pitch"), ipywidgets.Output()
with inner:
    display(viz.live(lambda n: viz.show(f"(2,2):({n},1)"), n=[30, 40]))
picture = ipywidgets.interactive_output(lambda pitch: display(viz.show(f"(2,2):({pitch},1)")), {"pitch": pitch})
rest = [ipywidgets.Password("hunter" + "2"), ipywidgets.IntProgress(7, max=9), ipywidgets.Button(description="Go")]
ipywidgets.VBox([pitch.add_class("wb-control"), *rest, picture, inner])
""",
]
CONTROLS = ".noUi-handle, .widget-toggle-button, input, select:enabled"


def use(notebook):
    notebook.cell("plain =").press("+").press("+").click(3, 2)
    notebook.cell("view =").set("stride", 3).set("order", "second").set("more", True)
    notebook.cell("failing =").set("stride", 5)
    notebook.cell("Stepper").press("Next").press("Next")
    notebook.cell("viz.assembly").output.locator("select").select_option("one.cuh")
    notebook.cell("viz.annotate").output.locator('.wb-row[data-lines="3"]').click()
    notebook.cell("VBox").set("pitch", 4).set("n", 40)


def words(cell):
    return " ".join(cell.text.split())


def assert_as_left_and_off(notebook):
    notebook.settle()
    plain, view, failing, stepper, assembly, annotated, box = map(notebook.cell, range(1, 8))
    assert plain.panel()["labelled"] is False and plain.panel()["w"] == 12 and plain.panel()["linked"] == 1
    assert "offset 130" in plain.hover(2, 2) and "Run this cell" not in plain.text
    assert "stride 3 order second more on These controls are off" in words(view) and "Run this cell" in view.text
    assert "offset 70" in view.hover(2, 1) and "offset 301" in view.hover(1, 1, panel=1)
    view.output.get_by_text("chart of 3").wait_for()
    assert "table of second" in view.text and "note of 3" in view.text
    assert "stride 5" in words(failing) and "Five is no stride" in failing.text
    assert failing.output.locator(".wb-faded canvas").count() == failing.output.locator("canvas").count() == 1
    assert "step 2" in stepper.hover(0, 0) and "step 2 These controls are off" in words(stepper)
    assembly.output.locator(".wb-source-pane .wb-row", has_text="= 71").hover()
    assert "st.global" in " ".join(assembly.output.locator(".wb-lit").all_inner_texts())
    annotated.output.locator('.wb-row[data-lines="4"]').click()  # The picture cannot follow, so the pin must not move.
    assert "store(x)" in annotated.output.locator(".wb-pinned").inner_text()
    assert "touches 4 sectors" in annotated.text and "Click a line" not in annotated.text
    assert "offset 4" in box.hover(1, 0) and "offset 40" in box.hover(1, 0, panel=1) and "pitch 4" in words(box)
    assert "7 of 9 Go" in words(box)
    assert notebook.page.locator(".jp-OutputArea").locator(CONTROLS).count() == 0
    notebook.page.mouse.move(0, 0)


def edited(path, copy):
    notebook = nbformat.read(path, 4)
    notebook.cells[0].source += "  # An edit outside JupyterLab voids its signature."
    nbformat.write(notebook, copy)
    return copy


def show(notebook, **how):
    notebook.page.evaluate(OPEN, how)
    notebook.page.evaluate(f"{PANEL}.sessionContext.ready")
    notebook.page.evaluate(WATCH_KERNEL)


def is_trusted(notebook):
    return notebook.page.evaluate(f"[...{PANEL}.model.cells].every(cell => cell.trusted)")


@pytest.fixture(scope="module")
def saved(lab):
    with lab.open(CELLS) as notebook:
        use(notebook.run_all())
        notebook.save()
    return notebook.path


# The tests that run no cell come first, so that they share one cold page.
def test_a_notebook_that_ran_without_a_browser_shows_its_last_state(lab, tmp_path):
    cells = [new_code_cell(source) for source in [*CELLS[:3], CELLS[7], "view.set(stride=3);"]]
    nbformat.write(new_notebook(cells=cells, metadata=METADATA), tmp_path / "batch.ipynb")
    # In a process of its own, since Playwright keeps an event loop running in this one.
    execute = [sys.executable, "-m", "jupyter", "execute", "--inplace", "--timeout=60", tmp_path / "batch.ipynb"]
    subprocess.run(execute, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True, timeout=120)
    with lab.open(tmp_path / "batch.ipynb", cold=True) as notebook:
        notebook.settle()
        assert "offset 70" in notebook.cell(2).hover(2, 1) and "stride 3" in words(notebook.cell(2))
        assert "offset 2" in notebook.cell(3).hover(1, 0) and "offset 30" in notebook.cell(3).hover(1, 0, panel=1)
        assert notebook.page.locator(".jp-OutputArea").locator(CONTROLS).count() == 0


def test_a_notebook_saved_by_the_first_release_shows_its_pictures_and_is_saved_unchanged(lab):
    path = Path(__file__).parents[1] / "data/saved_by_0.1.0.ipynb"
    with lab.open(path, cold=True) as notebook:
        notebook.settle()
        view = notebook.cell("viz.live")
        assert "n: 2" in view.text and view.output.locator(".js-plotly-plot").is_visible()
        for cell in (view, notebook.cell("plain")):
            assert cell.output.locator("img[src^='data:image/svg']").evaluate("image => image.naturalWidth") > 50
        assert "Run this cell" in notebook.cell("IntSlider").text
        assert nbformat.read(notebook.save().path, 4).cells[-1].outputs == nbformat.read(path, 4).cells[-1].outputs


def test_what_an_untrusted_notebook_holds_stays_text(lab, tmp_path):
    markup = '<img src=x onerror="window.ran = 1"><script>window.ran = 1</script>'
    grid = viz.Grid(viz.Panel(markup, {markup: [[markup]]}), title=markup, caption=markup).static()
    svg = {bundles.SVG: '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="window.ran = 1"/>'}
    panes = {bundles.PANES: bundles.pack({"html": markup, "line": 1})}
    parts = [grid | svg, svg, panes, {"text/html": markup}, {"application/javascript": "window.ran = 1"}]
    later = grid | {bundles.GRID: {"version": bundles.VERSION + 1}}
    cut_short = grid | {bundles.GRID: grid[bundles.GRID] | {"buffer": "eJw="}}
    outputs = [bundles.controls([(markup, markup)], *parts), panes, later, cut_short]
    cell = new_code_cell("", outputs=[new_output("display_data", json.loads(json.dumps(data))) for data in outputs])
    nbformat.write(new_notebook(cells=[cell], metadata=METADATA), tmp_path / "stranger.ipynb")
    with lab.open(tmp_path / "stranger.ipynb", cold=True) as notebook:
        notebook.settle()
        cell = notebook.cell(0)
        assert markup in cell.hover(0, 0) and cell.output.locator(".wb-setting samp").inner_text() == markup
        assert cell.output.locator(".wb-output").locator("script, svg, [onerror], [onload]").count() == 0
        assert cell.output.get_by_role("button", name="SVG").count() == 0  # The file could hold a script.
        assert notebook.page.evaluate("window.ran") is None
        assert cell.text.count("cannot be read") == 2 and "needs a later release" in cell.text
        assert cell.output.locator("img[src^='data:image/svg']").count() == 3


def test_pictures_need_no_kernel_at_all(lab, saved):
    with lab.open(["pass"], cold=True) as notebook:
        notebook.kernel("shutdown").page.evaluate(f"{PANEL}.dispose()")
        show(notebook, path=saved.name, kernelPreference={"shouldStart": False, "canStart": False})
        assert notebook.page.evaluate(f"{PANEL}.sessionContext.hasNoKernel")
        assert_as_left_and_off(notebook)
        # ipywidgets itself throws this for a notebook that has no kernel.
        notebook.errors[:] = [error for error in notebook.errors if "null (reading 'kernel')" not in error]


@pytest.mark.parametrize("trusted", [True, False])
def test_reopened_pictures_are_as_the_reader_left_them(lab, saved, tmp_path, trusted):
    with lab.open(saved if trusted else edited(saved, tmp_path / "untrusted.ipynb"), cold=True) as notebook:
        assert is_trusted(notebook) == trusted
        assert_as_left_and_off(notebook)
        before = [cell.outputs for cell in nbformat.read(notebook.path, 4).cells]
        assert [cell.outputs for cell in nbformat.read(notebook.save().path, 4).cells] == before
        for cell in (0, 2):
            notebook.cell(cell).run()
        assert "offset 68" in notebook.cell(2).set("stride", 2).hover(2, 1)
        view = notebook.kernel("shutdown").cell(2)
        assert "offset 68" in view.hover(2, 1) and "stride 2 order first more off These controls" in words(view)


def test_the_file_is_small_and_shows_the_last_pictures_in_any_front_end(saved):
    text, outputs = saved.read_text("utf-8"), [output.data for output in nbformat.read(saved, 4).cells[2].outputs]
    assert WIDGET_VIEW not in text and "hunter2" not in text and len(text) < 200_000
    assert "stride: 3 · order: second · more: on" in outputs[0]["text/html"]
    assert outputs[1][bundles.SVG] == viz.show("(4,2):(3,64)").svg()
    assert outputs[2]["image/png"].startswith("iVBOR") and outputs[2][bundles.PLOTLY]["data"][0]["y"] == [3]
    assert all(piece in outputs[3]["text/html"] for piece in ("table of second", "<img", "note of 3"))


def test_controls_go_off_with_their_kernel_and_a_later_save_keeps_the_pictures(lab):
    with lab.open(CELLS) as notebook:
        use(notebook.run_all())
        assert_as_left_and_off(notebook.kernel("restart"))
        assert (
            viz.show("(4,2):(3,64)").svg()
            == nbformat.read(notebook.save().path, 4).cells[2].outputs[1].data[bundles.SVG]
        )
        assert "offset 68" in notebook.run_all().cell(2).set("stride", 2).hover(2, 1)


def test_a_reloaded_page_is_live_again_even_if_the_notebook_is_not_trusted(lab, saved, tmp_path):
    with lab.open(shutil.copy(saved, tmp_path / "reloaded.ipynb")) as notebook:
        for cell in (0, 2, 7):
            notebook.cell(cell).run()
        notebook.cell(2).set("stride", 2)
        notebook.save().cell(2).set("order", "second")
        assert notebook.page.evaluate(f"{PANEL}.model.dirty")
        notebook.page.evaluate(f"{PANEL}.model.dirty = false")
        edited(notebook.path, notebook.path)
        notebook.load()
        assert not is_trusted(notebook)
        view = notebook.cell(2)
        assert "offset 72" in view.set("stride", 4).hover(2, 1) and "table of second" in view.text
        assert "controls are off" not in view.text and "controls are off" in notebook.cell("Stepper").text
        assert "offset 40" in notebook.cell("VBox").set("n", 40).hover(1, 0, panel=1)

        notebook.save().page.evaluate(f"{PANEL}.dispose()")  # Closing its tab leaves the kernel running too.
        show(notebook, path=notebook.path.name)
        assert "offset 68" in view.set("stride", 2).hover(2, 1)
