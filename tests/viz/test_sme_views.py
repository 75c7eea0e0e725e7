import dataclasses

import ml_dtypes
import numpy as np
import pytest

from workbench import profiling, viz
from workbench.kernels import sme
from workbench.profiling.teaching import sme as surveys
from workbench.runtime import ToolMissing, arm
from workbench.runtime.arm import qemu
from workbench.toolchain import zig
from workbench.viz.sme import sme_kernels

A, B = np.random.default_rng(0).integers(-3, 4, (2, 20, 20)).astype(np.float32)


@pytest.mark.parametrize("svl", arm.LENGTHS)
@pytest.mark.parametrize("element", "BHSDQ")
def test_the_picture_of_za_is_the_machines(element, svl):
    za = np.random.default_rng(svl).integers(0, 256, (svl // 8, svl // 8), np.uint8)
    tiles = sme.read_tiles(za, element)
    size = len(tiles)
    owners, whole, last = viz.za(svl, element, size - 1).panels
    tile, row, column = (whole[name].data for name in ("tile", "tile row", "tile column"))
    assert np.array_equal(tiles[tile, row, column * size + np.arange(svl // 8) % size], za)
    assert np.array_equal(za[last["ZA row"].data, last["first byte"].data], tiles[-1][:, ::size])
    assert np.array_equal(owners["tile"][:, "BHSDQ".index(element)], tile[:, 0])
    assert np.array_equal(whole["_element"][size - 1 :: size, ::size], last["_element"])


@pytest.mark.parametrize(("args", "words"), [((384,), "SVL"), ((128, "W"), "element"), ((128, "S", 4), "no ZA4.S")])
def test_what_za_does_not_have(args, words):
    with pytest.raises(ValueError, match=words):
        viz.za(*args)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_the_picture_of_a_step(dtype):
    a, b = A[:5, :4].astype(dtype), B[:4, :3].astype(dtype)
    step = sme.plan_gemm(a, b, 128, "2x2").steps()[-2]
    zm, pm, pn, zn, gain, after = viz.outer_product(step).panels
    assert np.array_equal(zn["operand"].data @ zm["operand"].data, gain["added"])
    assert np.array_equal(after["after"][0, :3], a[4].astype(float) @ b)
    assert (pn["predicate"][:, 0].tolist(), pm["predicate"][0].tolist()) == ([1, 0, 0, 0], [1, 1, 1, 0])
    assert (~after.faded).sum() == 3


def test_no_slider_recompiles(monkeypatch):
    stepper, survey, tiles = viz.explore_outer_products(A, B), viz.explore_sme_kernels(16), viz.explore_za()
    monkeypatch.setattr(zig, "run_zig", lambda *_: pytest.fail("The compiler was asked."))
    for svl in arm.LENGTHS:
        assert f"SVL {svl}" in stepper.set(svl=svl, kernel="sme2")[0].text
        assert survey.set(svl=svl)[0].machine.svl == svl
        assert tiles.set(svl=svl, element="Q").panels[2].shape == (svl // 128,) * 2


def test_the_tile_slider_names_the_tile_that_is_drawn():
    view = viz.explore_za(element="Q", tile=15)
    assert "ZA15.Q" in view.result.caption
    assert "ZA3.S" in view.set(element="S").caption and view.values["tile"] == view.controls["tile"].max == 3


def test_the_step_slider_spans_the_whole_call():
    view = viz.explore_outer_products(A, B, svl=128, kernel="one-tile")
    assert view.controls["step"].last == 25 * 20 - 1
    assert np.array_equal(view.set(step=499)[1].panels[-1]["after"], (A @ B)[16:, 16:])
    assert "step 19:" in view.set(svl=1024)[0].text and view.values["step"] == 19


def test_a_length_that_cannot_run_here_is_a_sentence(monkeypatch):
    views = viz.explore_outer_products(A, B), viz.explore_sme_kernels(8)

    def missing():
        raise ToolMissing(qemu.NOT_LINUX)

    monkeypatch.setattr(qemu, "get", missing)
    for view in views:
        assert view.set(svl=128) is None and "SVL 128 needs an emulator" in view.error


def test_stepping_a_function_leaves_its_arrays_alone():
    c = np.zeros((2, 2), np.float32)
    view = viz.step_through(sme.library()["outer_product"], A[0], B[0], c, 2, 2, svl=128)
    assert np.array_equal(view.result[1].panels[-1]["after"][:2, :2], np.outer(A[0, :2], B[0, :2])) and not c.any()
    assert "no outer product" in viz.step_through(sme.library()["gemm_neon"], A, B, c, 1, 1, 1).error


def cells(panel, *names):
    """What a tooltip prints for some cells: the corners, and others at random."""
    places = [
        (0, 0),
        (panel.shape[0] - 1, panel.shape[1] - 1),
        *np.random.default_rng(0).integers(0, panel.shape, (30, 2)),
    ]
    return [(r, c, *(panel.fields[name].cell_text(r, c) for name in names)) for r, c in places]


@pytest.mark.parametrize("seed", range(10))
def test_every_tooltip_of_za_names_the_byte_that_the_machine_has_there(seed):
    rng = np.random.default_rng(seed)
    svl, element, size = arm.LENGTHS[rng.integers(5)], "BHSDQ"[seed % 5], 2 ** (seed % 5)
    za, tile = rng.integers(0, 256, (svl // 8, svl // 8), np.uint8), int(rng.integers(size))
    tiles = sme.read_tiles(za, element)
    _, whole, one = viz.explore_za(svl, element.lower(), tile).result.panels
    assert whole.shape == za.shape and one.shape == (len(za) // size,) * 2
    for r, c, *texts in cells(whole, "tile", "tile row", "tile column", "ZA row"):
        t, row, column, za_row = map(int, texts)
        assert za_row == r and tiles[t, row, column * size + c % size] == za[r, c]
    for r, c, *texts in cells(one, "tile", "ZA row", "first byte"):
        t, row, byte = map(int, texts)
        assert t == tile and np.array_equal(za[row, byte : byte + size], tiles[tile, r, c * size : (c + 1) * size])


@pytest.mark.parametrize("seed", range(8))
def test_every_moment_of_the_stepper_follows_from_the_operands(seed):
    """Each panel is held to a run of its own, and the tiles to sums that are made here from the registers shown."""
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.int8, np.float16, ml_dtypes.bfloat16][seed % 4]
    kernel = "2x2" if seed % 4 else ["one-tile", "sme2"][seed // 4]
    svl, (m, n, k) = int(rng.choice([128, 256])), rng.integers([9, 9, 17], [20, 20, 40])
    a, b = (rng.integers(-100, 100, shape).astype(dtype) for shape in ((m, k), (k, n)))
    steps = sme.plan_gemm(a, b, svl, kernel).steps(limit=2000)
    view = viz.explore_outer_products(a, b, svl, kernel)
    a[...] = 0  # The view goes on showing the product that it was given.
    assert view.controls["step"].last == len(steps) - 1 == steps.total - 1
    for number in sorted(
        {0, 127, 128, len(steps) - 1, *rng.integers(len(steps), size=3).tolist()} & {*range(len(steps))}
    ):
        step, (said, picture, whole) = steps[number], view.set(step=number)
        zm, pm, pn, zn, gain, after = picture.panels
        assert f"step {number:,}: {step.instruction.text}" in said.text and f"za{step.tile}.s" in gain.title
        for panel, name, right in (
            *((pn, "predicate", step.pn), (pm, "predicate", step.pm), (zn, "active", step.pn), (zm, "active", step.pm)),
            *((zn, "operand", step.zn), (zm, "operand", step.zm), (gain, "before", step.before)),
            *((tile, "sum", right) for tile, right in zip(whole.panels[:4], step.tiles, strict=True)),
        ):
            assert np.array_equal(panel[name], right.astype(float))
        product = (zn["operand"].data * pn["predicate"].data.astype(float)) @ (zm["operand"] * pm["predicate"]).data
        assert np.array_equal(gain["value"], product) and np.array_equal(after["value"], step.before + product)
        left, right = whole.panels[4:]
        (rows, ks), columns = (left.marked.any(axis) for axis in (1, 0)), right.marked.any(0)
        part = left["element"].data[np.ix_(rows, ks)] @ right["element"].data[np.ix_(ks, columns)]
        assert np.array_equal(part.ravel(), product[~gain.faded])
        assert np.array_equal(~gain.faded, np.outer(step.pn.any(1), step.pm.any(0)))
        for r, c, *texts in cells(after, "before", "added", "after"):
            right = [step.before[r, c], product[r, c], step.after[r, c]]
            assert list(map(float, texts)) == pytest.approx(right, rel=0 if dtype is np.int8 else 5e-4, abs=0)


OWN = """#include <arm_sme.h>
#define ALL svptrue_b8()
__arm_locally_streaming __arm_new("za") void wraps(const int32_t* start, const int8_t* x) {
  for (int i = 0; i < svcntw(); i++) svld1_hor_za32(0, i, ALL, start);
  svmopa_za32_m(0, ALL, ALL, svld1(ALL, x), svld1(ALL, x));
}
__arm_locally_streaming __arm_new("za") void in_place(float* out, const float* x) {
  svst1(ALL, out, svadd_x(ALL, svld1(ALL, x), 1));
  for (int i = 0; i < 2; i++) svmopa_za32_m(0, ALL, svwhilelt_b32(0, 4 - i), svld1(ALL, x), svld1(ALL, x));
}"""


def test_what_a_tile_gained_where_its_sums_overflow():
    own = arm.Library(OWN)
    view = viz.step_through(own["wraps"], np.full(4, 2**31 - 1, "i4"), np.full(16, 127, "i1"), svl=128)
    assert view.result[1].panels[-2].label_at(0, 0) == [str(4 * 127**2)]
    view = viz.step_through(own["in_place"], np.zeros(4, "f4"), np.float32([1e30, 1, 1, 1e30]), svl=128, step=1)
    assert view.result[1].panels[-2]["added"][0].tolist() == pytest.approx([0, 1e30, 1e30, 0])


def test_fractions_get_short_labels():
    x, c = np.float32([1.2345, -0.0123]), np.zeros((2, 2), np.float32)
    picture = viz.outer_product(sme.library()["outer_product"].steps(x, x, c, 2, 2, svl=256)[0])
    assert [picture.panels[-1].label_at(0, column) for column in (0, 1)] == [["1.5"], ["0"]]


def test_the_stepper_keeps_arrays_that_overlap_together():
    x = np.float32([1, 2, 3, 4, 5])
    view = viz.step_through(arm.Library(OWN)["in_place"], x[:4], x[1:], svl=128)
    assert view.result[1].panels[3]["operand"].ravel().tolist() == [4, 5, 6, 5]
    view = viz.step_through(arm.Library(OWN)["in_place"], x, x, svl=128)
    assert view.result[1].panels[3]["operand"].ravel().tolist() == [2, 3, 4, 5] and x[0] == 1


def test_no_view_opens_on_another_thing_than_was_asked_for():
    with pytest.raises(ValueError, match=r"no ZA7\.S"):
        viz.explore_za(tile=7)
    for step, words in ((500, "no step 500. They run from 0 to 499"), (-1, "no step -1")):
        with pytest.raises(ValueError, match=words):
            viz.explore_outer_products(A, B, 128, "one-tile", step)


def test_the_bars_of_a_survey_are_its_figures():
    survey = profiling.survey_sme(24, svl=512)
    (bars,) = sme_kernels.parts(survey)[1].data
    assert dict(zip(bars.y, bars.x, strict=True)) == {name: rate / 1e9 for name, rate in survey.modelled.items()}
    assert [float(text.split()[0].replace(",", "")) for text in bars.text] == [round(x) for x in bars.x]


def test_in_qemu_there_are_counts_and_a_model_and_no_speed():
    survey = profiling.survey_sme(64, svl=512)
    assert survey.table["loads_per_multiply"].tolist()[2:] == [2, 1, 0.25]
    assert survey.table["mode_switches"].tolist() == [0, 0, 2, 2, 2]
    assert survey.table["vector_fma"].tolist() == [64**3 // 4, 64**3 // 16, 0, 0, 0]
    assert survey.counters.wide("subject").loc["sme2", "outer_products"] == 1024
    _, model, last = sme_kernels.parts(survey)
    assert (
        survey.timings is None and "not a measurement" in model.layout.title.text and "nothing was timed" in last.text
    )


def test_on_hardware_the_same_survey_is_timed_beside_blas_and_counted_by_perf(monkeypatch):
    """There is no SME here to time, so NumPy stands in for the kernels, and the counts still come from QEMU."""
    m4 = dataclasses.replace(arm.machine(512), emulator=(), features=frozenset({"sme", "sme2"}))
    monkeypatch.setattr(surveys, "arm", type("Arm", (), {"machine": lambda svl: m4}))
    monkeypatch.setattr(surveys, "TIMED_SIZE", 32)
    monkeypatch.setattr(surveys, "EVENTS", ["task-clock"])
    monkeypatch.setattr(sme, "sme_gemm", lambda a, b, kernel=None: a @ b)
    survey = profiling.survey_sme(16)
    assert [timing.name for timing in survey.timings] == ["neon", "one-tile", "2x2", "sme2", "NumPy's BLAS"]
    assert not profiling.find("perf") or survey.notes or survey.events.total("task-clock") > 0
    assert "Measured" in sme_kernels.parts(survey)[2].layout.title.text
