import pytest

pytestmark = pytest.mark.browser


def test_tma_and_mbarriers(lab):
    with lab.open("notebooks/08_tma_and_mbarriers.ipynb") as notebook:
        box = notebook.run_all().cell("viz.explore_box")
        assert "holds zero" in box.hover(8, 50) and box.panel(1)["linked"] == 1
        assert "2,048" in box.set("swizzle", "128 B").text
        assert "past the row's end" in box.set("copy", "store").hover(8, 45)
        assert "multiple of 16 bytes" in box.set("column", 28).text

        barrier = notebook.cell("viz.explore_mbarrier").set("steps", "expect 256, copy")
        assert "value returns" in barrier.hover(4, 2)
        assert "value blocks" in barrier.set("arrivals", 2).hover(4, 2) and "agrees" in barrier.text


def test_wgmma_and_descriptors(lab):
    with lab.open("notebooks/09_wgmma_and_descriptors.ipynb") as notebook:
        picture = notebook.run_all().cell("viz.descriptor(descriptor")
        assert "stride offset value 64 x 16 = 1,024 bytes" in picture.hover(0, 25)
        assert [picture.panel(i)["related"] for i in range(3)] == [14, 24 * 16, 24 * 2]
        assert "address 1168" in picture.hover(1, 0, panel=1)
        assert [(picture.panel(i)["linked"], picture.panel(i)["related"]) for i in (1, 2)] == [(8, 0), (1, 0)]

        tops = [panel.bounding_box()["y"] for panel in picture.output.locator(".wb-panel").all()]
        assert tops[0] < tops[1] == tops[2]
        assert "0x4000004000010046" in notebook.cell("def probe").set("swizzle", 128).set("k", 48).text


def test_pipelines_and_clusters(lab):
    with lab.open("notebooks/10_pipelines_and_clusters.ipynb") as notebook:
        ring = notebook.run_all().cell("viz.explore_pipeline")
        assert "State 2:" in ring.press("Next").press("Next").text
        assert "State 0:" in ring.press("Back").press("Back").text
        assert "State 1: Producer starts load 0" in ring.click(0, 1, panel=1).text
        assert "state loading owner TMA" in ring.hover(0, 0)
        assert "pingpong" in ring.set("consumers", "ping-pong").text

        cluster = notebook.cell("viz.explore_cluster")
        assert "mask for A 0b1100 mask for B 0b1010" in cluster.hover(1, 1)
        assert [cluster.panel(i)["related"] for i in range(3)] == [3, 2, 2]
        assert "mask for A 0b1010" in cluster.set("order", "column-major").hover(1, 1)

        assert "256 accumulator registers" in notebook.cell("viz.explore_budget").set("pingpong", True).text
        stamped = notebook.cell("viz.pipeline(histories").set("kernel", "ping-pong")
        assert "activity wait for turn" in stamped.hover(2, 20, panel=2) and "Cycle" in stamped.text


def test_epilogues_and_fusion(lab):
    with lab.open("notebooks/11_epilogues_and_fusion.ipynb") as notebook:
        view = notebook.run_all().cell("def custom")
        assert "y 203" in view.set("expression", "100 * row + column").hover(2, 3)
        assert "undefined" in view.set("expression", "nothing(x)").text

        answer = "__device__ float epilogue(float x, float c, int, int) { return silu(x) * c; }"
        assert "Correct" in notebook.cell('check("gated"').run(f'exercises.check("gated", "{answer}")').text
