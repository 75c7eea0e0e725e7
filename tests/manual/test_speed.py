"""The speed tables are held to the recordings. `python tools/write_speed.py` brings them up to date."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench.profiling import bench

tool = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / "write_speed.py")))
PAGE = tool.PAGE.read_text("utf-8")


@pytest.mark.parametrize("path", [tool.PAGE, tool.README], ids=lambda path: path.name)
def test_the_tables_are_those_of_the_recordings(path):
    page = path.read_text("utf-8")
    assert tool.BLOCK.search(page)
    assert tool.filled(page) == page, "Run `python tools/write_speed.py`."


def test_every_group_has_a_table():
    blocks = [groups for form, groups in tool.BLOCK.findall(PAGE) if form not in ("best", "where", "roofline")]
    assert sorted(set(" ".join(blocks).split())) == sorted(bench.groups())


def test_a_changed_figure_is_put_right():
    speed = bench.recorded("transpose").table.set_index("peer")["speedup"]["torch.compile"]
    assert f"| {speed:.2f} |\n" in tool.filled("<!-- rows transpose -->\n| 9.99 |\n<!-- end -->")
