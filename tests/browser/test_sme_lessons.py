import pytest

pytestmark = pytest.mark.browser


def test_za_tiles(lab):
    with lab.open("notebooks/15_za_tiles.ipynb") as notebook:
        tiles = notebook.run_all().cell("viz.explore_za")
        assert "ZA row 9" in tiles.set("tile", 1).hover(2, 3, panel=2)
        assert tiles.panel(1)["linked"] == 4
        notebook.theme("dark")
        assert "ZA row 17" in tiles.set("element", "Q").set("SVL", 512).hover(1, 0, panel=2)
        assert tiles.panel(1)["linked"] == 16

        steps = notebook.cell("viz.explore_outer_products")
        assert "fmopa za3.s" in steps.text
        assert "fmopa za0.s" in steps.set("step", 8).text
        assert "before" in steps.hover(1, 1, panel=4)
        assert "SVL 128" in steps.set("SVL", 128).text
        assert "step 2" in steps.set("SVL", 512).set("kernel", "one-tile").text

        survey = notebook.cell("viz.explore_sme_kernels")
        assert "65,536" in survey.text and "not a measurement" in survey.text
        assert "16,384" in survey.set("SVL", 1024).text and "not a measurement" not in survey.text
        assert "element 5 of a" in notebook.cell("careless(a, a").text


def test_streaming_mode(lab):
    with lab.open("notebooks/16_streaming_mode.ipynb") as notebook:
        assert "65,552" in notebook.run_all().cell("signal_at").set("svl", 2048).text
        assert "is NEON" in notebook.cell("sme+fa64").text
        assert "102 times" in notebook.cell('"two switches"').text
