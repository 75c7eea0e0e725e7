"""Lets a profiler find the sources of kernels that NVRTC compiled from text, which are in no file."""

import hashlib
import json
import os
from pathlib import Path

from workbench import files
from workbench.runtime.compile.compiler import Binary

VARIABLE = "WORKBENCH_SOURCE_LOG"
"""In a profiled process, it names a folder."""


def _path(folder: str | Path, cubin: bytes) -> Path:
    return Path(folder, f"{hashlib.sha256(cubin).hexdigest()}.json")


def note(binary: Binary) -> None:
    """Call it before a kernel is launched on a GPU."""
    if (folder := os.environ.get(VARIABLE)) and not (path := _path(folder, binary.cubin)).exists():
        files.replace(path, json.dumps(dict(binary.sources)).encode())


def read(folder: Path, cubin: bytes) -> dict[str, str]:
    """The text of each file of a cubin that was noted."""
    path = _path(folder, cubin)
    return json.loads(path.read_bytes()) if path.exists() else {}
