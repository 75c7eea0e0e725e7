import doctest
import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "page",
    [
        "architecture.md",
        "simulator-inside.md",
        "simulator.md",
        "attention.md",
        "blackwell.md",
        "prediction.md",
        "profiling.md",
        "programs.md",
        "reports.md",
        "runtime.md",
        "debugging.md",
        "compilers.md",
        "formats.md",
        "hopper-formats.md",
        "sm120.md",
        "sme.md",
        "sparsity.md",
        "torch.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    for session in [each for each in examples if each.startswith(">>>")]:
        assert not doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, page, None, 0)).failed
        examples.remove(session)
    (script := tmp_path / "examples.py").write_text("\n".join(examples), "utf-8")  # Triton reads a kernel's file.
    runpy.run_path(str(script))
