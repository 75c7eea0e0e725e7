"""CUDA C++ to a `Binary`, with NVRTC where it is installed and with clang elsewhere."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from workbench import sim
from workbench.runtime import toolkit
from workbench.runtime.compile import diagnostics, nvrtc, pointees, standard_headers, whole_files
from workbench.runtime.compile.clang import driver as clang
from workbench.runtime.compile.diagnostics import Resources
from workbench.runtime.compile.sources import Sources, Unit
from workbench.runtime.errors import CompileError
from workbench.sim.ptx import Function, files_named
from workbench.toolchain import cache


class Compiler(Protocol):
    """All in which the two compilers differ. Each is a module."""

    def name(self) -> str: ...

    def identity(self) -> list[object]:
        """Changes with anything of the compiler's own that could change what it makes."""

    def header_dirs(self) -> tuple[Path, ...]:
        """The folders of the headers that come with it."""

    def run(self, unit: Unit, prelude: str, kernels: Sequence[str], arch: str) -> cache.Entry:
        """The "ptx", "cubin" (if any) and "log", and each kernel's "entry" and parameter "types", with NUL between.

        `prelude` precedes the source.
        """


def installed() -> Compiler:
    return nvrtc if toolkit.has_nvrtc() else clang


@dataclass(frozen=True)
class Binary:
    """One kernel, compiled for one target."""

    entry: str
    """The kernel's name in the PTX: mangled, unless it is `extern "C"`."""
    arch: str
    ptx: str
    cubin: bytes
    log: str
    sources: Sources
    parameter_types: tuple[str, ...] = ()
    """In C++'s words. A kernel that came as PTX has none."""
    fmad: bool = True
    """Whether its options let ptxas fuse a product into a sum."""
    reported: Resources | None = None
    """What another compiler says of the kernel, in place of ptxas's `log`."""

    @property
    def image(self) -> bytes:
        """What the driver loads."""
        return self.cubin or self.ptx.encode()

    @cached_property
    def signature(self) -> Function:
        """The entry's parameters, and its directives: launch bounds and cluster shape."""
        return sim.signature(self.ptx, self.entry)

    @cached_property
    def resources(self) -> Resources:
        return self.reported or diagnostics.resources(self.log, self.entry)

    @cached_property
    def listing(self) -> str:
        """The disassembly, with comments that give each instruction's source line."""
        return disassemble(self.cubin)


def compile_unit(unit: Unit, name: str, arch: str, defines: Mapping[str, str], among: Sequence[str] = ()) -> Binary:
    """Compile the kernel `name`, or take it from the disk cache. All kernels that it is `among` share one build."""
    compiler = installed()
    # Not -D: that would reach NVRTC's own built-in header, which a macro such as T or N breaks.
    prelude = pointees.PROBE + "".join(f"#define {macro} {value}\n" for macro, value in defines.items())
    prelude += standard_headers.HONOUR_NDEBUG
    names = among if name in among else [name]
    inputs = [compiler.identity(), arch, unit.options, prelude, unit.main, unit.linked, *names]

    def build() -> cache.Entry:
        try:
            return compiler.run(unit, prelude, names, arch)
        except CompileError as error:
            if len(names) > 1:
                raise
            as_written = error
            part, implied = whole_files.device_part(unit, name, defines)
            if part == unit and not implied:
                raise
        try:
            return compiler.run(part, prelude + implied, names, arch)
        except CompileError as error:
            raise diagnostics.both_errors(as_written, error, unit, part, name) from None

    try:
        files = cache.cached(inputs, build, unit.complete)
    except CompileError:
        if len(names) == 1:
            raise
        return compile_unit(unit, name, arch, defines)  # An error, or a cut of the file, is one kernel's own.
    entry, types = (files[part].decode().split("\0")[names.index(name)] for part in ("entry", "types"))
    ptx = files["ptx"].decode()
    sources = Sources(unit.written, list(files_named(ptx).values()), compiler.header_dirs())
    fmad = not re.search(r"-fmad[= ]false|(?<!\S)-G\b|--device-debug", " ".join(unit.options))
    return Binary(entry, arch, ptx, files["cubin"], files["log"].decode(), sources, tuple(types.splitlines()), fmad)


def assemble(binary: Binary) -> Binary:
    """Give machine code to a kernel that came as PTX."""
    command = [toolkit.program("ptxas"), "-v", "-lineinfo", f"-arch={binary.arch}", "kernel.ptx", "-o", "kernel.cubin"]
    files = _run_program(command, "kernel.ptx", binary.ptx.encode())
    return replace(binary, cubin=files["kernel.cubin"], log=files["output"].decode(errors="replace"), reported=None)


def disassemble(cubin: bytes, *flags: str) -> str:
    command = [toolkit.program("nvdisasm"), "-c", *(flags or ["-gi"]), "kernel.cubin"]
    output = _run_program(command, "kernel.cubin", cubin)["output"]
    return nvrtc.without_toolkit_paths(output.decode(errors="replace")).replace(' "/', ' "')


def _run_program(command: list[str], input_name: str, data: bytes) -> cache.Entry:
    """What a program prints, and the files that it writes beside its input."""

    def run() -> cache.Entry:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, input_name).write_bytes(data)
            done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            if done.returncode:
                raise CompileError(done.stdout.decode(errors="replace").strip())
            written = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != input_name}
        return {"output": done.stdout, **written}

    return cache.cached([command, Path(command[0]).stat().st_size, data.hex()], run)
