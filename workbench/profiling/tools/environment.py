"""Keeps environment variables and a command's arguments, and so tokens and passwords, out of Nsight's reports.

nsys stores its own, the profiled program's, and those of every other process that it may read, such as the Jupyter
server. `--inherit-environment=false` leaves out the second alone, and the copy of nsys inside Nsight Compute has no
`--discard-environment`. So nsys starts with a bare environment, where it cannot read others; the program gets its own
back once nsys has looked; and the export is checked afterwards.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from workbench.profiling.tools import programs

_BARE = "WORKBENCH_BARE_ENVIRONMENT"  # marks the environment that we made

# Becomes the program, with the saved variables and those that the tool has added.
_RESTORE = f"""
import json, os, signal, sys
command, saved = json.load(open(sys.argv[1]))
added = {{k: v for k, v in os.environ.items() if not saved or k not in ("{_BARE}", "PATH", "LC_ALL")}}
added["LD_PRELOAD"] = ":".join(filter(None, [added.get("LD_PRELOAD"), saved.get("LD_PRELOAD")]))
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execve(command[0], command, saved | added)
"""

# An export has nsys's own environment in one table, and those of processes among its strings. Strings that the program
# chose, its ranges' names and its output, may look the same.
_ASSIGNMENTS = re.compile(rb"(?!LD_PRELOAD=\{\}$)\w+=|[^\0]*\0[^=]*=")
_PROGRAMS_OWN = {"NVTX_EVENTS": "textId", "ANALYSIS_FILE": "contentId", "ProcessStreams": "contentId"}


def behind_launcher(command: list[str], folder: Path, variables: dict[str, str]) -> list[str]:
    """A command that becomes `command`, whose arguments a tool then never sees. They wait in the private `folder`."""
    saved = folder / "command.json"
    saved.write_text(json.dumps([command, variables]))
    return [sys.executable, "-I", "-S", "-c", _RESTORE, str(saved)]


def run_nsys(arguments: list[str], command: list[str], folder: Path) -> programs.Finished:
    """Runs `nsys ARGUMENTS COMMAND`. `folder` must be private: the variables wait there."""
    bare = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
    bare |= {_BARE: "1", "PATH": os.defpath}
    if "--discard-environment" in programs.run("nsys", ["profile", "--help"], keep_stdout=True).stdout:
        arguments, wrapper = [*arguments, "--discard-environment=true"], []
    else:
        wrapper = _own_namespace()
    launcher = behind_launcher(command, folder, dict(os.environ))
    return programs.run("nsys", [*arguments, *launcher], echo=True, environment=bare, wrapper=wrapper)


def _own_namespace() -> list[str]:
    """A user namespace, if the system grants one: the same user and files, but other processes' memory is closed."""
    unshare = shutil.which("unshare")
    wrapper = [str(unshare), "--user", "--map-current-user"]
    return wrapper if unshare and not subprocess.run([*wrapper, "true"], capture_output=True).returncode else []


def erase(database: Path) -> int:
    """Erases from an export every environment but the bare one, and returns how many there were."""
    with closing(sqlite3.connect(database)) as export:
        export.execute("PRAGMA secure_delete = ON")
        export.create_function("is_foreign", 1, lambda v: bool(v and _ASSIGNMENTS.match(v) and _BARE.encode() not in v))
        tables = {name for (name,) in export.execute("SELECT name FROM sqlite_master")}
        own = " UNION ".join(f"SELECT ifnull({key}, -1) FROM {t}" for t, key in _PROGRAMS_OWN.items() if t in tables)
        places = {"StringIds": f"id NOT IN ({own})", "TARGET_INFO_SYSTEM_ENV": "name = 'DeviceEnvironment'"}
        for table in tables & set(places):
            export.execute(f"UPDATE {table} SET value = '' WHERE {places[table]} AND is_foreign(CAST(value AS BLOB))")
        erased = export.total_changes
        export.commit()
        if erased:
            export.execute("VACUUM")  # nsys's own writing may have left copies in free space
        return erased
