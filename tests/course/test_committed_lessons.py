import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tools import refresh_lessons as refresh
from workbench.viz.bundles import pack


@pytest.mark.parametrize("path", sorted(refresh.ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_lesson_is_small_and_in_its_committed_form(path):
    assert refresh.problems(path) == [], "run `make lessons`"


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ({"outputs": [new_output("stream", text="x" * refresh.MAX_BYTES)]}, "over 500,000"),
        ({"outputs": [new_output("stream", text="wrote /home/someone/a.cu")]}, "the path /home/someone/a.cu"),
        ({"outputs": [new_output("stream", name="stderr", text="careful")]}, "a warning"),
        ({"outputs": [new_output("display_data", {refresh.WIDGET_VIEW: {}})]}, "needs a kernel"),
        ({"outputs": [new_output("display_data", {refresh.PANES: pack({"html": "in /home/a"})})]}, "the path /home/a"),
        ({"metadata": {"execution": {}}}, "timestamps"),
        ({"execution_count": None}, "has not run"),
    ],
)
def test_each_departure_from_the_form_is_found(tmp_path, cell, problem):
    cells = [new_code_cell("1", **{"execution_count": 1} | cell)]
    nbformat.write(new_notebook(cells=cells, metadata=refresh.METADATA), tmp_path / "lesson.ipynb")
    (found,) = refresh.problems(tmp_path / "lesson.ipynb")
    assert problem in found
