"""Lesson 18 in JupyterLab: bits light the column that they pick, and a new code reaches the instruction."""

import pytest

from tests.browser.lab import cells

pytestmark = pytest.mark.browser


def test_the_metadata_is_linked_to_the_columns(lab):
    with lab.open(cells("18", "import numpy", "words = ", "def recode", "def budget")) as notebook:
        cell = notebook.run_all().cell("def recode")
        assert "column 22" in cell.hover(3, 11, panel=2)  # lane 5, bit 20
        assert [cell.panel(index)["linked"] for index in range(3)] == [1, 1, 2]
        assert "column 20" in cell.set("code", "0100").hover(3, 11, panel=2)
        assert "0, 0] in the outlined group" in cell.text
        assert "lane 7" in cell.set("group", 13).hover(9, 20)
        assert "256 accumulator registers" in notebook.cell("def budget").set("rows of x", 256).text
