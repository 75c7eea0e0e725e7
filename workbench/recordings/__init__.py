"""All that was recorded on hardware, for readers who have none. Each recording is a JSON file with a unique name.

| Folder | Holds | Recorded again by |
|---|---|---|
| `bench/` | The speed table | `workbench bench --save workbench/recordings/bench` |
| `chips/` | The rates that the timing model reads | `workbench calibrate workbench/recordings/chips/h100.json` |
| `model/` | The timing model's errors in its blind test | `python -m benchmarks.launches.score held_out --publish` |
| `model/` | The timed launches that lessons show | `python -m benchmarks.launches.excerpt` |
| `profiles/` | What the lessons time and profile | `python tools/record_profiles.py NOTEBOOK` |
| `experiments/` | What the lessons' probes gave | `python tools/record.py` |
"""

import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


def names(folder: str) -> list[str]:
    return sorted(file.stem for file in (FOLDER / folder).glob("*.json"))


def path(name: str) -> Path:
    """Raises `KeyError` if there is no such recording."""
    return {file.stem: file for file in FOLDER.rglob("*.json")}[name]


def read(name: str) -> dict[str, Any]:
    """The recording as it was parsed. `profiling.recordings.recorded` makes a report of one that is a profiler's."""
    return json.loads(path(name).read_bytes())
