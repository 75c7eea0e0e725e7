import json
from pathlib import Path

import numpy as np
import pytest

from workbench import layout, viz
from workbench.layout import Access
from workbench.viz.bundles import GRID
from workbench.viz.grid.scene import encode
from workbench.viz.grid.sizes import label_font

MMA = "SM80_16x8x16_F32F16F16F32_TN"
RECORDED = Path(__file__).parents[1] / "data" / "h100" / "wavefronts.jsonl"


@pytest.mark.parametrize(
    "text",
    ["(4,8):(8,1)", "((2,2),(4,2)):((1,8),(2,16))", "(2,3,4):(0,-1,5)", "Sw<3,3,3> o (8,64):(64,1)", "40:3", "1"],
)
def test_each_cell_shows_the_offset_of_its_index(text):
    shown = layout.as_layout(text)
    (panel,) = viz.show(text).panels
    assert sorted(panel["index"].compressed()) == list(range(shown.size))
    assert panel["offset"].compressed().tolist() == [shown(index) for index in panel["index"].compressed().tolist()]


def test_nested_modes_show_their_coordinates_and_blocks():
    (panel,) = viz.show("((2,2),(4,2)):((1,8),(2,16))").panels
    assert (panel.fields["row is"].cell_text(3, 6), panel.fields["column is"].cell_text(3, 6)) == ("(1,1)", "(2,1)")
    assert panel.blocks == (2, 4)


def test_the_buffer_shows_gaps_and_repeats():
    _, buffer = viz.show("(2,3):(0,2)", buffer=True).panels
    assert buffer["coordinates here"].tolist() == [[2, 0, 2, 0, 2]]
    assert buffer.faded.tolist() == [[False, True, False, True, False]]


@pytest.mark.parametrize(
    "text",
    ["(1000000,1000000):(1000000,1)", "Sw<3,3,3> o ((8,100000),(64,4096)):((64,512),(1,51200000))", "(3,9999999)"],
)
def test_a_huge_layout_shows_its_corner(text):
    whole = layout.as_layout(text)
    (panel,) = viz.show(whole).panels
    rows, cols = panel.shape
    assert f"the first {rows} x {cols}" in panel.title
    assert panel["offset"][-1, -1] == whole(rows - 1, cols - 1)


def test_a_ragged_tensor_has_no_values_past_its_buffer():
    (panel,) = viz.show(layout.Tensor(np.arange(5) * 10, "(2,3):(3,1)")).panels
    assert panel["value"].tolist() == [[0, 10, 20], [30, 40, None]]


@pytest.mark.parametrize(
    "thing",
    [
        layout.Layout((4, 8)),
        layout.parse("(4,4):(1@0,1@1)"),
        layout.smem_atom("K", 128, 16),
        layout.Swizzle(2, 0, -3),
        layout.Tensor(np.eye(3)),
        layout.atom(MMA),
        layout.atom("SM90_64x256x16_F32BF16BF16_SS"),
        layout.atom("stmatrix.x2.trans"),
        layout.atom("UniversalCopy<uint128_t>"),
        layout.tiled_mma(MMA, (2, 2, 1)),
        layout.tiled_copy(layout.atom("UniversalCopy<uint128_t>"), "(16,8):(8,1)", "(1,8)"),
        layout.explain("logical_divide", "24:1", "4:2"),
        layout.explain("composition", "(6,2):(1,7)", "(3,2):(2,3)"),
    ],
    ids=lambda thing: repr(thing)[:30],
)
def test_everything_displays_itself(thing):
    bundle = thing._repr_mimebundle_()
    assert set(bundle) == {GRID, "image/svg+xml", "text/plain"}
    assert bundle["text/plain"] == repr(thing)


def test_what_cannot_be_drawn_shows_its_text_and_the_reason():
    assert "No picture" in layout.Swizzle(12, 0, 20)._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize("warps", [(1, 1, 1), (2, 2, 1), (1, 4, 2)])
def test_a_fragment_map_has_every_owner(warps):
    mma = layout.tiled_mma(MMA, warps)
    for operand, panel in zip("ABC", viz.fragments(mma).panels, strict=True):
        thread, value = (panel[name].reshape(*panel.shape, -1) for name in ("thread", "value"))
        for row, col in [(0, 0), (9, 5), (panel.shape[0] - 1, panel.shape[1] - 1)]:
            owners = mma.owners(operand, *((col, row) if operand == "B" else (row, col)))
            assert list(zip(thread[row, col].compressed(), value[row, col].compressed(), strict=True)) == sorted(owners)


@pytest.mark.parametrize("operand", "ABC")
def test_an_element_is_linked_to_its_register(operand):
    tile, registers = viz.fragments(MMA, operand).panels
    for (thread, value), element in np.ndenumerate(registers["_element"]):
        ((row, col),) = np.argwhere(tile["_element"] == element)
        assert (tile["thread"][row, col], tile["value"][row, col]) == (thread, value)
        assert registers.label_at(thread, value) == [f"{row},{col}"]


@pytest.mark.parametrize(
    ("atom", "operand"), [(layout.atom("SM90_64x64x16_F32F16F16_SS"), "C"), (layout.tiled_mma(MMA, (2, 8, 2)), "B")]
)
def test_an_operand_too_large_for_labels_has_a_corner_with_them(atom, operand):
    grid = viz.fragments(atom, operand)
    whole, _, corner = grid.panels
    assert [bool(label_font(frame.panel, frame.cell)) for frame in grid.frames[::2]] == [False, True]
    for name in ("thread", "value", "_element"):
        assert corner[name].tolist() == whole[name][:16, :16].tolist()


def test_operands_in_shared_memory_are_not_given_owners():
    assert "reads A and B from shared memory" in viz.fragments("SM90_64x8x16_F32F16F16_SS").caption
    assert len(viz.fragments(layout.tiled_mma("SM90_64x8x16_F32F16F16_SS", (2, 2, 1))).panels) == 1
    with pytest.raises(ValueError, match="reads B from shared memory"):
        viz.fragments("SM90_64x8x16_F32F16F16_RS", "B")


def test_a_picture_has_a_row_for_each_wavefront_that_an_h100_took():
    for record in map(json.loads, RECORDED.read_text().splitlines()):
        _, wavefronts = viz.wavefronts(record["op"], record["addresses"]).panels
        assert wavefronts.shape == (record["wavefronts"], 32), record


@pytest.mark.parametrize(("element", "size"), [("fp8", 1), ("bf16", 2), ("f32", 4), ("f64", 8)])
def test_an_element_is_linked_to_the_words_that_hold_it(element, size):
    shared = layout.parse("Sw<2,4,2> o (8,32):(48,1)")
    tile, memory, _ = viz.banks(shared, element, "ld.b128 down columns", request=0).panels
    for row, col in [(0, 0), (3, 17), (7, 31)]:
        address = shared(row, col) * size
        assert (tile["byte address"][row, col], tile["bank"][row, col]) == (address, address // 4 % 32)
        units = memory["_unit"].reshape(*memory.shape, -1).filled(-1)
        linked = np.isin(units, tile["_unit"][row, col]).any(axis=2)
        assert memory["byte address"][linked].tolist() == list(range(address // 4 * 4, address + size, 4))


def test_a_request_picks_out_its_lanes_and_conflicts():
    tile, memory, _ = viz.banks("(32,32):(32,1)", "f32", Access.columns("ld.b32", (32, 32), "f32"), request=5).panels
    assert tile["lane"][:, 5].tolist() == list(range(32))
    assert (~tile.faded).sum() == 32
    assert np.argwhere(memory.marked).tolist() == [[line, 5] for line in range(1, 32)]


def test_memory_shows_where_a_swizzle_puts_each_chunk():
    _, memory = viz.banks(layout.smem_atom("K", 128, 16)).panels
    assert memory[memory.color][:, ::4].tolist() == [[chunk ^ row for chunk in range(8)] for row in range(8)]


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_registers_name_the_elements_that_they_receive(trans):
    tile, registers, _ = viz.banks("Sw<3,3,3> o (16,64):(64,1)", 16, f"ldmatrix.x4{trans}", 1, registers=True).panels
    # Request 1 is the block at column 16. Lane 6 has row 1, columns 4 and 5 of each matrix, or their transposes.
    row, col = (13, 17) if trans else (9, 21)
    assert (registers["row"][6, 3], registers["column"][6, 3]) == (row, col)
    assert (tile["thread"][row, col], tile["register"][row, col]) == (6, 1)


def test_a_view_of_128_by_64_is_small():
    grid = viz.banks("Sw<3,3,3> o (128,64):(64,1)", "bf16", "ldmatrix.x4")
    scene = encode(grid)
    assert len(scene.pop("buffer")) + len(json.dumps(scene)) + len(grid.svg()) < 70_000
