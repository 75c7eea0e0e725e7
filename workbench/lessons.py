"""The lessons that ship with the package, and `workbench lab`, which gives a reader copies of them."""

import argparse
import hashlib
import json
import os
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from workbench import files

INDEX = "index.ipynb"
RECORD = ".workbench-lessons.json"
"""In a reader's folder: a checksum of each lesson as it was laid there, by which an edited one is told."""


@dataclass(frozen=True)
class Lesson:
    path: Path
    needs: tuple[str, ...]
    """From the cell tags `needs-sm_90a`, `needs-perf` and so on. `doctor.NEEDS` lists them."""


def shipped_folder() -> Path:
    """The notebooks are inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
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
    for path in shipped_notebooks():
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


def jupyter_command(folder: Path, options: list[str]) -> list[str]:
    first = next((f"/tree/{quote(lesson.path.name)}" for lesson in shipped()), "")
    settings = {"ServerApp.root_dir": folder.resolve(), "LabApp.default_url": f"/lab{first}"}
    if not any(option.partition("=")[0] in ("--ip", "--ServerApp.ip") for option in options):
        settings["ServerApp.ip"] = "127.0.0.1"
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        settings["ServerApp.allow_root"] = "True"
    if not sys.stdout.isatty() and not any("terminado_settings" in option for option in options):
        # Jupyter would then give terminals a login shell, whose profile may set PATH afresh, as Debian's does.
        settings["ServerApp.terminado_settings"] = json.dumps({"shell_command": [os.environ.get("SHELL") or "sh"]})
    return [sys.executable, "-m", "jupyterlab", *(f"--{key}={value}" for key, value in settings.items()), *options]


def jupyter_environment() -> dict[str, str]:
    """As if this Python's environment were active, so that `workbench`, `python` and `pip` are its own everywhere."""
    folders = dict.fromkeys([sysconfig.get_path("scripts"), str(Path(sys.executable).parent), *os.get_exec_path()])
    virtual = {"VIRTUAL_ENV": sys.prefix} if sys.prefix != sys.base_prefix else {}
    # It must run the notebooks too, even if the user has registered another Python as "python3".
    return os.environ | virtual | {"PATH": os.pathsep.join(folders), "JUPYTER_PREFER_ENV_PATH": "1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("my-lessons"), help="default: my-lessons")
    parser.add_argument("--ip", metavar="ADDRESS", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port to listen on")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab, as under JupyterHub")
    parser.epilog = "Other options go to JupyterLab, written as --no-browser or --name=value."
    parser.set_defaults(forwarded=[])


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.expanduser()
    for name in lay(folder):
        print(f"Kept your edited {name}. For this release's version, rename yours and run this again.")
    print(f"Your lessons are in {folder.resolve()}", flush=True)
    if not arguments.copy_only:
        address = [f"--{name}={value}" for name in ("ip", "port") if (value := getattr(arguments, name)) is not None]
        os.execve(sys.executable, jupyter_command(folder, address + arguments.forwarded), jupyter_environment())
    return 0
