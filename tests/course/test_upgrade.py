"""Readers' copies of the first release's lessons still run, once `workbench lab` has upgraded them."""

import ast
import json
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

from workbench import cli
from workbench.course import lessons, upgrade

ROOT = Path(__file__).parents[2]
RELEASE = "0bd35b9"


def git(*words):
    return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, check=True).stdout


def released():
    return {name: git("show", f"{RELEASE}:notebooks/{name}") for name in NAMES}


NAMES = [lesson.path.name for lesson in lessons.shipped() if int(lesson.path.name[:2]) <= 20]


def code(data):
    return ["".join(cell["source"]) for cell in json.loads(data)["cells"] if cell["cell_type"] == "code"]


def test_every_import_of_the_released_lessons_resolves_and_every_step_is_needed_once():
    cells = [cell for data in released().values() for cell in code(data)]
    assert all(any(old in cell for cell in cells) for old in upgrade.STEPS)
    for cell in map(upgrade.upgraded, cells):
        assert upgrade.upgraded(cell) == cell
        for line in cell.splitlines():
            if line.startswith("from workbench"):
                exec(compile(ast.parse(line), "lesson", "exec"), {})


def test_lab_upgrades_an_edited_lesson_keeps_the_edit_and_leaves_the_old_file_beside_it(tmp_path, capsys):
    name = "17_attention.ipynb"
    notebook = json.loads(git("show", f"{RELEASE}:notebooks/{name}"))
    notebook["cells"].append({"cell_type": "markdown", "id": "mine", "metadata": {}, "source": 'é "move-base"'})
    (tmp_path / name).write_text(before := json.dumps(notebook))
    for _ in range(2):
        assert cli.main(["lab", str(tmp_path), "--copy-only"]) == 0
    assert capsys.readouterr().out.count("Upgraded 17_attention.ipynb") == 1
    assert (tmp_path / f"{name}.old").read_text() == before
    after = json.loads((tmp_path / name).read_bytes())
    assert code(json.dumps(after)) == [upgrade.upgraded(cell) for cell in code(before)] != code(before)
    for cells in after["cells"], notebook["cells"]:
        for cell in cells:
            cell["source"] = None if cell["cell_type"] == "code" else cell["source"]
    assert after == notebook


def test_a_script_is_upgraded_and_a_damaged_notebook_is_named_and_left_alone(tmp_path, capsys):
    script, damaged = tmp_path / "mine.py", tmp_path / "cut.ipynb"
    script.write_bytes(b"from workbench.profiling import races\r\n")
    damaged.write_text('{"cells": [')
    assert cli.main(["upgrade", str(damaged), str(tmp_path / "absent.py"), str(script)]) == 1
    assert "cut.ipynb is neither" in capsys.readouterr().err and damaged.read_text() == '{"cells": ['
    assert script.read_bytes() == b"from workbench.profiling import gemm_configs as races\r\n"


@pytest.mark.parametrize(
    "line",
    [
        "from workbench.profiling import races as mine",
        "from workbench.kernels.scaled import sums as mine",
        "from workbench.kernels.sparse import metadata, probe as mine",
        "if True:\n    from workbench.kernels.sparse import metadata, probe\n    mine = probe",
    ],
)
def test_an_import_that_is_renamed_or_indented_still_runs(line):
    exec(upgrade.upgraded(line), names := {})
    assert names["mine"].__name__.startswith("workbench.")


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_released_lesson_runs_to_its_end(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(git("show", f"{RELEASE}:notebooks/{name}"))
    upgrade.upgrade(path)
    nbclient.NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
