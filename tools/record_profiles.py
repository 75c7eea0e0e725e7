"""Runs a lesson and saves what it measures: `python tools/record_profiles.py NOTEBOOK [FOLDER]`.

Lesson 06 needs a GPU, torch, CuPy, nsys and ncu, and lesson 07 perf. By default this replaces the recordings in the
package; then run `make lessons`.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from IPython.core.interactiveshell import InteractiveShell

from workbench import profiling
from workbench import recordings as store
from workbench.profiling import fingerprints, recordings


def record(notebook: Path, folder: Path, same_work: bool) -> None:
    sources = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    shell = InteractiveShell.instance(colors="nocolor", ast_node_interactivity="none")
    accepting = mock.patch.object(fingerprints, "changes", return_value=[]) if same_work else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), accepting:
        failed = sum(not shell.run_cell(source).success for source in sources)
    (folder / "profiles").mkdir(parents=True, exist_ok=True)
    known, missing = store.read(recordings.CODE), []
    for name, attempt in recordings.attempts.items():
        if attempt.result is None and not same_work:
            missing.append(name)
            continue
        if all(fingerprints.changes(code, attempt.code) for code in known.get(name, [])):
            known[name] = [*known.get(name, []) * same_work, attempt.code]  # readers keep their older copies
        if not same_work:
            options = {"code": True} if isinstance(attempt.result, profiling.KernelReport) else {}
            attempt.result.save(folder / "profiles" / f"{name}.json", **options)
    (folder / f"{recordings.CODE}.json").write_text(json.dumps(known, sort_keys=True) + "\n")
    if failed or missing:
        sys.exit(f"{failed} cells failed. Could not be measured here: {', '.join(missing) or 'nothing'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", default=store.FOLDER)
    parser.add_argument("--same-work", action="store_true", help="keep the recordings, for cells that were reworded")
    record(**vars(parser.parse_args()))
