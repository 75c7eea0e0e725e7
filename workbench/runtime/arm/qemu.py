"""Finds a QEMU that emulates SME2, and installs one into the cache if there is none."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import filelock

from workbench.runtime.errors import ToolMissing
from workbench.toolchain import cache

OLDEST = (10, 1)
"""The first release with SME2. Debian 12's 7.2 also gets SMOPA wrong."""
NAMES = ("qemu-aarch64", "qemu-aarch64-static", "qemu-execve-aarch64")
BY_HAND = (
    "Put qemu-aarch64 10.1 or later on the PATH: your distribution's qemu-user package, or conda-forge's "
    "qemu-execve-aarch64. WORKBENCH_CONDA_CHANNEL names a mirror of conda-forge to install from."
)
NOT_LINUX = (
    "QEMU runs Arm programs only on Linux. Install the workbench in a Linux virtual machine or container "
    "(on Windows, WSL 2), with qemu-aarch64 10.1 or later."
)


@dataclass(frozen=True)
class Qemu:
    path: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"QEMU {'.'.join(map(str, self.version))}"


def _examine(path: str | Path | None) -> Qemu | None:
    """None unless `path` is a QEMU that starts."""
    if path is None:
        return None
    try:
        said = subprocess.run([path, "--version"], capture_output=True, errors="replace", timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(r"version (\d+)\.(\d+)\.(\d+)", said)
    return Qemu(str(path), tuple(map(int, version.groups()))) if version else None


def _prefix() -> Path:
    return cache.directory().absolute() / "qemu-10"


def _present() -> list[Qemu]:
    paths = [*map(shutil.which, NAMES), _prefix() / "bin" / NAMES[-1]]
    return [found for path in paths if (found := _examine(path))]


def find() -> Qemu | None:
    """A QEMU that is new enough, from the PATH or else the cache. Nothing is installed."""
    return next((found for found in _present() if found.version >= OLDEST), None)


@functools.cache
def _remembered() -> Qemu:
    return find() or install()


def get() -> Qemu:
    """The QEMU to use. The first call on a machine may install it."""
    if not os.path.exists(_remembered().path):  # The cache is safe to delete at any time.
        _remembered.cache_clear()
    return _remembered()


def install() -> Qemu:
    """Installs conda-forge's QEMU into the cache. Of several processes one does it, and the others wait for it."""
    if sys.platform != "linux":
        raise ToolMissing(NOT_LINUX)
    prefix = _prefix()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{prefix}.lock"):
            if not find():
                _download(prefix)
    except OSError as error:
        raise _refusal(f"{error.strerror or error}: {prefix.parent}. WORKBENCH_CACHE names another folder") from None
    if found := find():
        return found
    raise _refusal(f"the copy in {prefix} does not start here")


def _download(prefix: Path) -> None:
    """The prefix appears whole, by a rename, or not at all."""
    if not importlib.util.find_spec("rattler"):
        raise _refusal("that needs `pip install py-rattler`")
    for stale in prefix.parent.glob(f"{prefix.name}-draft-*"):  # Left by a process that was killed.
        shutil.rmtree(stale, ignore_errors=True)
    channel = os.environ.get("WORKBENCH_CONDA_CHANNEL") or "conda-forge"
    with tempfile.TemporaryDirectory(dir=prefix.parent, prefix=f"{prefix.name}-draft-") as draft:
        # A process of its own can be interrupted, and does not meet a notebook's event loop.
        command = [sys.executable, "-P", str(Path(__file__).with_name("fetch_qemu.py")), channel, draft, str(prefix)]
        said = ""
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as fetch:
            try:
                for said in fetch.stdout or ():
                    print(f"\rInstalling QEMU, once: {said.strip():<40.40}", end="", file=sys.stderr, flush=True)
            except BaseException:
                fetch.kill()
                raise
            finally:
                print(file=sys.stderr)
        if fetch.returncode:
            log = Path(draft, "error")
            raise _refusal(log.read_text() if log.exists() else said.strip())
        shutil.rmtree(prefix, ignore_errors=True)
        Path(draft, "prefix").rename(prefix)


def _refusal(reason: str) -> ToolMissing:
    old = "".join(f" {found.path} is {found}, which is too old." for found in _present())
    return ToolMissing(f"This needs QEMU, which could not be installed: {reason.rstrip('.')}.{old} {BY_HAND}")
