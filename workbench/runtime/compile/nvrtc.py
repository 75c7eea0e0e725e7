"""CUDA C++ to PTX and machine code with NVRTC, which needs no driver."""

import re
from collections.abc import Callable, Sequence

from workbench.runtime import toolkit
from workbench.runtime.compile import diagnostics, pointees, standard_headers
from workbench.runtime.compile.sources import Unit
from workbench.toolchain import cache

_OPTIONS = ["-lineinfo", "--ptxas-options=-v", "-default-device"]


def name() -> str:
    return "NVRTC {}.{}".format(*toolkit.nvrtc_version())


def identity() -> list[object]:
    return [toolkit.nvrtc_identity(), _OPTIONS, toolkit.headers_identity(), standard_headers.HEADERS]


header_dirs = toolkit.header_dirs


def run(unit: Unit, prelude: str, kernels: Sequence[str], arch: str) -> cache.Entry:
    nvrtc = toolkit.nvrtc()
    options = [f"-arch={arch}", *_OPTIONS, *unit.options, *(f"-I{folder}" for folder in header_dirs())]
    if not any(flag.startswith(("-std", "--std")) for flag in unit.options):
        options.append("-std=c++17")
    if toolkit.nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache starts the driver, and drops the assembler's report.
    # NVRTC puts the working directory before a relative name, so every file gets an absolute one.
    files = {f"/{file}".encode(): text.encode() for file, text in unit.linked.items() if file != unit.main}
    # It reads freed memory if the program's own name lies directly in "/", and now and then crashes for that. So the
    # program gets a folder, and `#line` gives its text the name that the headers' names go with.
    source = unit.after(prelude, unit.linked[unit.main]).encode()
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
        expressions = [each.encode() for each in (*kernels, *map(pointees.probe, kernels))]
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression)
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch_text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status:
            ptx = fetch_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX) if "ptxas" in log else ""
            raise diagnostics.compile_error(log, unit, kernels[0], arch, ptx)
        mangled = [bytes(nvrtc.nvrtcGetLoweredName(program, expression)[1]) for expression in expressions]
        return {
            **pointees.described(mangled),
            "ptx": fetch_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).encode(),
            "cubin": fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            "log": log.encode(),
        }
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def without_toolkit_paths(text: str) -> str:
    for folder in toolkit.header_dirs():
        text = text.replace(f"{folder}/", "")
    return text


def _without_paths(text: str, unit: Unit) -> str:
    names = "|".join(map(re.escape, unit.linked))
    # PTX escapes what is not ASCII in a `.file` line, so there the name cannot be matched.
    return re.sub(rf'(?<![^\s"])/(?:source/)?(?={names})|(\.file\s+\d+ ")/', r"\1", without_toolkit_paths(text))
