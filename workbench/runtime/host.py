"""Compiles a user's C, and calls it in this process."""

import ctypes
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.runtime.compile import declarations, sources
from workbench.runtime.errors import CompileError
from workbench.runtime.parameters import Argument, Prototype, c_type
from workbench.sim import KernelFault, Location, Site, Sources
from workbench.toolchain import cache, zig

__all__ = ["HostFunction"]

_ENDS_THE_PROCESS = re.compile(rb"(?:__assert_fail|__assert_rtn|abort|exit)\0")


def compile_c(source: str, flags: Sequence[str]) -> bytes:
    """What `zig cc` makes of `source`: by its flags a library, a program or assembly, for this or another target."""
    return compile_unit(sources.gather(source, "host.c", flags, flat=True), ())["output"]


def compile_unit(
    unit: sources.Unit, flags: Sequence[str], beside: Mapping[str, bytes] | None = None, own_text: bool = False
) -> cache.Entry:
    """As `zig.run_zig`, for a user's files. The user's options come after `flags`."""
    headers = {name: text.encode() for name, text in unit.linked.items() if name != unit.main}
    main = unit.linked[unit.main]
    return zig.run_zig(main, [*flags, *unit.options], unit.main, {**(beside or {}), **headers}, unit.complete, own_text)


def functions_of(
    unit: sources.Unit, flags: Sequence[str], beside: Mapping[str, bytes] | None = None
) -> list[declarations.Function]:
    """The functions of a user's files, as the compiler sees them after macros and `#if`."""
    pairs = itertools.pairwise(["", *unit.options])
    options = [option for before, option in pairs if before == "-include" or not sources.OTHER_INPUT.fullmatch(option)]
    made = compile_unit(replace(unit, options=options), [*flags, "-E"], beside, own_text=True)
    return declarations.functions(made["output"].decode(errors="replace"))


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
        self._flags = [*zig.PLAIN_C, *(f"-D{key}={value}" for key, value in (defines or {}).items())]
        self._library = compile_unit(self._unit, [*self._flags, *zig.SHARED])["output"]
        self._prototype = _prototype(functions_of(self._unit, self._flags), name)
        self._is_guarded = bool(_ENDS_THE_PROCESS.search(self._library))
        if self._is_guarded:
            guard = {"wb_guard.o": _guard(self._prototype)}
            self._library = compile_unit(self._unit, [*guard, *self._flags, *zig.SHARED], guard)["output"]

    @property
    def assembly(self) -> str:
        return compile_unit(self._unit, [*self._flags, "-S", "-g0"])["output"].decode()

    def __call__(self, *args: Argument) -> float | None:
        values, library = self._prototype.values(args), zig.load_library(self._library, self.name)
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
    flags = [*zig.PLAIN_C, *(f"-D{key}={value}" for key, value in macros.items()), "-O2", "-fPIC", "-c"]
    source = Path(__file__).with_name("host_guard.c")
    return zig.run_zig(source.read_text(encoding="utf-8"), flags, source.name, {})["output"]
