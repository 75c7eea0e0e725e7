"""The examples of docs/views.md and docs/writing-lessons.md."""

import re
import runpy
from pathlib import Path

import pytest

from workbench import exercises, viz
from workbench.exercises import checker

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's examples as one file, and returns its names. Exercises that it registers are forgotten."""
    exercises.names()
    monkeypatch.setattr(checker, "_EXERCISES", dict(checker._EXERCISES))

    def run(page):
        path = tmp_path / "examples.py"
        path.write_text("\n".join(examples(page)), "utf-8")
        return runpy.run_path(str(path))

    return run


def test_the_examples_of_views(run):
    assert run("views.md")["view"].set(rows=8).shape == (8, 8)


def test_the_example_of_a_region():
    (source,) = examples("writing-lessons.md", "cpp")
    assert repr(viz.source(source, "main-loop", mark="wgmma")).splitlines() == source.splitlines()[1:-1]


def test_the_example_of_an_exercise(run):
    run("writing-lessons.md")
    found = exercises.get("bank-of")
    assert exercises.check("bank-of", found.solution)
    assert exercises.check("bank-of", found.stub).message == "Byte 4 is in bank 1, not 4."
    assert repr(exercises.solution("bank-of")).startswith("def bank(address):")
