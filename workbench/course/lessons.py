"""The lessons that ship with the package, and a reader's copies of them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from workbench import files

INDEX = "index.ipynb"
GLOSSARY = "glossary.md"
RECORD = ".workbench-lessons.json"
"""In a reader's folder: a checksum of each lesson as it was laid there, by which an edited one is told."""


@dataclass(frozen=True)
class Lesson:
    path: Path
    needs: tuple[str, ...]
    """From the cell tags `needs-sm_90a`, `needs-perf` and so on. `cli.doctor.NEEDS` lists them."""


def shipped_folder() -> Path:
    """The notebooks are inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def shipped_notebooks() -> list[Path]:
    """The index, then the lessons in order."""
    return sorted(shipped_folder().glob("*.ipynb"), key=lambda path: (path.name != INDEX, path))


def shipped() -> list[Lesson]:
    lessons = []
    for path in shipped_notebooks():
        if path.name == INDEX:
            continue
        tags = [tag for cell in json.loads(path.read_bytes())["cells"] for tag in cell["metadata"].get("tags", ())]
        needs = dict.fromkeys(tag.removeprefix("needs-") for tag in tags if tag.startswith("needs-"))
        lessons.append(Lesson(path, tuple(needs)))
    return lessons


def lay(folder: Path) -> list[str]:
    """Copy in each lesson that is missing, or outdated and unedited. Returns the outdated ones that were edited."""
    folder.mkdir(parents=True, exist_ok=True)
    laid = _read_record(folder)
    record, kept = dict(laid), []
    for path in [*shipped_notebooks(), shipped_folder() / GLOSSARY]:
        name, new = path.name, path.read_bytes()
        copy = folder / name
        present = _checksum(copy.read_bytes()) if copy.exists() else None
        if present in (None, laid.get(name), _checksum(new)):
            if present != _checksum(new):
                files.replace(copy, new)  # Half a lesson would pass for an edited one from then on.
            record[name] = _checksum(new)
        elif laid.get(name) != _checksum(new):
            kept.append(name)
    if record != laid:
        files.replace(folder / RECORD, json.dumps({"version": 1, "lessons": record}, indent=1).encode())
    return kept


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _read_record(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes())["lessons"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}  # Then every lesson that differs from ours counts as edited.
