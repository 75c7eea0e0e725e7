"""CUDA C++ to PTX and machine code with NVRTC, which needs no driver."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from workbench import sim
from workbench.runtime import toolkit
from workbench.runtime.compile import diagnostics, pointees, standard_headers, whole_files
from workbench.runtime.compile.diagnostics import Resources
from workbench.runtime.compile.sources import Sources, Unit
from workbench.runtime.errors import CompileError
from workbench.sim.ptx import Function, files_named
from workbench.toolchain import cache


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
    """What another compiler says of the cubin that it made, in place of a `log`."""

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


def compile_unit(unit: Unit, name: str, arch: str, defines: Mapping[str, str]) -> Binary:
    """Compile the kernel `name`, or take it from the disk cache."""
    options = [f"-arch={arch}", "-lineinfo", "--ptxas-options=-v", "-default-device", *unit.options]
    if not any(flag.startswith(("-std", "--std")) for flag in unit.options):
        options.append("-std=c++17")
    # Not -D: that would reach NVRTC's own built-in header, which a macro such as T or N breaks.
    prelude = pointees.PROBE + "".join(f"#define {macro} {value}\n" for macro, value in defines.items())
    prelude += standard_headers.HONOUR_NDEBUG
    headers = [toolkit.headers_identity(), standard_headers.HEADERS]
    inputs = ["nvrtc", toolkit.nvrtc_identity(), headers, options, prelude, unit.main, unit.linked, name]

    def build() -> cache.Entry:
        try:
            return _run_nvrtc(unit, prelude, name, arch, options)
        except CompileError as error:
            as_written = error
            part, implied = whole_files.device_part(unit, name, defines)
            if part == unit and not implied:
                raise
        try:
            return _run_nvrtc(part, prelude + implied, name, arch, options)
        except CompileError as error:
            raise diagnostics.both_errors(as_written, error, unit, part, name) from None

    files = cache.cached(inputs, build, unit.complete)
    ptx = files["ptx"].decode()
    sources = Sources(unit.written, list(files_named(ptx).values()))
    types = tuple(files["types"].decode().splitlines())
    fmad = not re.search(r"-fmad[= ]false|(?<!\S)-G\b|--device-debug", " ".join(unit.options))
    return Binary(files["entry"].decode(), arch, ptx, files["cubin"], files["log"].decode(), sources, types, fmad)


def _run_nvrtc(unit: Unit, prelude: str, name: str, arch: str, options: list[str]) -> cache.Entry:
    nvrtc = toolkit.nvrtc()
    options = options + [f"-I{folder}" for folder in toolkit.header_dirs()]
    if toolkit.nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache starts the driver, and drops the assembler's report.
    # NVRTC puts the working directory before a relative name, so every file gets an absolute one.
    files = {f"/{file}".encode(): text.encode() for file, text in unit.linked.items()}
    # It reads freed memory if the program's own name lies directly in "/", and now and then crashes for that. So the
    # program gets a folder, and `#line` gives its text the name that the headers' names go with.
    first_line = f"#line 1 {json.dumps(f'/{unit.main}', ensure_ascii=False)}\n"
    source = f"{first_line}{prelude}{first_line}".encode() + files.pop(f"/{unit.main}".encode())
    main = f"/source/{unit.main}".encode()
    files |= {file.encode(): text.encode() for file, text in standard_headers.HEADERS.items()}
    _, program = nvrtc.nvrtcCreateProgram(source, main, len(files), list(files.values()), list(files))

    def fetch(size: Callable[..., tuple[int, int]], get: Callable[..., object]) -> bytes:
        data = bytearray(size(program)[1])  # NVRTC writes into it, which an immutable `bytes` must not suffer.
        get(program, data)
        return bytes(data)

    def fetch_text(size: Callable[..., tuple[int, int]], get: Callable[..., object]) -> str:
        return _without_paths(fetch(size, get).rstrip(b"\0").decode(errors="replace"), unit)

    try:
        expressions = name.encode(), pointees.probe(name).encode()
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression)
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch_text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status:
            ptx = fetch_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX) if "ptxas" in log else ""
            raise diagnostics.compile_error(log, unit, name, arch, ptx)
        entry, signature = (bytes(nvrtc.nvrtcGetLoweredName(program, expression)[1]) for expression in expressions)
        return {
            "entry": entry,
            "types": "\n".join(pointees.parameter_types(signature)).encode(),
            "ptx": fetch_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).encode(),
            "cubin": fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            "log": log.encode(),
        }
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _without_toolkit_paths(text: str) -> str:
    for folder in toolkit.header_dirs():
        text = text.replace(f"{folder}/", "")
    return text


def _without_paths(text: str, unit: Unit) -> str:
    names = "|".join(map(re.escape, unit.linked))
    # PTX escapes what is not ASCII in a `.file` line, so there the name cannot be matched.
    return re.sub(rf'(?<![^\s"])/(?:source/)?(?={names})|(\.file\s+\d+ ")/', r"\1", _without_toolkit_paths(text))


def assemble(binary: Binary) -> Binary:
    """Give machine code to a kernel that came as PTX."""
    command = [toolkit.program("ptxas"), "-v", "-lineinfo", f"-arch={binary.arch}", "kernel.ptx", "-o", "kernel.cubin"]
    files = _run_program(command, "kernel.ptx", binary.ptx.encode())
    return replace(binary, cubin=files["kernel.cubin"], log=files["output"].decode(errors="replace"))


def disassemble(cubin: bytes, *flags: str) -> str:
    command = [toolkit.program("nvdisasm"), "-c", *(flags or ["-gi"]), "kernel.cubin"]
    output = _run_program(command, "kernel.cubin", cubin)["output"]
    return _without_toolkit_paths(output.decode(errors="replace")).replace(' "/', ' "')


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
