"""Whatever a tooltip says of a layout, a bank or a fragment is so in the data behind it."""

from dataclasses import replace
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16
from tests.layout.support import any_layout
from workbench import layout, sim, viz
from workbench.kernels import banks, probes
from workbench.layout import ComposedLayout, Layout, Pointer, Swizzle
from workbench.viz.debug import requests
from workbench.viz.layouts import dumps
from workbench.viz.layouts.bank_maps import named_access

MMA = "SM80_16x8x16_F32F16F16F32_TN"


def tips(panel, random, count=12):
    """For some cells, each name in the tooltip with its values. The heading has the axes, and the body the fields."""
    rows, cols = panel.shape
    for row, col in [(rows - 1, cols - 1), *((random.randrange(rows), random.randrange(cols)) for _ in range(count))]:
        axes = (panel.rows, panel.row_names, row), (panel.cols, panel.col_names, col)
        tip = {axis: [names[at] if names else str(at)] for axis, names, at in axes if axis}
        for name, field in panel.fields.items():
            texts = [field.text(value) for value in np.ma.atleast_1d(panel[name][row, col]).compressed()]
            if texts and not name.startswith("_"):
                assert tip.setdefault(name, texts) == texts, f"{panel.title} has two readings of {name}"
        yield {name: [int(t) if t.lstrip("-").isdigit() else t for t in texts] for name, texts in tip.items()}


def wrapped(tip, name):
    return tip["line from"][0] + tip["plus"][0] if "plus" in tip else tip[name][0]


def index_of(tip, shown):
    """The index that the heading of a layout's cell names."""
    if shown.rank == 1:
        return wrapped(tip, "index")
    return tip["row"][0] + shown.extents[0] * tip["column"][0]


def layouts(random):
    for _ in range(60):
        plain = any_layout(random, 4, strides=(0, 1, 2, -3, 5, 16, 48))
        yield random.choice([plain, layout.make_layout(plain), ComposedLayout(plain, Swizzle(2, 1, 3), 700)])
    huge = "((64,100000)):((3,128))", "9999999:2", "(1000,1000):(0,1)", "((3,100),(7,50),90):((1,9),(2,0),5)"
    yield from map(layout.parse, huge)


def test_the_buffer_does_not_call_its_column_an_offset():
    cells, buffer = viz.explore_layout("((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_8,_128))").result[1].panels
    ((row, col),) = np.argwhere(buffer["offset"] == cells["offset"][6, 3])
    assert (buffer.rows, buffer.row_names[row], buffer.cols, col) == ("line from", "64", "plus", 25)


def test_layouts_and_their_buffers():
    random = Random(0)
    for shown in layouts(random):
        cells, buffer = viz.show(shown, buffer=True).panels
        cropped = cells["offset"].count() < shown.size
        assert cropped == ("the first" in cells.title) == ("shown" in buffer.title)
        for tip in tips(cells, random):
            if "offset" in tip:
                index = index_of(tip, shown)
                assert tip["offset"] == [shown(index)] and tip.get("index", [index]) == [index]
                if "row is" in tip:
                    assert layout.parse(tip["row is"][0]) == layout.idx2crd(tip["row"][0], shown.shape[0])
        for tip in tips(buffer, random):
            if "offset" in tip:
                assert tip["offset"] == [wrapped(tip, "offset")]
                assert cropped or tip["coordinates here"] == [len(shown.coords_of(tip["offset"][0]))]


@pytest.mark.parametrize("text", ["(5,7):(9,1)", "70:3", "(600,700):(1,600)"])
def test_tensors_and_what_a_kernel_gathered(text):
    random, shown = Random(1), layout.parse(text)
    (panel,) = viz.show(layout.Tensor(np.arange(shown.cosize) * 10, shown)).panels
    for tip in tips(panel, random):
        assert "offset" not in tip or tip["value"] == [10 * shown(index_of(tip, shown))]
    for panel in viz.gathered(probes.Gathered(shown.offsets(), ""), shown).panels:
        for tip in tips(panel, random):
            assert "offset" not in tip or tip["offset"] == [shown(index_of(tip, shown))]


@pytest.mark.parametrize("swizzle", [Swizzle(3, 3, 3), Swizzle(2, 0, -3), Swizzle(1, 2, 4)])
def test_swizzles(swizzle):
    for tip in tips(viz.show(swizzle).panels[0], Random(2)):
        before = ((tip["row"][0] << abs(swizzle.shift)) + tip["chunk"][0]) << swizzle.base
        assert (tip["offset before"], tip["offset after"]) == ([before], [swizzle(before)])


def check_memory(grid, op, addresses, random):
    """The panels of words: each is where its heading says, and has lanes that ask for it."""
    width = layout.request(op).width
    for panel in grid.panels:
        for tip in tips(panel, random, 40) if panel.cols == "bank" else ():
            if "byte address" in tip:
                (address,) = tip["byte address"]
                assert tip["bank"] == [address // 4 % 32]
                assert tip.get("line at byte", [address // 128 * 128]) == [address // 128 * 128]
                asking = [lane for lane, at in enumerate(addresses) if at >= 0 and at - 4 < address < at + width]
                lanes = tip.get("lane", [])
                assert set(lanes) <= set(asking) and lanes if "wavefront" in tip else lanes == asking


@pytest.mark.parametrize("seed", range(12))
def test_banks_of_a_tile_wherever_its_pointer_stands(seed):
    random = Random(seed)
    bits, start = random.choice([8, 16, 32]), random.choice([0, 16, 400])
    op = random.choice(["ld.b32 down columns", "st.b128 along rows", "ld.b64 along rows", "ldmatrix.x2"])
    swizzle = random.choice([None, layout.tma_swizzle(128, bits)])
    tile = ComposedLayout(Layout((16, 64), (random.choice([64, 80]), 1)), swizzle, 0, Pointer(bits, address=start))
    grid = viz.banks(tile, access=op, request=1)
    addresses = named_access(op, (16, 64), bits).addresses(tile)[1]
    for tip in tips(grid.panels[0], random):
        address = start + tile(tip["row"][0], tip["column"][0]) * bits // 8
        assert (tip["byte address"], tip["bank"]) == ([address], [address // 4 % 32])
    check_memory(grid, op.split()[0], addresses, random)


def test_the_swizzle_explorer_does_not_call_a_lines_start_a_words_address():
    grid = viz.explore_swizzle(swizzle=(3, 3, 3)).result[1]
    tile = layout.parse("Sw<3,3,3> o (16,64):(64,1)")
    check_memory(grid, "ldmatrix.x4", layout.Access.matrices("ldmatrix.x4", (16, 64)).addresses(tile, 16)[0], Random(3))


def test_a_tile_of_one_mode_counts_its_chunks_past_the_wrap_and_a_cropped_one_says_so():
    _, memory = viz.banks("256:1", "f16").panels
    assert memory[memory.color].ravel()[::4].tolist() == list(range(32))
    assert "only the elements" in viz.banks("(512,512):(512,1)", "fp8").caption
    with pytest.raises(ValueError, match="outside the part"):
        viz.banks("(512,512):(512,1)", "fp8", "ld.b128 along rows", request=400)


@pytest.mark.parametrize("width", [1, 4, 8, 16])
def test_requests_to_shared_and_global_memory(width):
    random = Random(width)
    addresses = np.array([width * random.randrange(90) for _ in range(32)])
    active, op = np.array([random.random() < 0.8 for _ in range(32)]), f"st.b{8 * width}"
    pattern = sim.Pattern("shared", op, width, addresses, active, 1, 1, 0, 0, "", op)
    check_memory(requests.request(pattern), op, np.where(active, addresses, -1), random)
    (panel,) = requests.request(replace(pattern, space="global")).panels
    for tip in tips(panel, random, 100):
        at = tip["line at byte"][0] + tip[panel.cols][0] * min(width, 4)
        asking = np.flatnonzero(active & (addresses <= at) & (at < addresses + width)).tolist()
        assert tip.get("lane", []) == asking and tip.get("byte offset", [at]) == [at]
        assert tip.get("sector") == ([at // 32] if at // 32 in addresses[active] // 32 else None)


def test_fragments_of_any_instruction():
    random = Random(4)
    for name in random.sample(layout.atom_names("mma.sync"), 12) + random.sample(layout.atom_names("x8x RS"), 4):
        mma = layout.tiled_mma(name, random.choice([(1, 1, 1), (2, 2, 1), (1, 2, 2)]))
        for operand in [each for each in mma.operands if each != "B" or "wgmma" not in mma.ptx]:
            axes = "nk" if operand in ("B", "SFB") else "mn" if operand == "C" else "mk"
            for panel in viz.fragments(mma, operand).panels:
                for tip in tips(panel, random, 3):
                    owners = mma.owners(operand, *(tip[axis][0] for axis in axes))
                    said = list(zip(tip["thread"], tip["value"], strict=True))
                    assert said[0] in owners if panel.rows == "thread" else said == owners
                    assert tip["register"] == [value // mma.values_per_register(operand) for _, value in said]


def test_owners_past_the_limit_are_counted_and_addresses_are_no_registers():
    assert "first 32 of its 64" in viz.fragments(layout.tiled_mma(MMA, (64, 1, 1)), "B").caption
    for panel in viz.fragments("ldmatrix.x4", "SRC").panels:
        assert "register" not in panel.fields and "Registers" not in panel.title


def test_a_kernels_stray_value_is_given_to_no_element():
    mma = layout.atom(MMA)
    held = mma.tv("C").offsets()
    held[0, 0] = 5000
    grid = viz.holders(SimpleNamespace(held={"C": held}, where=""), mma, "C")
    found = grid.panels[1]["thread"]
    assert found[0, 0] is np.ma.masked and found[15, 7] == 31 and "1 of the kernel's" in grid.caption


def test_an_element_that_nobody_moved_has_no_mover():
    run = probes.partition("(4,8):(8,1)", (4, 4), "(2,2):(2,1)")
    run.visits[1, 2] = 0
    for panel in viz.movers(run).panels:
        for tip in tips(panel, Random(5), 100):
            at = tip["row"][0], tip["column"][0]
            moved = [run.predicted[1][at]] if at != (1, 2) or panel.title == "Predicted" else None
            assert tip.get("thread") == moved


def test_a_dump_compares_every_element_of_a_chunk():
    dump = banks.round_trip(16, 64, Swizzle(3, 3, 3), simulate=True)
    for tip in tips(dumps.memory_dump(dump).panels[1], Random(6)):
        first = dump.shared[64 * tip["line"][0] + 8 * tip["chunk of the line"][0]]
        assert first == banks.UNWRITTEN or (tip["row"], tip["chunk"]) == ([first // 64], [first % 64 // 8])
    dump.shared[[67, 68]] = dump.shared[[68, 67]]
    assert np.argwhere(dumps.memory_dump(dump).panels[1].marked).tolist() == [[1, 0]]


def test_a_comparison_counts_the_cells_that_it_outlines():
    generator = np.random.default_rng(7)
    a, b = generator.integers(0, 3, (2, 9, 11))
    grid = viz.compare(a, b)
    assert grid.caption.startswith(f"{(a != b).sum()} of 99") and np.array_equal(grid.panels[0].marked, a != b)
    for values, panel in zip((a, b), grid.panels, strict=True):
        assert all(tip["value"] == [values[tip["row"][0], tip["column"][0]]] for tip in tips(panel, Random(7)))


@pytest.mark.parametrize(("selector", "at"), [(0, (0, 0)), (1, (1, 1))])
def test_a_piece_of_a_sparse_matrix_keeps_the_matrixs_own_numbering(selector, at):
    w = wb.prune(np.random.RandomState(0).randint(1, 99, (32, 128)).astype(BF16))
    stored = wb.compress(w).values
    for panel in viz.sparse_metadata(w, selector, at).panels:
        for tip in tips(panel, Random(8), 30):
            if "value" in tip:
                assert tip["value"] == [w[tip["row"][0], tip["column"][0]]]
            if panel.title == "What is stored of it":
                assert tip["value"] == [stored[tip["row"][0], tip[panel.cols][0]]]


@pytest.mark.parametrize("tiler", ["(2,3)", "<2:2,3:1>", "(4,1)", "4:2"])
def test_a_divide_puts_each_offset_in_the_same_tile_on_both_sides(tiler):
    whole, divided = (
        {tip["offset"][0]: tip["tile"][0] for tip in tips(panel, Random(3))}
        for panel in viz.divided("(4,6):(9,1)", tiler).panels
    )
    shared = whole.keys() & divided.keys()
    assert len(shared) > 4 and all(whole[offset] == divided[offset] for offset in shared)


@pytest.mark.parametrize(
    ("matrix", "tiler", "told"),
    [
        ("(4,6):(6,1)", "(3,3)", "hang over"),
        ("", "(2,3)", "The matrix is a layout"),
        ("(4,6)", "2,3", "A tiler is like"),
    ],
)
def test_a_bad_divide_says_which_argument_to_change(matrix, tiler, told):
    with pytest.raises(ValueError, match=told):
        viz.divided(matrix, tiler)
