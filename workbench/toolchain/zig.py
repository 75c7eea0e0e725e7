"""Runs the clang inside the `ziglang` package, and loads the libraries that it makes."""

import contextlib
import ctypes
import errno
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.toolchain import cache
from workbench.toolchain.errors import CompileError, ToolMissing

# Frame pointers and symbols let perf name each frame. Without libc to build, a first link takes 0.1 s, not 3.
SHARED = ("-shared", "-fPIC", "-nostdlib", "-g", "-fno-omit-frame-pointer")
PLAIN_C = ("-fno-stack-protector", "-fno-sanitize=undefined", "-UNDEBUG", "-fsigned-char")
"""Without -O, zig adds checks that call its runtime, which is not linked. With -O, it would remove `assert`.
A `char` takes int8, so it is signed on Arm's Linux too."""


def _without_system_headers(preprocessed: bytes) -> bytes:
    """A line marker's flag 3 says that one follows. SME's are megabytes, which the cache need not keep."""
    _, *parts = re.split(rb'(?m)^# \d+ ".*"(.*)$', preprocessed)
    return b"".join(text for marks, text in zip(parts[::2], parts[1::2], strict=True) if b"3" not in marks)


def program() -> Path:
    package = importlib.util.find_spec("ziglang")
    if not package or not package.origin:
        raise ToolMissing("This needs the compiler in the package ziglang: `pip install ziglang`.")
    return Path(package.origin).with_name("zig")


def run_zig(
    source: str,
    flags: Sequence[str],
    filename: str,
    beside: Mapping[str, bytes],
    complete: bool = True,
    own_text: bool = False,
) -> cache.Entry:
    """Compile `source` in a folder with the files `beside` it. Gives the "output" and the "log".

    With `own_text`, the output is the preprocessor's, and loses the system's headers.
    """
    zig = program()

    def build() -> cache.Entry:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, filename).write_text(source, encoding="utf-8")
            for name, data in beside.items():
                Path(folder, name).write_bytes(data)
            # Jupyter asks programs for colour, which would put escape codes into the messages.
            extra = {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder, "NO_COLOR": "1"}
            command = [str(zig), "cc", *flags, "-fdebug-compilation-dir=.", filename, "-o", "output"]
            done = subprocess.run(command, cwd=folder, env=os.environ | extra, capture_output=True, errors="replace")
            # On a full disk the linker removes its output, and dies without a word.
            if done.returncode and not done.stderr.strip() and shutil.disk_usage(folder).free < 1 << 20:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), folder)
            if done.returncode:
                place = re.search(r"^(.+?):(\d+):\d+: (?:fatal )?error", done.stderr, re.MULTILINE)
                file, line = (place[1], int(place[2])) if place else (None, None)
                raise CompileError(done.stderr.strip(), file, line, done.stderr)
            output = Path(folder, "output").read_bytes()
            return {"output": _without_system_headers(output) if own_text else output, "log": done.stderr.encode()}

    processor = None if "-target" in flags else _processor()
    others = {name: hashlib.sha256(data).hexdigest() for name, data in beside.items()}
    return cache.cached(["zig", version(), processor, flags, filename, source, others, own_text], build, complete)


@functools.cache
def version() -> str:
    return importlib.metadata.version("ziglang")


@functools.cache
def _processor() -> str:
    """Code for the host uses all its instructions, and machines that share a home folder share the cache."""
    cpuinfo = Path("/proc/cpuinfo")
    features = re.search(r"^(?:flags|Features).*", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return f"{sys.platform} {platform.machine()} {features[0] if features else ''}"


@functools.cache
def load_library(library: bytes, name: str) -> ctypes.CDLL:
    """Loads from a file that stays in the cache, where perf will look for its symbols after the process has gone."""
    with contextlib.suppress(OSError):  # The cache may be full, read-only, or on a disk that runs no programs.
        return ctypes.CDLL(str(cache.library(library, name)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.so")
        path.write_bytes(library)
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise CompileError(f"{name} compiled, but cannot be loaded: {str(error).rpartition('.so: ')[2]}.") from None


def own_library(source: Path) -> ctypes.CDLL:
    """One of the package's own C files, compiled on first use. No product is fused with a sum."""
    flags = ["-O1", "-ffp-contract=off", *PLAIN_C, *SHARED, "-g0"]
    return load_library(run_zig(source.read_text(encoding="utf-8"), flags, source.name, {})["output"], source.stem)
