"""Compiles C with the clang inside the `ziglang` package, and calls it in this process."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.runtime import cache, parameters, sources
from workbench.runtime.declarations import without_comments
from workbench.runtime.errors import CompileError, ToolMissing

# Frame pointers and symbols let perf name each frame. Without libc to build, a first link takes 0.1 s, not 3.
_SHARED = ("-shared", "-fPIC", "-nostdlib", "-g", "-fno-omit-frame-pointer")
NO_RUNTIME = ("-fno-stack-protector", "-fno-sanitize=undefined")
"""Without -O, zig adds checks that call its runtime, which is not linked."""


def compile_c(source: str, flags: Sequence[str]) -> bytes:
    """What `zig cc` makes of `source`: by its flags a library, a program or assembly, for this or another target."""
    return compile_unit(sources.gather(source, "host.c", flags, flat=True), ())["output"]


def compile_unit(unit: sources.Unit, flags: Sequence[str], beside: Mapping[str, bytes] | None = None) -> cache.Entry:
    """As `run_zig`, for a user's files. The user's options come after `flags`."""
    headers = {name: text.encode() for name, text in unit.linked.items() if name != unit.main}
    main = unit.linked[unit.main]
    return run_zig(main, [*flags, *unit.options], unit.main, {**(beside or {}), **headers}, unit.complete)


def run_zig(
    source: str, flags: Sequence[str], filename: str, beside: Mapping[str, bytes], complete: bool = True
) -> cache.Entry:
    """Compile `source` in a folder with the files `beside` it. Gives the "output" and the "log"."""
    package = importlib.util.find_spec("ziglang")
    if not package or not package.origin:
        raise ToolMissing("Compiling C needs the package ziglang: `pip install ziglang`.")
    zig = Path(package.origin).with_name("zig")

    def build() -> cache.Entry:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, filename).write_text(source, encoding="utf-8")
            for name, data in beside.items():
                Path(folder, name).write_bytes(data)
            # Jupyter asks programs for colour, which would put escape codes into the messages.
            extra = {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder, "NO_COLOR": "1"}
            command = [str(zig), "cc", *flags, "-fdebug-compilation-dir=.", filename, "-o", "output"]
            done = subprocess.run(command, cwd=folder, env=os.environ | extra, capture_output=True, errors="replace")
            if done.returncode:
                place = re.search(r"^(.+?):(\d+):\d+: (?:fatal )?error", done.stderr, re.MULTILINE)
                file, line = (place[1], int(place[2])) if place else (None, None)
                raise CompileError(done.stderr.strip(), file, line, done.stderr)
            return {"output": Path(folder, "output").read_bytes(), "log": done.stderr.encode()}

    processor = None if "-target" in flags else _processor()
    others = {name: hashlib.sha256(data).hexdigest() for name, data in beside.items()}
    version = importlib.metadata.version("ziglang")
    return cache.cached(["zig", version, processor, flags, filename, source, others], build, complete)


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


class HostFunction:
    """A C function that returns void, compiled for this processor. It takes NumPy arrays for pointers, and numbers.

    Types are checked against its prototype. Bounds are not: as in C, a wild index can crash the process.
    """

    def __init__(
        self, source: str | Path, name: str, defines: Mapping[str, Any] | None = None, options: Sequence[str] = ("-O2",)
    ) -> None:
        self._unit = sources.gather(source, sources.name_of(source, "host.c"), options, flat=True)
        self.name, self.source = name, self._unit.written[self._unit.main]
        self._flags = [*NO_RUNTIME, *(f"-D{key}={value}" for key, value in (defines or {}).items())]
        self._library = compile_unit(self._unit, [*self._flags, *_SHARED])["output"]
        self._parameters = _parameters(self.source, name)

    @property
    def assembly(self) -> str:
        return compile_unit(self._unit, [*self._flags, "-S", "-g0"])["output"].decode()

    def __call__(self, *args: Any) -> None:
        values = parameters.values(self.name, self._parameters, args)
        function = getattr(load_library(self._library, self.name), self.name, None)
        if function is None:
            cure = 'take `static` off it, or in a C++ file declare it `extern "C"`'
            raise CompileError(f"{self.name} is not visible outside its file: {cure}.")
        function(*values)


def _parameters(source: str, name: str) -> list[parameters.Parameter]:
    prototype = re.search(rf"\bvoid\s+{re.escape(name)}\s*\(([^()]*)\)", without_comments(source))
    if not prototype:
        raise CompileError(f"The source has no function `void {name}(...)`.")
    return parameters.parse(prototype[1])
