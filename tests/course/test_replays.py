import json
from dataclasses import replace
from unittest import mock

import pytest

from workbench.course import lessons, replays

CELLS = [cell for path in lessons.shipped_notebooks() for cell in json.loads(path.read_bytes())["cells"]]
TAGGED = [(tag, cell) for cell in CELLS for tag in cell["metadata"].get("tags", ()) if tag.startswith("replay-")]


@pytest.fixture
def without_triton(monkeypatch):
    monkeypatch.setitem(replays.TOOLS, "triton", replace(replays.TOOLS["triton"], is_here=lambda: False))
    replays.replayed.cache_clear()
    yield
    replays.replayed.cache_clear()


def shown(shell, text):
    with mock.patch("IPython.display.display") as display:
        result = shell.run_cell(text)
    things = (call.args[0] for call in display.call_args_list)
    return result.success, [thing["text/plain"] if isinstance(thing, dict) else repr(thing) for thing in things]


def cell_with(words):
    (cell,) = (cell for _, cell in TAGGED if words in "".join(cell["source"]))
    return "".join(cell["source"]), cell["outputs"]


def test_a_cell_shows_its_stored_output_under_a_label_until_it_is_edited(shell, without_triton):
    text, outputs = cell_with("viz.annotate(triton_run")
    ran, (label, *rest) = shown(shell, text)
    assert ran and label.startswith("Recorded: This cell did not run, since it needs Triton")
    assert rest == ["".join(output["data"]["text/plain"]) for output in outputs] and rest
    assert not shown(shell, text.replace("m=128", "m=64"))[0]


def test_an_exercise_gets_no_recorded_verdict(shell, without_triton):
    ran, (said,) = shown(shell, cell_with('"triton-split-k"')[0])
    assert ran and said.startswith("This cell did not run")


def test_each_tag_names_a_tool_and_a_text_that_no_other_cell_has():
    texts = ["".join(cell["source"]).strip() for cell in CELLS]
    assert {tag.removeprefix("replay-") for tag, _ in TAGGED} == set(replays.TOOLS)
    assert all(texts.count("".join(cell["source"]).strip()) == 1 for _, cell in TAGGED)
