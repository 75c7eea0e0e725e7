from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench import cli, runtime
from workbench.cli import doctor
from workbench.course import lessons
from workbench.runtime import driver, toolkit
from workbench.runtime.compile.clang import driver as clang

COURSE = [lessons.Lesson(Path(name), needs) for name, needs in {"a": (), "b": ("sm_80",), "c": ("sm_90a",)}.items()]


def missing(*_):
    raise runtime.ToolMissing("Not installed.")


@pytest.fixture
def machine(monkeypatch):
    def set_up(cuda=None, library=True):
        cards = (runtime.Chip("RTX 4090", 89, 128, 1, 1, 1, device=0),) if cuda else ()
        monkeypatch.setattr(driver, "api", (lambda: None) if cuda else missing)
        monkeypatch.setattr(driver, "version", (lambda: cuda) if cuda else missing)
        monkeypatch.setattr(runtime.arrays, "gpu_library", (lambda: "torch") if library else missing)
        monkeypatch.setattr(lessons, "shipped", lambda: COURSE)
        for module in (driver, runtime):
            monkeypatch.setattr(module, "gpus", lambda: cards)

    return set_up


def report(capsys, *options, status=0):
    assert cli.main(["doctor", *options]) == status
    return " ".join(capsys.readouterr().out.split())


def test_having_no_gpu_is_not_a_failure(machine, capsys):
    machine()
    text = report(capsys)
    assert "a the CPU b the simulator c the simulator" in text
    assert "An H100 or H200 would run the sm_90a kernels" in text


def test_each_lesson_goes_to_the_card_only_if_that_runs_it(machine, capsys):
    machine(cuda=(13, 0))
    assert "b RTX 4090 (GPU 0) c the simulator" in report(capsys)


def test_a_card_without_an_array_library_names_the_extra(machine, capsys):
    machine(cuda=(13, 0), library=False)
    text = report(capsys)
    assert "b the simulator" in text and 'pip install ".[cuda13]"' in text


def test_a_compiler_newer_than_the_driver_is_found(machine, capsys):
    machine(cuda=(toolkit.nvrtc_version()[0] - 1, 4))
    assert "The compiler is newer than the driver's" in report(capsys)


@pytest.mark.parametrize(("cuda", "extra"), [(None, ""), ((11, 8), ""), ((12, 4), "cuda12"), ((13, 1), "cuda13")])
def test_the_extra_follows_the_driver(machine, capsys, cuda, extra):
    machine(cuda)
    assert report(capsys, "--extra") == extra


@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_without_nvrtc_clang_compiles_and_only_linux_is_told_to_install_it(machine, monkeypatch, capsys, system):
    machine()
    monkeypatch.setattr(toolkit, "has_nvrtc", lambda: False)
    monkeypatch.setattr(doctor, "sys", SimpleNamespace(platform=system))
    text = report(capsys)
    assert "Compiler clang" in text and "b the simulator c the simulator" in text
    assert ("pip install" in text) == (system == "linux")


def test_having_no_compiler_is_a_failure(machine, monkeypatch, capsys):
    machine()
    monkeypatch.setattr(toolkit, "has_nvrtc", lambda: False)
    monkeypatch.setattr(clang, "identity", missing)
    assert "Compiler missing" in report(capsys, status=1)


@pytest.mark.parametrize("lesson", lessons.shipped(), ids=lambda lesson: lesson.path.stem)
def test_every_lesson_declares_needs_that_the_doctor_knows(lesson):
    assert lesson.needs, "Tag the lesson's first cell with needs-sm_80, needs-sm_90a, needs-perf and so on."
    assert all(doctor.examine(need).text for need in lesson.needs)
