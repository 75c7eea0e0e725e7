import re
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests import claims
from tools.refresh_lessons import METADATA, ROOT


def test_each_file_of_claims_has_its_lesson():
    assert {path.stem for path in claims.FOLDER.glob("[0-9]*")} <= {path.stem for path in ROOT.glob("notebooks/*")}


@pytest.mark.parametrize(
    ("text", "error"), [("# after: z\n", "names 0"), ("# after: =\n", "names 2"), ("assert x\n", "never run")]
)
def test_a_claim_that_would_not_run_is_refused(text, error):
    with pytest.raises(ValueError, match=error):
        claims.place(text, ["x = 1", "y = 2"])


def test_claims_run_between_the_cells_and_can_fail(tmp_path):
    lesson = new_notebook(cells=[new_code_cell("x = 1"), new_code_cell("x = 2")], metadata=METADATA)
    nbformat.write(lesson, tmp_path / "lesson.ipynb")
    (tmp_path / "lesson.py").write_text("# after: x = 1\nassert x == 1\n# after: x = 2\nassert x == 1\n")
    (tmp_path / "__init__.py").write_text((claims.FOLDER / "__init__.py").read_text())
    command = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "-p", "__init__", "lesson.ipynb"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output and "Claims 0 after cell 1" in output


def test_the_readers_cells_hold_few_asserts():
    cells = [cell for path in ROOT.glob("notebooks/*.ipynb") for cell in nbformat.read(path, 4).cells]
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    assert code and len(re.findall(r"(?m)^\s*assert\b", code)) <= 20
