import inspect
import re
from pathlib import Path

import nbformat
import pytest

from workbench import exercises
from workbench.exercises import Exercise, expect

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("name", exercises.names())
def test_the_solution_passes_and_the_stub_fails(name):
    exercise = exercises.get(name)
    verdict = exercises.check(name, exercise.solution)
    assert verdict, verdict.message
    assert not exercises.check(name, exercise.stub)
    assert exercise.hint in repr(exercises.hint(name))
    assert repr(exercises.solution(name)).strip()


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_offers_known_exercises_and_leaves_them_unsolved(path):
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and (used := re.findall(r"""exercises\.check\(\s*["'](.+?)["']""", cell.source)):
            assert set(used) <= set(exercises.names())
            assert "Not yet." in str(cell.outputs)


def doubling():
    def judge(answer):
        expect(answer(4) == 8, f"4 gave {answer(4)}.")
        return "It doubles."

    return Exercise("double", judge, "Add.", None, None, "text")


def test_verdicts():
    assert repr(doubling().check(lambda x: 2 * x)) == "✓ Correct. It doubles."
    assert repr(doubling().check(lambda x: "<b>")) == "✗ Not yet. 4 gave <b>."
    assert "4 gave &lt;b&gt;." in doubling().check(lambda x: "<b>")._repr_html_()
    assert "Fill in" in doubling().check(...).message


def test_an_answer_that_raises_is_wrong_and_its_line_is_named():
    def broken(x):
        return x / 0

    verdict = doubling().check(broken)
    assert not verdict
    assert "ZeroDivisionError at `return x / 0`" in verdict.message


@pytest.mark.parametrize("name", [name for name in exercises.names() if inspect.isfunction(exercises.get(name).stub)])
def test_a_missing_return_is_named(name):
    assert "`return` missing" in exercises.check(name, lambda *_: None).message


def test_an_unknown_exercise_is_an_error():
    with pytest.raises(ValueError, match="no exercise 'nothing like it'"):
        exercises.check("nothing like it", 1)
