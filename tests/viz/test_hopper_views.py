import itertools
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest

from workbench import kernels, viz
from workbench.kernels import GemmConfig, hopper
from workbench.kernels.teaching.hopper.budgets import SM_REGISTERS
from workbench.layout import Descriptor
from workbench.profiling import stamps
from workbench.runtime import toolkit
from workbench.viz.hopper import capacity, descriptors, pipelines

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
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (4, 1), (4, 4)], ids=str)
def test_a_cluster_shows_what_its_blocks_report(shape, order):
    blocks, a, b = viz.cluster(*shape, order).panels
    found = hopper.multicast(hopper.Cluster(*shape, order), simulate=True)
    for rank, (m, n) in enumerate(found.coords):
        assert blocks["block"][m, n] == rank
        assert tuple(int(texts(blocks, f"mask for {name}")[m][n], 2) for name in "AB") == found.masks[rank]
        assert (int(texts(a, "mask")[m][n], 2), int(texts(b, "mask")[m][n], 2)) == found.masks[rank]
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
    ring, stages, *_ = pipelines.picture(history, pipelines.PAGE_STATES + 3).panels
    assert ring["stage"].count() == 7 and stages.col_names[0] == str(pipelines.PAGE_STATES)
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


@pytest.mark.parametrize("config", [SMALL, SMALL.but(stages=3, pingpong=True, cluster=(2, 2), store="tma")], ids=str)
def test_every_tip_of_a_pipeline_is_that_of_its_state(monkeypatch, config):
    history = hopper.trace_gemm(config, steps=2, tiles=3)
    monkeypatch.setattr(pipelines, "NUMBERED_COLUMNS", 0)  # so that the tiles have their panel
    _, stages, roles, tiles = pipelines.picture(history, 0).panels
    shown = {name: np.array(texts(panel, name)).T.tolist() for panel in (stages, roles) for name in panel.fields}
    for index, state in enumerate(history.moments):
        ring = pipelines.picture(history, index).panels[0]
        right = {
            "state": [stage.state for stage in state.stages],
            "owner": [stage.owner for stage in state.stages],
            "phase of full": [str(stage.full_phase) for stage in state.stages],
            "phase of empty": [str(stage.empty_phase) for stage in state.stages],
            "tile": [None if stage.load is None else str(stage.load // 2) for stage in state.stages],
            "step": [None if stage.load is None else str(stage.load % 2) for stage in state.stages],
        }
        for name, values in right.items():
            assert shown[name][index] == texts(ring, name)[0] == values
        for row, role in enumerate(history.roles):
            blocked = [str(wait).replace("`", "") for wait in state.waits.get(role, ()) if not wait.over]
            assert shown["activity"][index][row] == state.doing.get(role)
            assert shown["waits on"][index][row] == (" and ".join(blocked) or None)
            assert tiles["tile"].tolist()[row][index] == (state.loads[role] // 2 if role in state.loads else None)
        for row, block in enumerate(history.other_blocks, len(history.roles)):
            assert (shown["activity"][index][row] is not None) == (block in state.actors)
    assert [name.strip() for name in roles.row_names[3:]] == ["block 1", "block 2"] * (config.cluster_size > 1)


def test_the_stepper_names_the_drain_and_the_wait_for_a_turn():
    view = viz.explore_pipeline()
    view.set(consumers=True, cluster=(2, 1))
    notes = "\n".join(repr(view.set(moment=index)[1]) for index in range(view.controls["moment"].last + 1))
    assert re.search(r"Producer waits on `empty\[\d\]` with parity \d, to drain the ring", notes)
    assert "Waiting: producer on `empty[0]` with parity 0; consumer 1 on `named barrier 2`." in notes
    assert "Block 1 multicasts a share of load 4 (tile 1, step 0)" in notes


def test_no_setting_of_a_pipeline_is_dropped():
    paired = SMALL.but(cluster=(2, 1))
    grid = viz.pipeline(paired, block=1, steps=3).result[1]
    assert grid.panels[2].row_names[-1].strip() == "block 0" and grid.panels[1]["step"].max() == 2
    split = hopper.trace_gemm(SMALL.but(split_k=2, transposed=True), steps=1, tiles=1)
    assert "split_k 2, transposed" in split.where and len(split.tiles) == 2
    for draw in (
        lambda: viz.pipeline(paired, block=2),
        lambda: viz.pipeline(split, block=1),
        lambda: viz.pipeline(stamps.recorded("persistent"), steps=3),
        lambda: viz.explore_pipeline(10**6),
    ):
        with pytest.raises(ValueError):
            draw()


@pytest.mark.parametrize("seed", range(24))
def test_any_box_shows_what_tma_does(seed):
    rng = np.random.default_rng(seed)
    store, swizzle = seed % 2, int(rng.choice([0, 32, 64, 128]))
    matrix = int(rng.integers(1, 20)), int(rng.integers(1, 50))
    shape = int(rng.integers(1, 17)), 8 * int(rng.integers(1, (swizzle or 128) // 16 + 1))
    at = int(rng.integers(-8 * (not store), matrix[0] + 1)), 8 * int(rng.integers(-2 * (not store), matrix[1] // 8 + 2))
    box = hopper.Box(matrix, shape, at, swizzle)
    found = (hopper.store_box if store else hopper.load_box)(box, simulate=True).found
    on_matrix, _ = grid = viz.tma_box(box, store).panels
    holds, moved = texts(on_matrix, "holds"), {}
    for row, column in np.argwhere(~np.ma.getmaskarray(on_matrix["offset"])):
        place, offset = (
            (int(on_matrix.row_names[row]), int(on_matrix.col_names[column])),
            on_matrix["offset"][row, column],
        )
        assert tuple(grid[1][name].ravel()[offset] for name in ("matrix row", "matrix column")) == place
        if holds[row][column] and store:
            moved[place] = offset
        elif not store:
            moved[offset] = 0 if holds[row][column] == "zero" else 1 + place[0] * matrix[1] + place[1]
    touched = np.ndenumerate(found) if store else enumerate(found.ravel())
    assert moved == {where: value for where, value in touched if value != hopper.UNTOUCHED}


def test_the_box_explorer_opens_on_a_small_matrix():
    assert "agrees" in repr(viz.explore_box((3, 5)).result[0])


@pytest.mark.parametrize("seed", range(12))
def test_any_barrier_shows_its_counts_and_which_waits_return(seed):
    rng = np.random.default_rng(seed)
    arrivals, steps, right = int(rng.integers(1, 4)), [], []
    for phase in range(3):
        copies = rng.integers(0, 2, arrivals)
        script = [f"expect {256 * n}" if n else "arrive" for n in copies]
        script += ["copy"] * copies.sum()
        for done in range(1, len(script) + 1):
            lacks = arrivals - min(done, arrivals), 256 * (copies[:done].sum() - max(done - arrivals, 0))
            right.append([phase, *lacks] if done < len(script) else [phase + 1, arrivals, 0])
        steps += script
    shown = np.array(texts(viz.mbarrier(", ".join(steps), arrivals).panels[0], "value"))
    assert shown[1:4, 1:].T.astype(int).tolist() == right
    found = hopper.run_barrier(", ".join(steps), arrivals, simulate=True).found
    np.testing.assert_array_equal(shown[4:].T == "returns", found)


@pytest.mark.parametrize("seed", range(16))
def test_any_descriptor_shows_every_element_where_wgmma_reads_it(seed):
    rng = np.random.default_rng(seed)
    leading, stride = (int(16 * rng.choice([0, 1, 8, 32, 64])) for _ in range(2))
    descriptor = Descriptor(2048 + 32 * int(rng.integers(4)), leading, stride, [0, 32, 64, 128][seed // 2 % 4])
    major = ["K", "MN"][seed % 2]
    found = hopper.read_operand(descriptor, 32, major, simulate=True).found
    _, operand, memory = viz.descriptor(descriptor, 32, major=major).panels
    np.testing.assert_array_equal(operand["address"], found)
    shown = {}
    for line, chunk in np.argwhere(~memory["first row"].mask):
        again = re.findall(r"(\d+),(\d+)", memory.fields["also read as"].cell_text(line, chunk) or "")
        assert memory.marked[line, chunk] == bool(again)
        for row, k in [(memory["first row"][line, chunk], memory["first k"][line, chunk]), *again]:
            shown[int(row), int(k)] = int(memory.row_names[line]) + 16 * chunk
    assert shown == {place: address for place, address in np.ndenumerate(found) if address % 16 == 0}


def test_a_descriptor_keeps_the_bits_that_it_was_given():
    stray = 0x4000004000010040 | 1 << 15
    bits = viz.descriptor(stray).panels[0]
    assert int("".join(map(str, bits["_digit"].ravel())), 2) == stray and bits["bit"][bits.marked].tolist() == [15]
    sixteen_digits = Descriptor(1024, 128, 256, 0, base_offset=2).encode()
    assert viz.explore_descriptor(sixteen_digits).result[1].panels[0].title == f"{sixteen_digits:#018x}"


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("major", ["K", "MN"])
def test_the_probe_of_lesson_09_has_the_swizzle_that_it_is_asked_for(swizzle, major):
    cells = [cell.source for cell in nbformat.read(ROOT / "notebooks/09_wgmma_and_descriptors.ipynb", 4).cells]
    names, probe = {}, next(cell for cell in cells if "def probe" in cell)
    exec(cells[1].partition("%load_ext")[0] + probe.partition("viz.live")[0], names)
    for k in (0, 48):
        assert descriptors.read(names["probe"](swizzle, major, k)[1].panels[0].title).swizzle == swizzle


@pytest.mark.parametrize("seed", range(20))
def test_a_bar_names_every_part_where_it_lies(seed):
    rng = np.random.default_rng(seed)
    parts = [(f"p{i}", int(rng.choice([1, 64, 256, 1000]))) for i in range(6)]
    bar = capacity.bar("", "bytes", parts, dict.fromkeys(dict(parts), "#888888"), 2048, 256)
    owners = [name for name, amount in parts for _ in range(amount)]
    for cell, (first, later) in enumerate(zip(texts(bar, "bytes for")[0], texts(bar, "then")[0], strict=True)):
        right = list(dict.fromkeys(owners[256 * cell :][:256])) or ["free"]
        assert [first, *re.findall(r"p\d", later or "")] == right
        assert bar["bytes"][0, cell] == dict(parts).get(first, 2048 - len(owners))


def test_a_budget_shows_an_excess_just_where_the_tile_is_refused():
    tiles = itertools.product([128, 192, 256], range(16, 257, 16), ["tma", "deferred"], [False, True])
    for tile_m, tile_n, store, pingpong in tiles:
        if (pingpong and tile_m == 192) or (store == "deferred" and tile_n % 64):
            continue
        found = hopper.budget((tile_m, tile_n, 64), stages=4, store=store, pingpong=pingpong, persistent=True)
        over = sum(found.registers.values()) > SM_REGISTERS or sum(found.shared.values()) > 227 * 1024
        assert over == bool(found.refusal), found.config


def blocks_of(config, m, n):
    """Which block really makes each element of an M x N result."""
    source = "__device__ float epilogue(float x, float c, int row, int column) { return blockIdx.x; }"
    a, b = np.ones((m, 64), np.float16), np.ones((n, 64), np.float16).T
    return kernels.gemm(a, b, out_dtype=np.float32, config=config, epilogue=source).astype(int)


@pytest.mark.parametrize("options", [{"band": 2}, {"cluster": (2, 2)}, {"transposed": True, "band": 2}], ids=str)
def test_a_tiling_names_the_block_that_makes_each_tile(options):
    config = GemmConfig(tile=(64, 32, 64), stages=2, **options)
    height, width = (32, 64) if config.transposed else (64, 32)
    made = blocks_of(config, 160, 136)[::height, ::width]
    np.testing.assert_array_equal(viz.tiling(config, 160, 136, 64).panels[2]["block"], made)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_waves_are_those_of_the_launch(transposed):
    config = GemmConfig(tile=(64, 32, 64), stages=2, band=2, persistent=True, max_blocks=4, transposed=transposed)
    height, width = (32, 64) if transposed else (64, 32)
    made, (panel,) = blocks_of(config, 160, 136)[::height, ::width], viz.tile_order(config, 160, 136).panels
    np.testing.assert_array_equal(panel["order"], 4 * panel["wave"] + made)
    waves = viz.budget(config, (160, 136, 64)).panels[2]
    assert waves.shape == (np.bincount(made.ravel()).max(), 4) and waves["piece of work"].count() == made.size


def test_the_gemm_explorer_shows_the_tile_of_the_operand_as_it_lies():
    a, b = np.ones((2, 64, 64), np.float16)
    view = viz.explore_gemm(a.T, b)
    _, grid, figures = view.result
    assert (
        grid.panels[2]["byte address"][0, 1] == 16
        and grid.panels[2].title.endswith("1 pass")
        and "swizzle" not in repr(figures)
    )
