# after: chosen = layout.triton_layouts(compiled)
from workbench.exercises.compilers import MMA

assert chosen["#shared"] == layout.from_triton("NVMMASharedLayout(128, 16)", (64, 64))
assert chosen["#mma"] == layout.from_triton(MMA)
assert chosen["#blocked"] == layout.from_triton(exercises.get("coalesced-layout").solution, (64, 64))

# after: rings = {
from workbench.kernels import hopper

for title, ring in rings.items():
    history = hopper.history(ring)
    assert history.barriers == ("full",) and title == f"num_stages={len(history.moments[0].stages)}"

# after: compiled, gluon_run =
assert layout.triton_layouts(compiled) == {name: each for name, each in chosen.items() if name != "#blocked"}

# after: def in_cuda(
states = {name: hopper.history(run).moments for name, run in runs.items()}
in_use = {
    name: max(sum(stage.state == "reading" for stage in state.stages) for state in states[name]) for name in states
}
assert in_use == {"Gluon": 1, "CUDA": 1, "Triton": 2}
assert [(s.action, s.stage) for s in states["Gluon"]] == [(s.action, s.stage) for s in states["CUDA"]]

# after: pd.DataFrame(
counts = {name: run.report.counts for name, run in runs.items()}
assert len({(each["tma"], each["wgmma"]) for each in counts.values()}) == 1
assert counts["Gluon"]["shared_wavefronts"] == counts["CUDA"]["shared_wavefronts"]
assert counts["Triton"]["shared_wavefronts"] > counts["CUDA"]["shared_wavefronts"]
assert [each["global_sectors"] // each["ideal_sectors"] for each in counts.values()] == [1, 2, 1]
widths = [{p.width for p in run.report.patterns() if p.space == "global"} for run in runs.values()]
assert widths == [{8}, {4}, {16}]

# after: attempt(in_triton, n=96)
import re

import nbformat
from IPython import get_ipython

from workbench.course import lessons


def mend(wrong, right):
    """Run the cell that defines a kernel again, as a reader would after an edit."""
    cells = nbformat.read(lessons.shipped_folder() / "21_three_compilers.ipynb", 4).cells
    (cell,) = (cell.source for cell in cells if wrong in cell.source)
    get_ipython().run_cell(cell.replace(wrong, right)).raise_error()


assert re.search(r"(?s)^race at line 8.* of c ", repr(_))
mend("mask=rows < m)", "mask=(rows < m) & (columns < n))")
assert "Clean" in repr(viz.diagnose(lambda: attempt(in_triton, n=96)))

# after: attempt(in_gluon, k=576)
assert re.search(r"(?s)^race.*passes at once", repr(_))
mend("min(lap, 1)", "lap % 2")
assert "Clean" in repr(viz.diagnose(lambda: attempt(in_gluon, k=576)))

# after: attempt(in_cuda, k=96)
assert re.search(r"(?s)^deadlock.*byte 49,160", repr(_))
mend("i < k / 64", "i < steps")
assert "Clean" in repr(viz.diagnose(lambda: attempt(in_cuda, k=96)))
