import re

import numpy as np
import pytest

from workbench import kernels, layout, viz
from workbench.viz.grid.scene import encode

EXPLORERS = ["explore_layout", "explore_algebra", "explore_swizzle", "explore_mma", "explore_ldmatrix"]


def settings(control):
    return [value for _, value in control.options] if hasattr(control, "options") else [True, False]


@pytest.mark.parametrize("name", EXPLORERS)
def test_every_setting_of_every_control_gives_a_picture_or_a_sentence(name):
    view = getattr(viz, name)()
    start, drawn = view.values, 0
    assert view.error is None
    for key, control in view.controls.items():
        for value in (
            ["", "(4,", "<b>", "0", "Sw<3,3,3>"]
            if isinstance(start[key], str) and "options" not in dir(control)
            else settings(control)
        ):
            view.set(**start | {key: value})
            if view.error is None:
                drawn += any(encode(part)["panels"] for part in view._parts if isinstance(part, viz.Grid))
            else:
                assert "array" not in view.error and "operands could not" not in view.error, (key, value, view.error)
    assert drawn >= 5


def test_the_swizzle_explorer_counts_and_names_the_tma_mode():
    view = viz.explore_swizzle()
    assert "whole tile: 128\nwithout conflicts: 16" in repr(view.result[0])
    assert repr(view.set(B=3)[0]).splitlines()[1::3] == ["wavefronts, whole tile: 16", "TMA's swizzle: 128 bytes"]
    assert repr(view.set(B=0, padding=8)[0]).splitlines()[1::2] == ["wavefronts, whole tile: 16", "bytes: 2,304"]
    assert view.set(padding=1) is None and "aligned to 16 bytes" in view.error


def test_an_explorer_starts_at_settings_outside_its_usual_ones():
    view = viz.explore_swizzle((24, 48), "f16", (1, 3, 9), "st.b8 along rows", padding=24)
    assert "whole number" in view.error
    assert view.set(access="ld.b32 along rows")[1].panels[0].shape == (24, 48)


def test_each_operation_has_an_example_and_leaves_the_readers_own_operands():
    view = viz.explore_algebra()
    start, names = view.values, settings(view.controls["operation"])
    assert set(names) == set(layout.OPERATIONS) - {"local_tile", "local_partition"}
    for name in [*names, *reversed(names)]:
        view.controls["operation"].value = name
        operands = [text for text in (view.values["A"], view.values["B"]) if text]
        assert view.result[0].panels[-1].title == f"result = {layout.OPERATIONS[name](*map(layout.parse, operands))}"
    for name in names:
        assert viz.explore_algebra(name).error is None and view.set(**start | {"operation": name})
    view.set(operation="zipped_divide", A="(6,6):(1,6)", B="(3,3)")
    assert view.set(operation="upcast") is None and "An example of upcast: A = " in view.error
    assert (view.values["A"], view.values["B"]) == ("(6,6):(1,6)", "(3,3)")
    assert view.set(operation="composition", A="Sw<3,3,3>", B="(8,64):(64,1)")[0].panels[1]["offset"][1, 0] == 72


def test_the_dsls_print_of_a_swizzled_tile_is_asked_for_its_element_type():
    text = "S<3,4,3> o 0 o (8,64):(64,1)"
    view = viz.explore_layout(text)
    assert view.result is None and "element type" in view.error
    assert [view.set(element=name)[1].panels[0]["offset"][1, 0] for name in ("bf16", "fp8")] == [72, 64]
    assert view.set(layout_text="Sw<3,3,3> o (8,64):(64,1)")[1].panels[0]["offset"][1, 0] == 72
    assert "element type" in viz.explore_algebra("coalesce", text).error
    assert [panel["offset"][1, 0] for panel in viz.show(text).panels] == [64, 72, 72]
    assert viz.banks(text, "bf16").panels[0]["byte address"][1, 0] == 144
    assert "std::cout" in viz.explore_layout("Sw<3,4,3> o _0 o (_8,_64):(_64,_1)").result[1].caption
    assert "swizzle out" in viz.show("tensor(raw_ptr(0x400: f16, smem, align<1024>) o (8,64):(64,1), data=").caption


@pytest.mark.parametrize("text", ["SM90::GMMA::Layout_K_SW128_Atom<half_t>", "tiled_mma.sA: Sw<3,3,3> o (8,64):(64,1)"])
def test_a_layout_is_not_taken_for_an_atom_by_its_label(text):
    assert viz.explore_layout(text).result[1].panels[0]["offset"][1, 0] == 72


def test_a_buffer_that_is_left_out_is_said_to_be():
    assert "buffer is left out" in viz.explore_layout("(2,2):(1,100000)").result[1].caption


def test_a_divide_is_coloured_by_tile_and_a_product_by_copy():
    view = viz.explore_algebra("zipped_divide", "(4,4):(4,1)", "(2,2)")
    assert view.result[0].panels[0]["tile"].tolist() == [[0, 0, 2, 2], [0, 0, 2, 2], [1, 1, 3, 3], [1, 1, 3, 3]]
    raked = view.set(operation="raked_product", A="(2,2):(1,2)", B="(2,1):(1,0)")[0].panels[-1]
    assert raked["copy"].tolist() == [[0, 0], [1, 1], [0, 0], [1, 1]]
    assert view.set(operation="composition", A="(6,2):(1,7)", B="(3,2):(2,3)") is None
    assert "(2,1)" in view.error


def test_a_block_is_related_to_the_strips_that_it_reads():
    a, b, c = viz.tiling(kernels.GemmConfig("mma", (64, 32, 64)), 128, 96, 256).panels
    block = c["block"][1, 2]
    assert np.argwhere((a["block"] == block).any(axis=2)).tolist() == [[1, step] for step in range(4)]
    assert np.argwhere((b["block"] == block).any(axis=2)).tolist() == [[step, 2] for step in range(4)]


def test_the_gemm_explorer_runs_each_setting_and_charts_it():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64)).astype(np.float16)
    view = viz.explore_gemm(a, b)
    before = [panel.title for panel in view.result[1].panels]
    chart, grid, figures = view.set(kernel="wgmma", tile=(128, 128, 64), stages=3, swizzle=64)
    assert "simulator" in repr(figures) and 0 < float(re.search(r"largest error: (.*)", repr(figures))[1]) < 2**-6
    assert before[0] == "Tile: A is read 4x, and B 4x" and before[2] == "Swizzle: 8 rows take 1 pass"
    assert [panel.title for panel in grid.panels[:2]] == [
        "Tile: A is read 2x, and B 2x",
        "Stages: an SM holds 1 block",
    ]
    assert grid.panels[2]["byte address"][2, 0] == 128 + 16
    assert "room for 2 blocks" in grid.caption
    rows = repr(chart).splitlines()[1:-1]
    assert [row.split(": ")[0] for row in rows] == [
        "mma, 64x64x64, 3 stages",
        "▸ wgmma, 128x128x64, 3 stages, swizzle 64",
        "cuBLAS",
    ]
    assert view.set(tile=(128, 256, 64), stages=8) is None and "shared memory" in view.error
