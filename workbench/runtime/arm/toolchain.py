"""From C to assembly, and from that very assembly to a program or a library, for Linux or macOS on Arm."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench.runtime import host
from workbench.runtime.compile import declarations
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError
from workbench.sim.printf import MAX_PRINTS
from workbench.toolchain import zig

SUPPORT = Path(__file__).with_name("support")

_TARGETS = {"linux": ("-target", "aarch64-linux-musl"), "macos": ("-target", "aarch64-macos")}
# Every branch must name its target, for the probes and for following the mode. No libc means no errno.
_PLAIN: tuple[str, ...] = ("-O2", "-fPIC", "-fno-jump-tables", "-fno-math-errno", *zig.PLAIN_C)
# Clang 22 calls __arm_tpidr2_save from a function that has no other call without keeping its return address.
# A frame in every function keeps it.
_PLAIN += ("-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer")
# A loop that ends a function may become a jump to memset, and a crash in there would have no line to return to.
_PLAIN += ("-fno-optimize-sibling-calls",)
# What an Apple M4 has of SME. There is no SVE in it, so the compiler keeps SVE inside streaming mode.
_DEFAULT_CPU = "-mcpu=generic+sme2+sme_f64f64+sme_i16i64"
_EVERYTHING = "-mcpu=generic+sve2+sme2p1+sme_f64f64+sme_i16i64+sme_f16f16+sme_b16b16+sme_fa64+dotprod+i8mm+fp16fml+lse"
_SUPPORT_FLAGS = {
    "abi.S": "-mcpu=generic+sme",
    "probes.S": "-mcpu=generic+sme",
    "memory.c": "-fno-vectorize -fno-slp-vectorize -ffreestanding",
    "processor.c": "",
    "program.c": "",
    "linux.c": "",
    "printf.c": f"-ffreestanding -DMAX_PRINTS={MAX_PRINTS}",
}
# Notes that point into the compiler's own headers, of which an overloaded intrinsic has dozens.
_NOISE = re.compile(r"^/.*: note: .*\n(?: .*\n)*|^zig: warning: argument unused.*\n", re.MULTILINE)
# Given a small constant slice, clang 22 can write `#0` where the register that indexes it belongs (LLVM issue 203295).
# Groups of ZA's vectors, as in `za.d[`, take w8 to w11. Tiles, ZA's rows and PSEL's predicates take w12 to w15.
_LOST_INDEX = re.compile(r"^(\t\w+\t.*\b(?:(za\.\w)|za\d+[hv]\.\w|za|pn?\d+\.\w)\[)#(\d+),", re.MULTILINE)
# The cure is to keep one of each kind free, and put the number there. zig overrides clang's own -ffixed-x11.
_SPARE_INDICES = [word for x in (11, 15) for word in ("-Xclang", "-target-feature", "-Xclang", f"+reserve-x{x}")]
LIBC = (
    "printf, puts, putchar, assert, abort, memcpy, memmove, memset, getauxval, prctl, getpid, fork, waitpid, raise, "
    "sigaction, mmap, write and _exit"
)


@functools.cache
def _headers() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in SUPPORT.glob("*.h")}


def _flags(system: str) -> list[str]:
    return [*_TARGETS[system], *_PLAIN, _DEFAULT_CPU, "-ferror-limit=5", "-x", "c"]


def functions(unit: Unit, system: str) -> list[declarations.Function]:
    return host.functions_of(unit, _flags(system), _headers())


def assemble(unit: Unit, appended: str, system: str, options: Sequence[str] = ()) -> tuple[str, list[str]]:
    """The assembly of a source with some text after it, and the compiler's warnings."""
    flags = [*_flags(system), "-S", "-g", "-fverbose-asm", *options]
    linked = unit.linked | {unit.main: f"{unit.linked[unit.main]}\n{appended}"}
    try:
        made = host.compile_unit(replace(unit, linked=linked), flags, _headers())
    except CompileError as error:
        raise CompileError(_NOISE.sub("", f"{error}\n").strip(), error.file, error.line, error.log) from None
    assembly = made["output"].decode(errors="replace")
    if "[#" in assembly:
        if options != _SPARE_INDICES:
            return assemble(unit, appended, system, _SPARE_INDICES)
        assembly = _LOST_INDEX.sub(_with_index, assembly)
    warnings = re.findall(r"^\S+:\d+: warning: .*", made["log"].decode(), re.MULTILINE)
    return assembly, warnings


def _with_index(lost: re.Match[str]) -> str:
    register = "w11" if lost[2] else "w15"
    return f"\tmov\t{register}, #{lost[3]}\n{lost[1]}{register},"


@functools.cache
def _support(name: str, system: str) -> bytes:
    flags = [*_TARGETS[system], *_PLAIN, *_SUPPORT_FLAGS[name].split(), "-g0", "-c"]
    return zig.run_zig((SUPPORT / name).read_text(encoding="utf-8"), flags, name, _headers())["output"]


def link(assembly: str, system: str, *, library: bool = False) -> bytes:
    """A program that makes one call (support/program.c), or a `library` to load into this process."""
    parts = ["abi.S", "memory.c", "processor.c"]
    if library:
        flags = ["-shared"]
    else:
        parts += ["probes.S", "program.c", *["linux.c", "printf.c"] * (system == "linux")]
        flags = ["-static"] * (system == "linux")
    objects = {f"{name}.o": _support(name, system) for name in parts}
    # Without -nostdlib zig would first build its runtime, for 15 s; macOS's libSystem is linked all the same.
    # Without -g it would strip what GDB and perf need.
    flags += [*_TARGETS[system], _EVERYTHING, "-nostdlib", "-g", *objects]
    try:
        return zig.run_zig(assembly, flags, "code.s", objects)["output"]
    except CompileError as error:
        if missing := re.findall(r"undefined symbol: (\w+)", error.log):
            message = f"Nothing defines {', '.join(missing)}. Of the C library there are only {LIBC}."
            raise CompileError(message, log=error.log) from None
        raise
