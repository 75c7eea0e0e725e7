"""docs/reference.md is held to the code. `python tools/write_reference.py` brings it up to date."""

import ast
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench import formats, kernels, profiling, viz

ROOT = Path(__file__).parents[2]
tool = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "write_reference.py")))
PAGE = tool.PAGE.read_text("utf-8")


def test_the_signatures_and_sentences_are_the_codes():
    assert tool.filled(PAGE) == PAGE, "Run `python tools/write_reference.py`."


@pytest.mark.parametrize("section", tool.MODULES)
def test_each_name_in_all_has_one_line_with_a_sentence(section):
    lines = tool.LINE.findall(dict(tool.SECTION.findall(PAGE))[section] + "\n")
    assert sorted(name for name, _ in lines) == sorted(tool.names(section))
    unexplained = [name for name, sentence in lines if not sentence.endswith(".")]
    assert not unexplained, "Write a docstring, or for a constant a sentence on the page."


def test_a_new_name_gets_a_line_and_a_removed_one_loses_it(monkeypatch):
    monkeypatch.setattr(formats, "__all__", ["with_outliers"])
    page = tool.filled("## `formats`\n\n- `loss(x)`: Gone.\n")
    assert page.startswith("## `formats`\n\n- `with_outliers(rows, columns, size=50, share=0.005, seed=0)`: Normal")
    assert "loss" not in page


@pytest.mark.parametrize("module", [kernels, profiling, viz], ids=lambda module: module.__name__)
def test_a_stub_groups_its_names_as_the_manual_does(module):
    stub = Path(module.__file__).with_suffix(".pyi").read_text()
    groups = re.split(r"(?m)^# .*\n", stub)[1:3]
    api, helpers = ([alias.name for line in ast.parse(group).body for alias in line.names] for group in groups)
    assert sorted(api) == sorted(module.__all__)
    listed = (ROOT / "docs" / "writing-lessons.md").read_text("utf-8").partition("## Helpers")[2]
    assert [name for name in helpers if f"`{name}`" not in listed] == []
    assert all(hasattr(module, name) for name in helpers)
