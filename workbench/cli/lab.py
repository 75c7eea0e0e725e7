"""`workbench lab`: gives a reader copies of the lessons, and opens the first in JupyterLab."""

import argparse
import json
import os
import sys
import sysconfig
from pathlib import Path
from urllib.parse import quote

from workbench.cli.upgrade import upgrade_all
from workbench.course.lessons import lay, shipped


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
        upgrade_all([folder / name])
    print(f"Your lessons are in {folder.resolve()}", flush=True)
    if not arguments.copy_only:
        address = [f"--{name}={value}" for name in ("ip", "port") if (value := getattr(arguments, name)) is not None]
        os.execve(sys.executable, jupyter_command(folder, address + arguments.forwarded), jupyter_environment())
    return 0
