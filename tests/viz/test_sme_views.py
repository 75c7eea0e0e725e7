import dataclasses

import numpy as np
import pytest

from workbench import profiling, viz
from workbench.kernels import sme
from workbench.profiling import sme as surveys
from workbench.runtime import ToolMissing, arm, host
from workbench.runtime.arm import qemu
from workbench.viz import sme_kernels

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
    pm, zm, pn, zn, gain, after = viz.outer_product(step).panels
    assert np.array_equal(zn["operand"].data @ zm["operand"].data, gain["added"])
    assert np.array_equal(after["after"][0, :3], a[4].astype(float) @ b)
    assert (pn["predicate"][:, 0].tolist(), pm["predicate"][0].tolist()) == ([1, 0, 0, 0], [1, 1, 1, 0])
    assert (~after.faded).sum() == 3


def test_no_slider_recompiles(monkeypatch):
    stepper, survey, tiles = viz.explore_outer_products(A, B), viz.explore_sme_kernels(16), viz.explore_za()
    monkeypatch.setattr(host, "run_zig", lambda *_: pytest.fail("The compiler was asked."))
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


def test_in_qemu_there_are_counts_and_a_model_and_no_speed():
    survey = profiling.survey_sme(64, svl=512)
    assert survey.table["loads_per_multiply"].tolist()[2:] == [2, 1, 0.25]
    assert survey.table["mode_switches"].tolist() == [0, 0, 2, 2, 2]
    assert survey.table["vector_fma"].tolist() == [64**3 // 4, 64**3 // 16, 0, 0, 0]
    assert survey.counters.wide("subject").loc["sme2", "outer_products"] == 1024
    _, _, model, last = sme_kernels.parts(survey)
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
    assert "Measured" in sme_kernels.parts(survey)[3].layout.title.text
