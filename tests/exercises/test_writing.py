"""The kernels that the reader writes: their cells, stubs and solutions."""

import html
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools import refresh_lessons
from workbench import exercises
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.speed import Race
from workbench.exercises.writing.assignments import Assignment
from workbench.exercises.writing.sources import HOLE

NAMES = [name for name in exercises.names() if isinstance(exercises.get(name), Assignment)]
LESSONS = sorted(refresh_lessons.ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture
def notebook(shell, monkeypatch):
    """Runs cells in a notebook that has imported nothing else, and gives the last one's result. Nothing is timed."""
    monkeypatch.setattr(Race, "run", lambda *_: "")
    shell.reset()
    shell.user_ns["exercises"] = exercises

    def run(*cells):
        for cell in cells:
            result = shell.run_cell(cell)
            result.raise_error()
        return result.result

    return run


@pytest.mark.parametrize("name", NAMES)
def test_the_stub_waits_for_the_reader_and_the_solution_passes_when_pasted(name, notebook, capsys):
    waiting = notebook(*exercises.cells(name))
    assert not waiting and HOLE in waiting.message
    assert "warning" not in capsys.readouterr().out
    assert [title for title, _ in waiting.help] == ["Hint 1 of 3", "Hint 2 of 3", "Hint 3 of 3", "A solution"]

    listings = re.findall(r"<pre.*?</pre>", waiting.help[-1][1].html, re.DOTALL)
    verdict = notebook(*(html.unescape(re.sub(r"<[^>]*>", "", listing)) for listing in listings))
    assert verdict, verdict.message
    assert "warning" not in capsys.readouterr().out
    if isinstance(exercises.get(name).judge, CudaJudge):
        kernel = notebook(name)
        assert not kernel.notes and not kernel.resources.spill_store_bytes


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_stub_that_is_run_is_wrong(name):
    verdict = exercises.check(name, exercises.get(name).stub.replace(HOLE, ""))
    assert not verdict and HOLE not in verdict.message
    assert name == "fast_gemm" or "raised" not in verdict.message


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"fast_gemm"}))
def test_an_exercise_adds_5_to_25_lines(name):
    exercise = exercises.get(name)
    assert 5 <= exercise.solution.count("\n") - exercise.stub.count("\n") + exercise.stub.count(HOLE) <= 25
    assert not re.search("region|parts/|stub:", exercise.stub + exercise.solution)


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_has_the_cells_that_are_tested_here(path):
    lesson = nbformat.read(path, 4)
    committed = [cell.source for cell in lesson.cells]
    refresh_lessons.place_exercises(lesson)
    assert [cell.source for cell in lesson.cells] == committed, "run `make lessons`"


def test_a_lessons_cells_are_added_once_and_then_rewritten():
    lesson = new_notebook(cells=[new_code_cell('exercises.spec("ring")'), new_markdown_cell("Sources")])
    for _ in range(2):
        refresh_lessons.place_exercises(lesson)
        assert [cell.source for cell in lesson.cells] == [*exercises.cells("ring"), "Sources"]
        lesson.cells[1].source = "%%cuda\nan older stub"


def test_only_a_kernel_to_write_has_a_specification():
    with pytest.raises(ValueError, match="no kernel to write"):
        exercises.spec("pitch")
