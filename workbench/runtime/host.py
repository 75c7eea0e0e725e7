"""Compiles C with the clang inside the `ziglang` package, and calls it in this process."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import itertools
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.runtime.compile import cache, declarations, sources
from workbench.runtime.errors import CompileError, ToolMissing
from workbench.runtime.parameters import Argument, Prototype, c_type
from workbench.sim import KernelFault, Location, Site, Sources

# Frame pointers and symbols let perf name each frame. Without libc to build, a first link takes 0.1 s, not 3.
_SHARED = ("-shared", "-fPIC", "-nostdlib", "-g", "-fno-omit-frame-pointer")
PLAIN_C = ("-fno-stack-protector", "-fno-sanitize=undefined", "-UNDEBUG", "-fsigned-char")
"""Without -O, zig adds checks that call its runtime, which is not linked. With -O, it would remove `assert`.
A `char` takes int8, so it is signed on Arm's Linux too."""
_ENDS_THE_PROCESS = re.compile(rb"(?:__assert_fail|__assert_rtn|abort|exit)\0")


def compile_c(source: str, flags: Sequence[str]) -> bytes:
    """What `zig cc` makes of `source`: by its flags a library, a program or assembly, for this or another target."""
    return compile_unit(sources.gather(source, "host.c", flags, flat=True), ())["output"]


def compile_unit(
    unit: sources.Unit, flags: Sequence[str], beside: Mapping[str, bytes] | None = None, own_text: bool = False
) -> cache.Entry:
    """As `run_zig`, for a user's files. The user's options come after `flags`."""
    headers = {name: text.encode() for name, text in unit.linked.items() if name != unit.main}
    main = unit.linked[unit.main]
    return run_zig(main, [*flags, *unit.options], unit.main, {**(beside or {}), **headers}, unit.complete, own_text)


def functions_of(
    unit: sources.Unit, flags: Sequence[str], beside: Mapping[str, bytes] | None = None
) -> list[declarations.Function]:
    """The functions of a user's files, as the compiler sees them after macros and `#if`."""
    pairs = itertools.pairwise(["", *unit.options])
    options = [option for before, option in pairs if before == "-include" or not sources.OTHER_INPUT.fullmatch(option)]
    made = compile_unit(replace(unit, options=options), [*flags, "-E"], beside, own_text=True)
    return declarations.functions(made["output"].decode(errors="replace"))


def _without_system_headers(preprocessed: bytes) -> bytes:
    """A line marker's flag 3 says that one follows. SME's are megabytes, which the cache need not keep."""
    _, *parts = re.split(rb'(?m)^# \d+ ".*"(.*)$', preprocessed)
    return b"".join(text for marks, text in zip(parts[::2], parts[1::2], strict=True) if b"3" not in marks)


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
            output = Path(folder, "output").read_bytes()
            return {"output": _without_system_headers(output) if own_text else output, "log": done.stderr.encode()}

    processor = None if "-target" in flags else _processor()
    others = {name: hashlib.sha256(data).hexdigest() for name, data in beside.items()}
    return cache.cached(["zig", _version(), processor, flags, filename, source, others, own_text], build, complete)


@functools.cache
def _version() -> str:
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


def failed_assertion(
    function: str, condition: str, file: str, line: int, texts: Mapping[str, str], aftermath: str
) -> KernelFault:
    summary = f"{function} fails the assertion `{condition}`.\n{aftermath}"
    site = Site(Location(file.removeprefix("./"), line), f"assert({condition})")
    return KernelFault("trap", summary, site).quoting(Sources("", texts))


class _Stop(ctypes.Structure):
    """As in host_guard.c."""

    _fields_ = (("condition", ctypes.c_char_p), ("file", ctypes.c_char_p), ("line", ctypes.c_long))


class HostFunction:
    """A C function, compiled for this processor. It takes NumPy arrays for pointers, and numbers, and may return one.

    Types are checked against its prototype. A failed `assert`, `abort` or `exit` raises `KernelFault`.
    Bounds are not checked: as in C, a wild index can crash the process.
    """

    def __init__(
        self,
        source: str | Path,
        name: str,
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = ("-O2",),
    ) -> None:
        self._unit = sources.gather(source, sources.name_of(source, "host.c"), options, flat=True)
        self.name, self.source = name, self._unit.written[self._unit.main]
        self._flags = [*PLAIN_C, *(f"-D{key}={value}" for key, value in (defines or {}).items())]
        self._library = compile_unit(self._unit, [*self._flags, *_SHARED])["output"]
        self._prototype = _prototype(functions_of(self._unit, self._flags), name)
        self._is_guarded = bool(_ENDS_THE_PROCESS.search(self._library))
        if self._is_guarded:
            guard = {"wb_guard.o": _guard(self._prototype)}
            self._library = compile_unit(self._unit, [*guard, *self._flags, *_SHARED], guard)["output"]

    @property
    def assembly(self) -> str:
        return compile_unit(self._unit, [*self._flags, "-S", "-g0"])["output"].decode()

    def __call__(self, *args: Argument) -> float | None:
        values, library = self._prototype.values(args), load_library(self._library, self.name)
        function = getattr(library, self.name, None)
        if function is None:
            cure = 'take `static` off it, or in a C++ file declare it `extern "C"`'
            raise CompileError(f"{self.name} is not visible outside its file: {cure}.")
        called, dtype = library.wb_guard if self._is_guarded else function, self._prototype.result
        called.restype = None if dtype is None else np.ctypeslib.as_ctypes_type(dtype)
        if not self._is_guarded:
            return called(*values)
        stop = _Stop()
        result = called(ctypes.byref(stop), function, *values)
        if stop.condition is None:
            return result
        condition, aftermath = stop.condition.decode(errors="replace"), "The arrays keep what it had written by then."
        if stop.file is None:
            status = str(stop.line) * (condition == "exit")
            raise KernelFault("trap", f"{self.name} called `{condition}({status})`.\n{aftermath}")
        raise failed_assertion(self.name, condition, os.fsdecode(stop.file), stop.line, self._unit.written, aftermath)


def _prototype(functions: list[declarations.Function], name: str) -> Prototype:
    named = [each for each in functions if each.name.rpartition("::")[2] == name]
    named = [each for each in named if each.is_defined] or named[-1:]
    if not named:
        others = ", ".join(each.name for each in functions if each.is_defined) or "none"
        raise CompileError(f"The source has no function called `{name}`. It has: {others}.")
    named = [each for each in named if 'extern "C"' in each.qualifiers] or named
    if len(named) > 1:
        raise CompileError(f'Several functions are called {name}: write `extern "C"` before the one to call.')
    prototype = Prototype.of(named[0])
    if prototype.result is not None and prototype.result.name in ("float16", "bfloat16"):
        raise CompileError(f"Cannot return `{named[0].result.name}`. Return a float, or write to an array.")
    return prototype


def _guard(prototype: Prototype) -> bytes:
    """host_guard.c, compiled to call a function of this prototype."""
    typed = [f"{parameter.c_type} a{i}" for i, parameter in enumerate(prototype.parameters)]
    macros = {
        "RESULT": c_type(prototype.result),
        "PARAMETERS": ", ".join(["struct stop* stopped", f"RESULT (*function)({', '.join(typed) or 'void'})", *typed]),
        "ARGUMENTS": ", ".join(f"a{i}" for i in range(len(typed))),
    }
    flags = [*PLAIN_C, *(f"-D{key}={value}" for key, value in macros.items()), "-O2", "-fPIC", "-c"]
    source = Path(__file__).with_name("host_guard.c")
    return run_zig(source.read_text(encoding="utf-8"), flags, source.name, {})["output"]
