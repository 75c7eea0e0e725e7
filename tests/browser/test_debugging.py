import pytest

from tests.browser.lab import cells

pytestmark = pytest.mark.browser


def source_row(cell, line):
    return cell.output.locator(f'.wb-source-pane .wb-row[data-lines="{line}"]')


def solution_in(verdict):
    verdict.output.get_by_text("A solution").click()
    return verdict.output.locator("details pre").last.inner_text()


def test_lesson_05_answers_to_the_mouse(lab):
    with lab.open("notebooks/05_debugging.ipynb") as notebook:
        notebook.run_all()

        stop = notebook.cell("viz.live").set("line", 15).set("warp", 2)
        assert "Warp 2 of block 0 before line 15 (visit 3)" in stop.text
        assert "69" in stop.hover(2, 5, panel=1)

        annotated = notebook.cell("viz.annotate(run)")
        assert "takes 32 wavefronts" in annotated.text
        source_row(annotated, 8).click()
        notebook.settle()
        assert "touches 4 sectors" in annotated.text
        source_row(annotated, 9).press("Enter")
        notebook.settle()
        assert "takes 1 wavefront" in annotated.text

        listing = notebook.cell("viz.assembly")
        source_row(listing, 11).hover()
        lit = " ".join(listing.output.locator(".wb-lit").all_inner_texts())
        assert "bar.sync" in lit and "BAR.SYNC" in lit and "STS" not in lit
        listing.output.locator(".wb-row", has_text="STG").hover()
        assert "out[32 * row + lane]" in listing.output.locator(".wb-source-pane .wb-lit").inner_text()

        verdict = notebook.cell('exercises.check("tiled_product"')
        assert "race at line 8" in verdict.text
        assert "What keeps the next step" not in verdict.text
        verdict.output.get_by_text("A hint").click()
        assert "What keeps the next step" in verdict.text
        notebook.cell("void tiled_product").run(solution_in(verdict))
        assert "Correct" in verdict.run().text

        (racy,) = cells("05", "void reverse")
        notebook.cell("void reverse").run(racy.replace("x[t];", "x[t]; __syncthreads();"))
        assert "Clean" in notebook.cell("lambda: reverse").run().text


def test_help_opens_in_a_saved_notebook_that_is_not_trusted(lab):
    with lab.open("notebooks/08_tma_and_mbarriers.ipynb") as notebook:
        exercise = notebook.cell("def pitch")
        assert "jp-mod-trusted" not in exercise.output.locator(".jp-RenderedHTML").get_attribute("class")
        pasted = solution_in(exercise)
        notebook.cell(0).run()
        assert "Correct" in exercise.run(pasted).text


def test_a_long_kernel_scrolls_to_its_lines_and_switches_to_its_headers(lab):
    code = """
import numpy as np
import workbench as wb
from workbench import kernels, viz
a, config = np.ones((64, 64), np.float16), kernels.GemmConfig(form="mma", tile=(64, 64, 64))
with wb.watch() as runs:
    kernels.gemm(a, a, config=config)
"""
    with lab.open(
        [code, "viz.assembly(kernels.plan_gemm(a, a, config=config).kernel)", "viz.annotate(runs[-1])"]
    ) as nb:
        listing, annotated = nb.run_all().cell(1), nb.cell(2)
        listing.output.locator(".wb-source-pane .wb-row", has_text="mma_m16n8k16").first.click()
        sass = listing.output.locator(".wb-scroll").nth(2)
        pane, row = sass.bounding_box(), sass.locator(".wb-pinned").first.bounding_box()
        assert pane["y"] <= row["y"] < pane["y"] + pane["height"]
        assert "HMMA" in " ".join(sass.locator(".wb-pinned").all_inner_texts())
        for cell in (listing, annotated):
            cell.output.locator("select").select_option("shared.cuh")
            nb.settle()
            assert "ldmatrix_x4" in cell.output.locator(".wb-source-pane").inner_text()
        assert "ldmatrix.x4" in annotated.text and "no conflict" in annotated.text
