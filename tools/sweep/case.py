"""One outside program, and how to tell how it ended."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    """GROUP/NAME."""
    folder: str
    """Where the command runs. Its first part is the checkout's name."""
    command: str
    """The words after `workbench check`. `{root}` stands for the checkout."""
    passed: str = ""
    """A pattern that the output has if the results are right. Empty where the exit status says so."""
    sizes: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)
    """For files in the folder, patterns and what replaces them."""
    real: Sequence[str] = ()
    """The findings that have been confirmed as real, in the form of `--allow`. Each must be found."""
    seconds: int = 600

    def copy(self, checkouts: Path, work: Path) -> Path:
        """A copy of the folder with its sizes changed, among links to the rest of the checkout."""
        shutil.rmtree(work, ignore_errors=True)
        here, there = work, checkouts
        for part in Path(self.folder).parts:
            here.mkdir(parents=True)
            for other in there.iterdir():
                if other.name != part:
                    (here / other.name).symlink_to(other)
            here, there = here / part, there / part
        shutil.copytree(there, here)
        for name, edits in self.sizes.items():
            text = (here / name).read_text(errors="surrogateescape")
            for pattern, replacement in edits:
                text, count = re.subn(pattern, replacement, text)
                if not count:
                    raise ValueError(f"{self.name}: {name} has no {pattern!r}. The checkout may be of another commit.")
            (here / name).write_text(text, errors="surrogateescape")
        return here

    def run(self, checkouts: Path, work: Path) -> tuple[str, str]:
        """How it ended, and the details. Its output is left in `work`."""
        folder, result, log = self.copy(checkouts, work), work / "findings.json", work / "output.txt"
        words = [
            word.replace("{root}", str(checkouts / Path(self.folder).parts[0])) for word in shlex.split(self.command)
        ]
        command = [sys.executable, "-m", "workbench", "check", f"--json={result}", *(f"--allow={x}" for x in self.real)]
        with (
            log.open("wb") as output,
            subprocess.Popen(
                command + words, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            ) as process,
        ):
            try:
                process.wait(self.seconds)
            except subprocess.TimeoutExpired:
                return "too slow", f"over {self.seconds} s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        text = log.read_text(errors="replace")
        if not result.exists() or not result.stat().st_size:
            return "crashed", text.strip().rpartition("\n")[2]
        verdict = json.loads(result.read_text())
        if new := [heading for heading in map(_heading, verdict["findings"]) if heading not in self.real]:
            return "finding", "; ".join(dict.fromkeys(new))  # A fault that ends its launch cannot be allowed.
        if verdict["script_error"]:
            return "real fault" if verdict["allowed"] else "did not run", verdict["script_error"].strip().rpartition(
                "\n"
            )[2]
        if not re.search(self.passed, text):
            return "wrong", f"the output has no {self.passed!r}"
        if not verdict["launches"]:
            return "no launch", ""
        if verdict["unused_allowances"]:
            return "missed", " ".join(verdict["unused_allowances"])
        return "right", f"{verdict['launches']} launches" + "".join(f", real: {rule}" for rule in self.real)


def _heading(finding: dict) -> str:
    return ":".join([finding["kind"], *(f"{Path(at['file']).name}:{at['line']}" for at in finding["lines"][:1])])
