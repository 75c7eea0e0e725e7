import re
from pathlib import Path

import nbformat
import numpy as np
import pytest

from workbench import kernels, viz
from workbench.kernels import GemmConfig, hopper
from workbench.layout import Descriptor
from workbench.profiling import stamps
from workbench.runtime import toolkit
from workbench.viz import descriptors, pipelines

ROOT = Path(__file__).parents[2]
SMALL = GemmConfig(tile=(128, 64, 64), stages=2, persistent=True)


def texts(panel, name):
    rows, cols = panel.shape
    return [[panel.fields[name].cell_text(row, col) for col in range(cols)] for row in range(rows)]


@pytest.mark.parametrize("major", ["K", "MN"])
@pytest.mark.parametrize("swizzle", [0, 32, 128])
def test_a_descriptor_shows_what_wgmma_reads(major, swizzle):
    descriptor = kernels.SharedTile.for_wgmma(32, 64, major, swizzle).descriptor(2048)
    read = hopper.read_operand(descriptor, 32, major, simulate=True)
    bits, operand, memory = viz.descriptor(descriptor, 32, major=major).panels
    assert int("".join(map(str, bits["_digit"].ravel())), 2) == read.bits
    np.testing.assert_array_equal(operand["address"], read.found)
    for line, chunk in np.argwhere(~memory["first row"].mask):
        row, k = memory["first row"][line, chunk], memory["first k"][line, chunk]
        assert read.found[row, k] == int(memory.row_names[line]) + 16 * chunk


def test_each_field_lights_the_elements_that_it_places():
    def lit(descriptor, field):
        return (
            (viz.descriptor(descriptor, 16).panels[1]["_field"] == descriptors.FIELDS.index(field))
            .any(axis=2)
            .filled(False)
        )

    row, k = np.indices((16, 16))
    plain, swizzled = Descriptor(1024, 128, 256), Descriptor(1024, 16, 1024, 128)
    np.testing.assert_array_equal(lit(plain, "start"), (row == 0) & (k < 8))
    np.testing.assert_array_equal(lit(plain, "leading offset"), k >= 8)
    np.testing.assert_array_equal(lit(plain, "stride offset"), row >= 8)
    np.testing.assert_array_equal(lit(swizzled, "swizzle"), row % 8 > 0)
    assert not lit(swizzled, "leading offset").any() and not lit(plain, "swizzle").any()


@pytest.mark.parametrize(
    "text",
    [
        "0x4000004000010040",
        " 0X4000'0040'0001'0040ULL;",
        "4000004000010040",
        "0x40000040_00010040",
        "4611686293305360448",
    ],
)
def test_a_descriptor_as_people_paste_it(text):
    assert descriptors.read(text) == Descriptor(1024, 16, 1024, 128)


def test_the_descriptor_explorer_names_what_cannot_be():
    view = viz.explore_descriptor()
    assert view.set(element="e4m3")[1].panels[1].shape == (32, 32)
    view.set(major="MN")
    assert "16-bit" in view.error
    view.set(major="K", bits="<b>desc</b>")
    assert "64-bit number" in view.error


@pytest.mark.parametrize("order", ["row-major", "column-major"])
def test_a_cluster_shows_what_its_blocks_report(order):
    blocks, a, b = viz.cluster(2, 3, order).panels
    found = hopper.multicast(hopper.Cluster(2, 3, order), simulate=True)
    for rank, (m, n) in enumerate(found.places):
        assert blocks["block"][m, n] == rank
        assert tuple(int(texts(blocks, f"mask for {name}")[m][n], 2) for name in "AB") == found.masks[rank]
        assert (a["block"][m].tolist(), b["block"][:, n].tolist()) == found.senders[rank]


def test_the_bytes_of_a_square_cluster():
    text = repr(viz.explore_cluster((128, 128, 64)).result[0])
    assert "fetches: 16,384" in text and "expects: 32,768" in text and "kernel: agrees" in text


def test_a_box_shows_what_tma_loads():
    box = hopper.Box((10, 20), (8, 16), (-2, 8), 64)
    found, (_, shared) = hopper.load_box(box, simulate=True).found, viz.tma_box(box).panels
    holds = np.array(texts(shared, "holds"))
    np.testing.assert_array_equal(holds == "zero", found == 0)
    np.testing.assert_array_equal(holds == "not copied", found == hopper.UNTOUCHED)
    elements = np.char.startswith(holds, "chunk")
    np.testing.assert_array_equal(found[elements], (1 + 20 * shared["matrix row"] + shared["matrix column"])[elements])


def test_a_box_shows_what_tma_stores():
    box = hopper.Box((10, 20), (8, 16), (4, 16), 32)
    found, (matrix, _) = hopper.store_box(box, simulate=True).found, viz.tma_box(box, store=True).panels
    holds = np.array(texts(matrix, "holds"), str)[:10]
    assert (holds == "written past the row's end").sum() == (found[:, 20:] != hopper.UNTOUCHED).sum() == 6 * 4
    written = found != hopper.UNTOUCHED
    np.testing.assert_array_equal(matrix["offset"][:10][written], found[written])


def test_a_barrier_shows_which_waits_return():
    steps = "expect 512, arrive, copy, copy, arrive"
    shown = np.array(texts(viz.mbarrier(steps, 2).panels[0], "value"))
    np.testing.assert_array_equal(shown[4:].T == "returns", hopper.run_barrier(steps, 2, simulate=True).found)
    assert shown[3].tolist() == ["0", "512", "512", "256", "0", "0"]


def test_stepping_through_a_pipeline():
    view = viz.pipeline(SMALL)
    assert texts(view.result[1].panels[0], "state") == [["empty", "empty"]]
    sentence, grid = view.set(moment=1)
    assert "expect 24,576 bytes" in repr(sentence)
    assert texts(grid.panels[0], "owner") == [["TMA", "producer"]]
    grid.on_click(grid.panels[1], 0, 5)
    assert view.values == {"moment": 5}
    assert texts(view.result[1].panels[0], "state") == [["reading", "loading"]]
    assert texts(view.result[1].panels[0], "phase of full") == [["1", "0"]]


def test_a_shorter_pipeline_takes_the_step_back():
    view = viz.explore_pipeline()
    view.controls["moment"].go(10**6)
    longer = view.values["moment"]
    view.set(steps=1, tiles=1)
    assert view.error is None and 0 < view.values["moment"] == view.controls["moment"].last < longer


def test_a_long_history_comes_a_page_at_a_time():
    history = hopper.trace_gemm(SMALL.but(stages=7), steps=20, tiles=2)
    ring, stages, _ = pipelines.picture(history, pipelines.PAGE_MOMENTS + 3).panels
    assert ring["stage"].count() == 7 and stages.col_names[0] == str(pipelines.PAGE_MOMENTS)
    assert np.flatnonzero(stages.marked[0]).tolist() == [3]


def test_stamps_are_drawn_to_scale_and_labelled():
    history = hopper.history(stamps.recorded("persistent"))
    grid = viz.pipeline({"one": history}, -1).result[1]
    drawn = np.array(texts(grid.panels[2], "activity"))[1]
    assert abs((drawn == "store").mean() - history.cycles("consumer 0")["store"] / history.moments[-1].time) < 0.02
    assert "Recorded" in grid.caption and grid.panels[2].cols == "cycle"


def test_a_budget_outlines_the_excess():
    registers, shared, waves = viz.budget((128, 256, 64), stages=4).panels
    assert not registers.marked.any() and not shared.marked.any() and waves["piece of work"].count() == 512
    registers, shared = viz.budget((128, 256, 64), stages=5).panels
    assert shared.marked.sum() == 5 * 48 + 1 - 227
    assert viz.budget((128, 256, 64), (2**30, 2**30, 64)).panels[2].shape == (24, 132)


@pytest.mark.parametrize("text", ["1536x2112x64", "(1536, 2112, 64)", " 1536 \N{MULTIPLICATION SIGN} 2112 X 64"])
def test_the_budget_reads_a_problem_as_typed(text):
    assert "used: 100%" in repr(viz.explore_budget().set(problem=text, tile_n=192)[0])


def test_bands_shrink_what_a_wave_reads():
    plain, banded = (viz.tile_order(GemmConfig(tile=(128, 256, 64), band=band), 8192, 8192) for band in (1, 16))
    assert "640 rows of A and 8,192 columns" in plain.caption
    assert "2,048 rows of A and 2,304 columns" in banded.caption


def test_what_the_lessons_call_cutlass_names_are_in_its_headers():
    (include,) = (folder for folder in toolkit.header_dirs() if (folder / "cute").is_dir())
    headers = [*include.rglob("*sm90*.hpp"), *include.glob("cutlass/arch/*")]
    text = "".join(path.read_text("utf-8") for path in headers if "_ext" not in path.name)
    names = set()
    for path in (path for number in ("08", "09", "10", "11") for path in ROOT.glob(f"notebooks/{number}_*.ipynb")):
        (section,) = (cell.source for cell in nbformat.read(path, 4).cells if "| Here | CUTLASS |" in cell.source)
        table = section.partition("| Here | CUTLASS |")[2].partition("\n\n")[0]
        for row in table.splitlines()[2:]:
            names |= set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", row.split("|")[2]))))
    assert len(names) > 40
    assert names - set(re.findall(r"\w+", text)) == set()
