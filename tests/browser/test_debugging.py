"""The debugging views answer to the mouse."""

import pytest

pytestmark = pytest.mark.browser

START = """
%load_ext workbench
import numpy as np
import workbench as wb
from workbench import exercises, kernels, sim, viz
arrays = np.empty(1024, np.float32), np.arange(1024, dtype=np.float32)
"""
TRANSPOSE = """%%cuda
__global__ void transpose(float* out, const float* in) {
    __shared__ float tile[32][32];
    int lane = threadIdx.x % 32;
    int warp = threadIdx.x / 32;
    #pragma unroll 1
    for (int row = warp; row < 32; row += 8) {
        float value = in[32 * row + lane];
        tile[row][lane] = value;
    }
    __syncthreads();
    #pragma unroll 1
    for (int row = warp; row < 32; row += 8) {
        float value = tile[lane][row];
        out[32 * row + lane] = value;
    }
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.open([START, TRANSPOSE]) as opened:
        yield opened.run_all()


def source_row(cell, line):
    return cell.output.locator(f'.wb-source-pane .wb-row[data-lines="{line}"]')


def test_a_click_or_a_key_picks_the_annotated_line(notebook):
    annotated = notebook.add("viz.annotate(transpose(1, 256, arrays))")
    assert "takes 32 wavefronts" in annotated.text
    source_row(annotated, 8).click()
    notebook.settle()
    assert "touches 4 sectors" in annotated.text
    source_row(annotated, 9).press("Enter")
    notebook.settle()
    assert "takes 1 wavefront" in annotated.text


def test_source_and_instructions_light_each_other(notebook):
    listing = notebook.add("viz.assembly(transpose, line=14)")
    source_row(listing, 11).hover()
    lit = " ".join(listing.output.locator(".wb-lit").all_inner_texts())
    assert "bar.sync" in lit and "BAR.SYNC" in lit and "STS" not in lit
    listing.output.locator(".wb-row", has_text="STG").hover()
    assert "out[32 * row + lane]" in listing.output.locator(".wb-source-pane .wb-lit").inner_text()


def test_a_verdict_opens_its_hint_and_a_solution_that_can_be_pasted(notebook):
    verdict = notebook.add('exercises.check("tiled_product", exercises.get("tiled_product").stub)')
    assert "race at line 8" in verdict.text
    assert "What keeps the next step" not in verdict.text
    verdict.output.get_by_text("A hint").click()
    assert "What keeps the next step" in verdict.text
    notebook.add(verdict.solution())
    assert "Correct" in verdict.run('exercises.check("tiled_product", tiled_product)').text


def test_a_long_kernel_scrolls_to_its_lines_and_switches_to_its_headers(notebook):
    notebook.add("""
a, config = np.ones((64, 64), np.float16), kernels.GemmConfig(form="mma", tile=(64, 64, 64))
with wb.watch() as runs:
    kernels.gemm(a, a, config=config)
""")
    listing = notebook.add("viz.assembly(kernels.plan_gemm(a, a, config=config).kernel)")
    annotated = notebook.add("viz.annotate(runs[-1])")
    listing.output.locator(".wb-source-pane .wb-row", has_text="mma_m16n8k16").first.click()
    sass = listing.output.locator(".wb-scroll").nth(2)
    pane, row = sass.bounding_box(), sass.locator(".wb-pinned").first.bounding_box()
    assert pane["y"] <= row["y"] < pane["y"] + pane["height"]
    assert "HMMA" in " ".join(sass.locator(".wb-pinned").all_inner_texts())
    for cell in (listing, annotated):
        cell.output.locator("select").select_option("shared.cuh")
        notebook.settle()
        assert "ldmatrix_x4" in cell.output.locator(".wb-source-pane").inner_text()
    assert "ldmatrix.x4" in annotated.text and "no conflict" in annotated.text
