"""Lessons in JupyterLab. Only this file names their cells. The library's views are in test_explorers.py."""

import pytest

from tests.browser.lab import ROOT, cells

pytestmark = pytest.mark.browser


def path_of(lesson):
    return next(ROOT.glob(f"notebooks/{lesson}_*.ipynb"))


def debugging(notebook):
    (racy,) = cells("05", "void reverse")
    notebook.cell("void reverse").run(racy.replace("x[t];", "x[t]; __syncthreads();"))
    assert "Clean" in notebook.cell("lambda: reverse").run().text

    stop = notebook.cell("viz.live").set("line", 15).set("warp", 2)
    assert "Warp 2 of block 0 before line 15 (visit 3)" in stop.text
    assert "69" in stop.hover(2, 5, panel=1)


def descriptors(notebook):
    assert "0x4000004000010046" in notebook.cell("def probe").set("swizzle", 128).set("k", 48).text


def pipelines(notebook):
    stamped = notebook.cell("viz.pipeline(histories").set("kernel", "ping-pong")
    assert "activity wait for turn" in stamped.hover(2, 20, panel=2) and "Cycle" in stamped.text


def epilogues(notebook):
    view = notebook.cell("def custom")
    assert "y 203" in view.set("expression", "100 * row + column").hover(2, 3)
    assert "undefined" in view.set("expression", "nothing(x)").text


def za_tiles(notebook):
    assert "element 5 of a" in notebook.cell("careless(a, a").text


def streaming_mode(notebook):
    assert "65,552" in notebook.cell("signal_at").set("svl", 2048).text
    assert "is NEON" in notebook.cell("sme+fa64").text
    assert "102 times" in notebook.cell('"two switches"').text


OWN_CELLS = {"05": debugging, "09": descriptors, "10": pipelines, "11": epilogues, "15": za_tiles, "16": streaming_mode}


@pytest.mark.parametrize("lesson", sorted({"00", "08", "12", "13", "14", "17", *OWN_CELLS}))
def test_a_lesson_runs_with_no_broken_picture_and_its_exercises_unsolved(lab, lesson):
    with lab.open(path_of(lesson)) as notebook:
        assert "Not yet" in notebook.run_all().cell("exercises.check(").text
        if lesson in OWN_CELLS:
            OWN_CELLS[lesson](notebook)


def test_help_opens_in_a_saved_notebook_that_is_not_trusted(lab):
    with lab.open(path_of("08")) as notebook:
        exercise = notebook.cell("def pitch")
        assert "jp-mod-trusted" not in exercise.output.locator(".jp-RenderedHTML").get_attribute("class")
        pasted = exercise.solution()
        notebook.cell(0).run()
        assert "Correct" in exercise.run(pasted).text


def test_the_layout_probes_follow_their_controls(lab):
    sources = cells("04", "import numpy", "atom = ", "def measure", "def load", "def warps")
    with lab.open([*sources, *cells("01", "def gather"), *cells("02", "def share_out")]) as notebook:
        notebook.run_all()
        assert "All 512 values agree" in notebook.cell("def measure").set("inputs", "int8").text
        assert "offset 17" in notebook.cell("def load").set("trans", True).hover(0, 5, panel=1)
        tip = notebook.cell("def warps").set("operand", "A").hover(9, 5, panel=1)
        assert "thread 6, 70" in tip and "warp 0, 2 lane 6, 6" in tip

        cell = notebook.cell("def gather").set("text", "sA: Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)")
        assert "All 512 cells agree" in cell.text and "offset 72" in cell.hover(1, 0, panel=1)
        assert "column 11" in cell.set("text", "(4,8):(8,1").text

        cell = notebook.cell("def share_out").set("matrix", "(7,10):(10,1)")
        assert "All 70 elements agree" in cell.text and "block 3" in cell.hover(6, 9, panel=1)
        assert "do not divide" in cell.set("threads", "(3,3):(3,1)").text


def test_sparse_metadata_is_linked_to_the_columns(lab):
    with lab.open(cells("18", "import numpy", "words = ", "def recode", "def budget")) as notebook:
        cell = notebook.run_all().cell("def recode")
        assert "column 22" in cell.hover(3, 11, panel=2)  # lane 5, bit 20
        assert [cell.panel(index)["linked"] for index in range(3)] == [1, 1, 2]
        assert "column 20" in cell.set("code", "0100").hover(3, 11, panel=2)
        assert "0, 0] in the outlined group" in cell.text
        assert "lane 7" in cell.set("group", 13).hover(9, 20)
        assert "256 accumulator registers" in notebook.cell("def budget").set("rows of x", 256).text
