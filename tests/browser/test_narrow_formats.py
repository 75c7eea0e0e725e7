import pytest

pytestmark = pytest.mark.browser
TIMES = " \N{MULTIPLICATION SIGN} "


def test_narrow_floats(lab):
    with lab.open("notebooks/12_narrow_floats.ipynb") as notebook:
        bits = notebook.run_all().cell("viz.explore_float")
        assert "= 3" in bits.text
        assert "= 6" in bits.click(0, 2).text and "= -6" in bits.click(0, 0).text
        assert "e4m3, code 0xcc" in bits.set("type", "e4m3").text
        assert "e2m3, code 0x3c" in bits.set("type", "e2m3").text
        assert "= 2.5" in bits.set("nearest to", "2.6").text
        assert "e2m3 has no NaN" in bits.set("nearest to", "nan").text
        assert "set aside for NaN" in bits.set("type", "e5m2").text
        notebook.theme("dark")
        assert "2^1" in notebook.cell("viz.explore_block").set("rule", "rceil").text


def test_sm120(lab):
    with lab.open("notebooks/13_sm120_mma.ipynb") as notebook:
        notebook.run_all().theme("dark")
        scales = notebook.cell("viz.explore_scales").set("byte", 2).set("thread", 1)
        assert "lane 3 byte 3 m 8" in scales.hover(1, 8, panel=1)
        assert scales.panel(0)["linked"] == 1
        assert "byte selector is 0 or 2" in scales.set("byte", 1).text

        tiles = notebook.cell("viz.explore_scale_tiles").set("rows", 130).set("columns", 5)
        assert "offset 1552" in tiles.hover(4, 129)
        assert (
            "256 accumulator" in notebook.cell("viz.explore_sm120").set("tile", TIMES.join(["256", "128", "128"])).text
        )
