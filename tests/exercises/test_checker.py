import html
import inspect
import re
from pathlib import Path

import nbformat
import pytest

from workbench import exercises
from workbench.exercises import expect
from workbench.exercises.checker import Exercise

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
CODE = "\n".join(cell.source for path in LESSONS for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("name", [name for name in exercises.names() if type(exercises.get(name)) is Exercise])
def test_the_stub_fails_and_the_solution_passes_when_pasted(name, shell):
    exercise = exercises.get(name)
    wrong = exercises.check(name, exercise.stub)
    first = exercise.hint if isinstance(exercise.hint, str) else exercise.hint[0]
    assert not wrong and first in repr(exercises.hint(name))
    (_, hint), *_, (_, solution) = wrong.help
    assert hint.text == first and hint.html in wrong._repr_html_() and solution.html in wrong._repr_html_()

    # What the reader selects in the page, pasted into a notebook that has imported nothing else.
    pasted = html.unescape(re.sub(r"<[^>]*>", "", re.search(r"<pre.*</pre>", solution.html, re.DOTALL)[0]))
    assert pasted == solution.text and repr(exercises.solution(name)).count("\n") == pasted.count("\n")
    shell.reset()
    shell.user_ns["exercises"] = exercises
    result = shell.run_cell(pasted)
    if pasted.startswith("%%"):
        (line,) = re.findall(rf'exercises\.check\("{name}", \w+\)', CODE)
        result = shell.run_cell(line)
    result.raise_error()
    assert result.result, result.result.message


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_offers_known_exercises_and_leaves_them_unsolved(path):
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and (used := re.findall(r"""exercises\.check\(\s*["'](.+?)["']""", cell.source)):
            assert set(used) <= set(exercises.names())
            assert "Not yet." in str(cell.outputs)


def test_a_solution_takes_the_name_of_the_readers_function():
    def mine(columns, itemsize):
        return columns

    pasted = exercises.check("pitch", mine).help[-1][1].text
    assert pasted.startswith("def mine(columns, itemsize):") and pasted.endswith('exercises.check("pitch", mine)')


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
