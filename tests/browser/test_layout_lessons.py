"""The live cells of lessons 01, 02 and 04 in JupyterLab: settings reach a kernel, and mistakes stay sentences."""

import pytest

from tests.browser.lab import cells

pytestmark = pytest.mark.browser


def test_the_probes_follow_their_controls(lab):
    sources = cells("04", "import numpy", "atom = ", "def measure", "def load", "def warps")
    with lab.open([*sources, *cells("01", "def gather"), *cells("02", "def share_out")]) as notebook:
        notebook.run_all()
        assert "All 512 values agree" in notebook.cell("def measure").set("inputs", "int8").text
        assert "offset 17" in notebook.cell("def load").set("trans", True).hover(0, 5, panel=1)
        assert "thread 6, 70" in notebook.cell("def warps").set("operand", "A").hover(9, 5, panel=1)

        cell = notebook.cell("def gather").set("text", "sA: Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)")
        assert "All 512 cells agree" in cell.text and "offset 72" in cell.hover(1, 0, panel=1)
        assert "column 11" in cell.set("text", "(4,8):(8,1").text

        cell = notebook.cell("def share_out").set("matrix", "(7,10):(10,1)")
        assert "All 70 elements agree" in cell.text and "block 3" in cell.hover(6, 9, panel=1)
        assert "do not divide" in cell.set("threads", "(3,3):(3,1)").text


def test_the_explorer_names_wrapped_offsets_reads_pasted_rows_and_brings_examples(lab):
    fragment = "((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_8,_128))"
    with lab.open(
        [f"from workbench import viz\nviz.explore_layout('{fragment}')", "viz.explore_algebra()"]
    ) as notebook:
        cell = notebook.run_all().cell("explore_layout")
        tip = cell.hover(6, 3)
        assert "offset 89" in tip and "The buffer: line from 64, plus 25" in tip
        cell.set("layout text", "ptr[32b](0x7f00) o (_2,_2):(_7,_1):\n  0.00e+00  nan\n  2.00e+00  3.00e+00\n")
        assert "offset 8" in cell.hover(1, 1)
        assert "give the element type" in cell.set("layout text", "S<3,4,3> o 0 o (8,64):(64,1)").text
        assert "offset 72" in cell.set("element", "bf16").hover(1, 0)
        assert "Count in groups of 4" in notebook.cell("explore_algebra").set("operation", "upcast").text
