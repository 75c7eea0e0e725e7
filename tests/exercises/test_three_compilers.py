"""What the prose of lesson 21 says, and what its exercises make of likely answers."""

import re

import nbformat
import pytest

from workbench import exercises, layout
from workbench.course import lessons
from workbench.exercises.compilers import MMA
from workbench.kernels.teaching import hopper

(PATH,) = lessons.shipped_folder().glob("21_*.ipynb")
CELLS = [cell.source for cell in nbformat.read(PATH, 4).cells if cell.cell_type == "code"]


def cell_with(text):
    (found,) = (cell for cell in CELLS if text in cell)
    return found


@pytest.fixture(scope="module")
def names(shell):
    for cell in CELLS:
        if not re.search(r"viz\.diagnose|exercises\.check", cell):
            shell.run_cell(re.sub(r"(?m)^viz\..*", "", cell)).raise_error()
    return shell.user_ns


def test_the_layouts(names):
    chosen = names["chosen"]
    assert chosen["#shared"] == layout.from_triton("NVMMASharedLayout(128, 16)", (64, 64))
    assert chosen["#mma"] == layout.from_triton(MMA)
    assert chosen["#blocked"] == layout.from_triton(exercises.get("coalesced-layout").solution, (64, 64))
    in_gluon = layout.triton_layouts(names["compiled"])
    assert in_gluon == {name: each for name, each in chosen.items() if name != "#blocked"}


def test_the_rings(names):
    def stages_in_use(run):
        return max(sum(stage.state == "reading" for stage in state.stages) for state in hopper.history(run).moments)

    assert {name: stages_in_use(run) for name, run in names["runs"].items()} == {"Gluon": 1, "CUDA": 1, "Triton": 2}
    gluon, cuda = ([(s.action, s.stage) for s in hopper.history(names["runs"][n]).moments] for n in ("Gluon", "CUDA"))
    assert gluon == cuda
    for title, run in names["rings"].items():
        history = hopper.history(run)
        assert history.barriers == ("full",) and title == f"num_stages={len(history.moments[0].stages)}"


def test_the_counts(names):
    counts = {name: run.report.counts for name, run in names["runs"].items()}
    assert len({(each["tma"], each["wgmma"]) for each in counts.values()}) == 1
    assert counts["Gluon"]["shared_wavefronts"] == counts["CUDA"]["shared_wavefronts"]
    assert counts["Triton"]["shared_wavefronts"] > counts["CUDA"]["shared_wavefronts"]
    assert [each["global_sectors"] // each["ideal_sectors"] for each in counts.values()] == [1, 2, 1]
    widths = [{p.width for p in run.report.patterns() if p.space == "global"} for run in names["runs"].values()]
    assert widths == [{8}, {4}, {16}]


@pytest.mark.parametrize(
    ("language", "shown", "wrong", "right"),
    [
        ("triton", r"^race at line 8.* of c ", "mask=rows < m)", "mask=(rows < m) & (columns < n))"),
        ("gluon", r"^race.*passes at once", "min(lap, 1)", "lap % 2"),
        ("cuda", r"^deadlock.*byte 49,160", "i < k / 64", "i < steps"),
    ],
)
def test_each_bug_shows_and_its_mend_is_clean(shell, names, language, shown, wrong, right):
    check = cell_with(f"viz.diagnose(lambda: attempt(in_{language}")
    assert re.search(shown, repr(shell.run_cell(check).result), re.DOTALL)
    shell.run_cell(cell_with(wrong).replace(wrong, right)).raise_error()
    assert "Clean" in repr(shell.run_cell(check).result)


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"tl.atomic_add": "tl.store", ', sem="relaxed"': ""}, "race"),
        ({" & (depth[None, :] < k)": ""}, "out-of-bounds"),
        ({"32 * tl.program_id(2), k, 32 * tl.num_programs(2)": "0, k * (tl.program_id(2) == 0), 32"}, "a part of K"),
    ],
)
def test_a_split_of_k_that_is_wrong_or_no_split(edits, said):
    answer = exercises.get("triton-split-k").solution
    for old, new in edits.items():
        answer = answer.replace(old, new)
    verdict = exercises.check("triton-split-k", answer)
    assert not verdict and said in verdict.message


def test_a_layout_whose_lanes_go_down_the_columns():
    assert "32 lines" in exercises.check("coalesced-layout", "BlockedLayout([1, 4], [32, 1], [1, 4], [1, 0])").message
