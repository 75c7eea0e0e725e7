"""The library's live views answer to their controls and to the pointer. No lesson is read here."""

import pytest

pytestmark = pytest.mark.browser

START = "import numpy as np\nfrom workbench import exercises, kernels, layout, viz\nrng = np.random.default_rng(0)"


def tile(*sides):
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sides))


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.open([START]) as opened:
        yield opened.run_all()


@pytest.fixture
def show(notebook):
    """Runs a cell, which is deleted after the test: a short page is quick to lay out."""
    yield notebook.add
    problems, notebook.errors[:] = notebook.problems(), []
    notebook.keep_cells(1)
    assert not problems, "\n".join(problems)


def test_a_layout_names_wrapped_offsets_and_reads_pasted_rows(show):
    cell = show("viz.explore_layout('((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_8,_128))')")
    tip = cell.hover(6, 3)
    assert "offset 89" in tip and "The buffer: line from 64, plus 25" in tip
    cell.set("layout text", "ptr[32b](0x7f00) o (_2,_2):(_7,_1):\n  0.00e+00  nan\n  2.00e+00  3.00e+00\n")
    assert "offset 8" in cell.hover(1, 1)
    assert "give the element type" in cell.set("layout text", "S<3,4,3> o 0 o (8,64):(64,1)").text
    assert "offset 72" in cell.set("element", "bf16").hover(1, 0)


def test_the_algebra_brings_examples(show):
    assert "Count in groups of 4" in show("viz.explore_algebra()").set("operation", "upcast").text


def test_tiling(show):
    tiles = show("viz.tiling(kernels.GemmConfig('mma', tile=(64, 64, 64)), 256, 256, 256)")
    tiles.hover(1, 2, panel=2)
    assert [tiles.panel(i)["related"] for i in range(3)] == [4, 4, 1]


def test_gemm(show):
    view = show("viz.explore_gemm(*rng.standard_normal((2, 128, 128)).astype(np.float16))")
    assert "bank 4" in view.hover(1, 0, panel=2)
    assert "bank 0" in view.set("swizzle", "none").hover(1, 0, panel=2)
    assert "▸ wgmma, 64x64x64" in view.set("kernel", "wgmma").text
    assert view.output.bounding_box()["height"] < 740  # what a window of 900 pixels shows of a notebook
    assert "a block has at most" in view.set("stages", 8).set("tile", tile(128, 256, 64)).text


def test_tensor_memory(show):
    pair = show("viz.tensor_memory(layout.tcgen05_mma(128, 64, pair=True))")
    assert "lanes 80-95" in pair.hover(5, 1) and [pair.panel(i)["linked"] for i in (1, 2)] == [0, 1]
    bits = show("viz.instruction_descriptor(0x8400490)")
    assert "M is 128" in bits.hover(0, 0, panel=1) and bits.panel(0)["linked"] == 5


def test_a_tma_box(show):
    box = show("viz.explore_box()")
    assert "holds zero" in box.hover(8, 50) and box.panel(1)["linked"] == 1
    assert "2,048" in box.set("swizzle", "128 B").text
    assert "past the row's end" in box.set("copy", "store").hover(8, 45)
    assert "multiple of 16 bytes" in box.set("column", 28).text


def test_an_mbarrier(show):
    barrier = show("viz.explore_mbarrier('expect 512, copy, copy')").set("steps", "expect 256, copy")
    assert "value returns" in barrier.hover(4, 2)
    assert "value blocks" in barrier.set("arrivals", 2).hover(4, 2) and "agrees" in barrier.text


def test_a_descriptor(show):
    picture = show("viz.descriptor(layout.Descriptor(start=1024, leading=16, stride=1024, swizzle=128), rows=32)")
    assert "stride offset value 64 x 16 = 1,024 bytes" in picture.hover(0, 25)
    assert [picture.panel(i)["related"] for i in range(3)] == [14, 24 * 16, 24 * 2]
    assert "address 1168" in picture.hover(1, 0, panel=1)
    assert [(picture.panel(i)["linked"], picture.panel(i)["related"]) for i in (1, 2)] == [(8, 0), (1, 0)]
    tops = [panel.bounding_box()["y"] for panel in picture.output.locator(".wb-panel").all()]
    assert tops[0] < tops[1] == tops[2]


def test_a_pipeline(show):
    ring = show("viz.explore_pipeline()")
    assert "State 2:" in ring.press("Next").press("Next").text
    assert "State 0:" in ring.press("Back").press("Back").text
    assert "State 1: Producer starts load 0" in ring.click(0, 1, panel=1).text
    assert "state loading owner TMA" in ring.hover(0, 0)
    assert "pingpong" in ring.set("consumers", "ping-pong").text and "▸ 128x128, 3 stages, ping-pong" in ring.text


def test_a_cluster(show):
    cluster = show("viz.explore_cluster()")
    assert "mask for A 0b1100 mask for B 0b1010" in cluster.hover(1, 1)
    assert [cluster.panel(i)["related"] for i in range(3)] == [3, 2, 2]
    assert "mask for A 0b1010" in cluster.set("order", "column-major").hover(1, 1)


def test_budgets(show):
    assert "256 accumulator registers" in show("viz.explore_budget()").set("pingpong", True).text
    sm120 = show("viz.explore_sm120()").set("formats", "nvfp4").set("ping pong", True)
    assert "256 accumulator" in sm120.set("tile", tile(256, 128, 128)).text
    assert "but there is room for 128" in show("viz.explore_attention_budget()").set("queries", "192").text


def test_a_narrow_float(show):
    bits = show("viz.explore_float('e2m1')")
    assert "= 3" in bits.text
    assert "= 6" in bits.click(0, 2).text and "= -6" in bits.click(0, 0).text
    assert "e4m3, code 0xcc" in bits.set("type", "e4m3").text
    assert "e2m3, code 0x3c" in bits.set("type", "e2m3").text
    assert "= 2.5" in bits.set("nearest to", "2.6").text
    assert "e2m3 has no NaN" in bits.set("nearest to", "nan").text
    assert "set aside for NaN" in bits.set("type", "e5m2").text


def test_e2m1_in_bf16(show):
    assert "mantissa" in show("viz.e2m1_in_bf16()").hover(1, 9, panel=1)


def test_promotion(show):
    view = show("viz.explore_promotion()").set("data", "normal")
    view.output.locator(".js-plotly-plot", has_text="on normal data").wait_for()


def test_the_handover_in_attention(show):
    handover = show("viz.explore_handover()")
    assert "lane 5" in handover.hover(1, 2)
    assert handover.panel(1)["linked"] == 1 and handover.panel(1)["related"] == 16
    assert "384 of 512 elements must change lanes" in handover.set("element", "e4m3").text


def test_online_softmax(show):
    first, creeping, leaping = [3, *[0] * 15], sorted([1, 3, 4, 5] * 4), sorted([2, 2, 12, 13] * 4)
    softmax = show(f"viz.explore_softmax({[first, creeping, leaping]})")
    assert "the row max of 2 of 3 rows moved" in softmax.text
    assert "the row max of 1 of 3 rows moved" in softmax.set("headroom", 8).text


def test_the_shares_of_mla(show):
    view = show("viz.live(lambda shares=11: viz.mla_shares([700, 90, 260, 30, 400], shares), shares=range(1, 14))")
    assert "The longest share has 3 steps" in view.set("shares", 13).text


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("bytes-read", "lambda m, n, k, tile_m, tile_n: 2 * m * n * k * (tile_m + tile_n) // (tile_m * tile_n)"),
        ("gated", "'__device__ float epilogue(float x, float c, int, int) { return silu(x) * c; }'"),
        ("e2m1-to-bf16", "lambda c: (c & 8) << 12 | (c & 7) << 6"),
        ("most-keys", "lambda dim, registers: (registers - 32 - dim // 2) // 12 * 16"),
    ],
    ids=lambda text: text[:12],
)
def test_a_typed_answer_is_correct(show, name, answer):
    assert "Correct" in show(f"exercises.check({name!r}, {answer})").text


def test_za_tiles_across_a_change_to_the_dark_theme(notebook, show):
    """The tests after this one run in the dark."""
    tiles = show("viz.explore_za()")
    assert "ZA row 9" in tiles.set("tile", 1).hover(2, 3, panel=2)
    assert tiles.panel(1)["linked"] == 4
    notebook.theme("dark")
    assert "ZA row 17" in tiles.set("element", "Q").set("SVL", 512).hover(1, 0, panel=2)
    assert tiles.panel(1)["linked"] == 16


def test_outer_products(show):
    a, b = "rng.integers(-3, 4, (11, 3)).astype('f4')", "rng.integers(-3, 4, (3, 13)).astype('f4')"
    steps = show(f"viz.explore_outer_products({a}, {b}, svl=256, step=7)")
    assert "fmopa za3.s" in steps.text
    assert "fmopa za0.s" in steps.set("step", 8).text
    assert "before" in steps.hover(1, 1, panel=4)
    assert "SVL 128" in steps.set("SVL", 128).text
    assert "step 2" in steps.set("SVL", 512).set("kernel", "one-tile").text


def test_sme_kernels(show):
    survey = show("viz.explore_sme_kernels(256)")
    assert "65,536" in survey.text and "not a measurement" in survey.text
    assert "16,384" in survey.set("SVL", 1024).text and "not a measurement" not in survey.text


def test_a_blocks_scale(show):
    assert "2^1" in show("viz.explore_block()").set("rule", "rceil").text


def test_the_scales_of_sm120(show):
    scales = show("viz.explore_scales()").set("byte", 2).set("thread", 1)
    assert "lane 3 byte 3 m 8" in scales.hover(8, 1, panel=4)
    assert scales.panel(3)["linked"] == 1
    assert "byte selector is 0 or 2" in scales.set("byte", 1).text
    assert "offset 1552" in show("viz.explore_scale_tiles()").set("rows", 130).set("columns", 5).hover(129, 4, panel=1)
