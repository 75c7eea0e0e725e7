"""How long each lesson, and each of its controls, makes a reader wait: `python -m benchmarks.lessons [NUMBER ...]`.

A lesson runs in a fresh IPython with an empty cache, and then again in another. After the first run each control goes
to each of its ends and back. Times are CPU seconds.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cpu_time import cpu_seconds
from workbench.course import lessons

ROOT = Path(__file__).parents[1]


def run_here(path: str, results: str, move: str) -> None:
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = shell.display_formatter.format_types  # Draw the pictures, as a kernel does.
    sources = ["".join(c["source"]) for c in json.loads(Path(path).read_bytes())["cells"] if c["cell_type"] == "code"]
    cells = [(cpu_seconds(lambda s=s: shell.run_cell(s, store_history=True).raise_error()), s) for s in sources]
    Path(results).write_text(json.dumps({"cells": cells, "moves": moves() if move else []}))


def moves() -> list[tuple[float, str]]:
    from workbench.viz.widgets.controls import LiveView

    timed = []
    for view in [thing for thing in gc.get_objects() if type(thing) is LiveView]:
        for name, control in view.controls.items():
            start = control.value
            options = [o[1] if type(o) is tuple else o for o in getattr(control, "options", ())]
            ends = options[:1] + options[-1:] or ([not start] if isinstance(start, bool) else [])
            for end in (end for end in ends if end != start):
                label = f"{view.function.__qualname__.partition('.')[0]}, {name} = {end!r:.24}"
                timed.append((cpu_seconds(partial(view.set, **{name: end})), label))
            view.set(**{name: start})
    return timed


def run_fresh(lesson: lessons.Lesson, folder: str, move: str) -> dict[str, list]:
    results = Path(folder, "results.json")
    code = "import sys, benchmarks.lessons as b; b.run_here(*sys.argv[1:])"
    settings = {
        "WORKBENCH_CACHE": folder,
        "TRITON_CACHE_DIR": f"{folder}/triton",
        "IPYTHONDIR": folder,
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", code, lesson.path, results, move]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{lesson.path.name} failed:\n{done.stderr}")
    return json.loads(results.read_text())


if __name__ == "__main__":
    from workbench.runtime.arm import qemu

    chosen = [lesson for lesson in lessons.shipped() if lesson.path.name[:2] in sys.argv[1:] or not sys.argv[1:]]
    if any({"sme", "qemu"} & set(lesson.needs) for lesson in chosen):  # Its download is no part of the figures.
        os.environ["PATH"] += os.pathsep + str(Path(qemu.get().path).parent)
    every_move = []
    for lesson in chosen:
        with tempfile.TemporaryDirectory() as folder:
            first, later = run_fresh(lesson, folder, "move"), run_fresh(lesson, folder, "")
        totals = [sum(seconds for seconds, _ in run["cells"]) for run in (first, later)]
        print(f"{lesson.path.stem}: first run {totals[0]:.1f}, later {totals[1]:.1f}")
        for what, timed in (("cell", later["cells"]), ("move", first["moves"])):
            for seconds, label in sorted(timed, reverse=True)[:2]:
                print(f"    {what} {seconds:5.2f}  {' '.join(label.split()):.90}", flush=True)
        every_move += [seconds for seconds, _ in first["moves"]]
    if ordered := sorted(every_move):
        median, tail = (ordered[int(share * len(ordered))] for share in (0.5, 0.9))
        print(f"{len(ordered)} moves: median {median:.3f}, nine in ten under {tail:.2f}, worst {ordered[-1]:.1f}")
