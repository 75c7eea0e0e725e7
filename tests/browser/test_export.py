import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools import refresh_lessons
from workbench.course import export, lessons

pytestmark = pytest.mark.browser


def test_the_export_reads_offline_at_a_laptops_width(lab, tmp_path):
    paths = export.write(tmp_path / "the course")
    with lab.browser.new_context(offline=True, viewport={"width": 1280, "height": 720}) as context:
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        for path in paths:
            page.goto(path.as_uri())
            page.wait_for_function("!document.querySelector('[data-picture]')")
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), path.name
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path.name
    assert asked == [path.as_uri() for path in paths]


def test_links_lead_from_the_first_lesson_to_the_index_and_on(lab):
    lessons.lay(lab.folder)
    with lab.open(lessons.shipped()[0].path) as notebook:
        for text, file in (("index of the course", lessons.INDEX), ("01 · CuTe layouts", "01_cute_layouts.ipynb")):
            notebook.page.get_by_role("link", name=text).first.click()
            notebook.page.wait_for_function("file => jupyterapp.shell.currentWidget.title.label == file", arg=file)


def test_the_index_opens_the_glossary_rendered(lab):
    lessons.lay(lab.folder)
    with lab.open(lessons.shipped()[0].path) as notebook:
        notebook.page.get_by_role("link", name="index of the course").first.click()
        notebook.page.get_by_role("link", name="glossary", exact=True).first.click()
        notebook.page.locator(".jp-MarkdownViewer td", has_text="warpgroup").first.wait_for()


def test_exported_grids_and_panes_answer_to_the_pointer(lab, tmp_path):
    source = """import numpy as np, workbench as wb
from workbench import viz
display(viz.live(lambda stride: viz.show(f"(4,2):({stride},64)"), stride=[3, 4]), viz.explore_float())
kernel = wb.Kernel("__global__ void k(int* x) {\\n  x[threadIdx.x] = 2;\\n}", "k")
display(viz.assembly(kernel), viz.annotate(kernel(1, 32, (np.zeros(32, np.int32),))))"""
    path = tmp_path / "01_a.ipynb"
    nbformat.write(new_notebook(cells=[new_markdown_cell("# A"), new_code_cell(source)]), path)
    with lab.browser.new_context(offline=True) as context:
        page, errors, notebook = context.new_page(), [], refresh_lessons.execute(path)
        refresh_lessons.settle(notebook, page)
        nbformat.write(notebook, path)
        (tmp_path / "a.html").write_text(export.render([path])["01_a.html"], "utf-8")
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "a.html").as_uri())
        page.wait_for_function("!document.querySelector('[data-picture]')")
        page.locator("canvas").first.press("ArrowDown")
        page.locator("canvas").first.press("ArrowDown")
        page.locator(".wb-tip:popover-open", has_text=re.compile(r"offset\s*3")).wait_for()
        page.locator('.wb-source-pane .wb-row[data-lines="2"]').first.hover()
        assert "st.global" in " ".join(page.locator(".wb-lit").all_inner_texts())
        with page.expect_download() as download:
            page.get_by_role("button", name="SVG").first.click()
        assert "(4,2):(3,64)" in download.value.path().read_text("utf-8")
        outputs = " ".join(page.locator(".output").all_inner_texts())
        assert not re.search("Click a|[Rr]un th(e|is) cell", outputs) and not errors
