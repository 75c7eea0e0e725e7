"""The cells in which a lesson breaks something: what each one shows, and that none can show an earlier run's fault."""

import re

import nbformat
import pytest

from workbench.course import lessons
from workbench.viz.widgets.controls import LiveView

# For each lesson, a pattern for each `viz.diagnose` in turn. The prose around the cells says the same.
SHOWN = {
    "02": [r"coordinate \(2,1\) must have offset 8"],
    "04": [r"(?i)CompileError.*shape"],
    "05": [r"^race at line 6.*line 5", r"^race.*cp.async.*may still be writing"],
    "08": [r"112", r"^race.*TMA load"],
    "09": [r"^accumulator.*wgmma"],
    "10": [r"^deadlock.*of full.*of empty", r"^deadlock.*512.*1,024"],
    "11": [r"^proxy-fence"],
    "15": [r"^out-of-bounds at line 6"],
    "16": [r"^illegal-instruction.*fadd"],
    "18": [r"SparsityError", r"^metadata"],
    "19": [
        r"^race.*release is missing, and the acquire is missing",
        r"^race.*scope",
        r"^race.*acquire is missing",
        r"^proxy-fence",
    ],
    "23": [r"^race.*tcgen05.ld.*may still be writing", r"^uninitialized.*tensor memory", r"^divergence.*addresses"],
    "24": [r"^race.*TMA load.*tcgen05.mma.*may still be reading", r"^deadlock.*9,216 bytes and has been sent 4,608"],
}


def code_cells(number):
    (path,) = lessons.shipped_folder().glob(f"{number}_*.ipynb")
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def run(shell, cells, index):
    """Run a cell, after as few earlier ones as give it the names that it lacks."""
    while isinstance(error := (result := shell.run_cell(cells[index])).error_in_exec, NameError):
        sets = rf"(?m)^(\w+, )*{error.name}(, \w+)* = |(def|void.*) {error.name}\(|(import |%%cuda).*\b{error.name}\b"
        run(shell, cells, max(i for i in range(index) if re.search(sets, cells[i])))
        assert error.name in shell.user_ns
    result.raise_error()
    return result.result


@pytest.mark.parametrize("number", SHOWN)
def test_each_cell_shows_what_its_lesson_says(shell, number):
    shell.reset()
    cells = code_cells(number)
    broken = [index for index, cell in enumerate(cells) if "viz.diagnose(" in cell]
    for index, pattern in zip(broken, SHOWN[number], strict=True):
        shown = run(shell, cells, index)
        assert re.search(pattern, repr(shown.result if isinstance(shown, LiveView) else shown), re.DOTALL)


def test_the_mended_kernel_is_clean(shell):
    cells = code_cells("05")
    kernel = next(index for index, cell in enumerate(cells) if "void reverse" in cell)
    assert "race" in repr(run(shell, cells, kernel + 1))
    shell.run_cell(cells[kernel].replace("= x[t];", "= x[t];\n    __syncthreads();"))
    assert "Clean" in repr(run(shell, cells, kernel + 1))


def test_no_lesson_keeps_an_error_in_a_variable_or_its_help_in_a_comment():
    stale = r"except .* as (\w+):\n +\w+ = (str\()?\1\b|#.*exercises\.(hint|solution)"
    numbers = [lesson.path.name[:2] for lesson in lessons.shipped()]
    assert [number for number in numbers if re.search(stale, "\n".join(code_cells(number)))] == []
