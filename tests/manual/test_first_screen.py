"""The README's first example, pasted into a shell."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
PASTED, SHOWN = re.search(r"```sh\n(cat .*?)```\s+```text\n(.*?)```", README, re.DOTALL).groups()
TIME = re.compile(r"(?<=about )[\d.]+(?= us)")


def paste(lines, folder):
    lines = lines.replace(".venv/bin/workbench", '"$0" -m workbench')
    return subprocess.run(["sh", "-c", lines, sys.executable], cwd=folder, capture_output=True, text=True)


def test_it_prints_what_the_readme_shows(tmp_path):
    done = paste(PASTED, tmp_path)
    pattern = ".*".join(map(re.escape, TIME.sub("", SHOWN).split("...")))
    assert done.returncode == 1 and re.search(pattern, TIME.sub("", done.stderr), re.DOTALL), done.stderr
    assert float(TIME.search(done.stderr)[0]) == pytest.approx(float(TIME.search(SHOWN)[0]), rel=0.1)


def test_the_readmes_cure_works(tmp_path):
    cure, line = re.search(r"Add `(.*?)` after line (\d+)", README).groups()
    lines = PASTED.split("\n")
    lines.insert(int(line) + 1, cure)  # The shell's `cat` comes before line 1.
    done = paste("\n".join(lines), tmp_path)
    assert done.returncode == 0, done.stderr
