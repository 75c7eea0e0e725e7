"""Runs clang on a kernel's source."""

import functools
import hashlib
import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workbench.runtime.compile import pointees, standard_headers
from workbench.runtime.compile.clang import llvm
from workbench.runtime.compile.clang import ptx as clang_ptx
from workbench.runtime.compile.diagnostics import NAME_FILE, compile_error
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError
from workbench.sim.isa import special
from workbench.toolchain import cache, zig

INCLUDE = Path(__file__).with_name("include")

_FRONT_END = [
    # The host's target decides the sizes of types and some macros, so it is the same on every machine.
    *("-x", "cuda", "--target=x86_64-linux-gnu", "--cuda-device-only", "--cuda-feature=+ptx88", "-emit-llvm"),
    *("-nocudainc", "-nocudalib", "--cuda-path=/nonexistent", "-nostdinc", "-fno-exceptions", "-fno-rtti"),
    *("-O3", "-std=c++17", "-fdeclspec", "-fno-strict-aliasing", "-fno-threadsafe-statics", "-fno-math-errno"),
    # A call passes its arrays through memory, which wgmma's accumulators must never leave their registers for.
    *("-mllvm", "-inline-threshold=100000", "-mllvm", "-inline-all-viable-calls"),
    # So would an array that a loop indexes. NVRTC unrolls such a loop unasked.
    *("-mllvm", "-unroll-threshold=4000", "-mllvm", "-unroll-full-max-count=128"),
    *("-gline-directives-only", "-fdebug-compilation-dir=/"),
    # What NVRTC accepts in silence, and its way of writing a place.
    *("-Wno-c++11-narrowing", "-Wno-pass-failed", "-Wno-unknown-pragmas", "-Wno-parentheses", "-Wno-nvcc-compat"),
    *("-fdiagnostics-format=msvc", "-fno-show-column", "-fno-color-diagnostics", "-fno-diagnostics-show-line-numbers"),
    *("-fshow-overloads=best", "-fmacro-backtrace-limit=1"),
]
_BACK_END = ["-x", "ir", "--target=nvptx64-nvidia-cuda", "--cuda-feature=+ptx88", "-Xclang", "-disable-llvm-passes"]
_BACK_END += ["--cuda-path=/nonexistent", "-gline-directives-only", "-w"]
_LIBCXX_SETTINGS = [
    "ABI_VERSION=1", "ABI_NAMESPACE=__1", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "REMOVE_TRANSITIVE_INCLUDES",
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE", "PSTL_BACKEND_SERIAL",
]  # fmt: skip

#: What clang is told for each of NVRTC's options. Those that only steer its assembler or its warnings need nothing.
_OPTIONS = {
    r"-[DU].+|-w": lambda option: [option[0]],
    r"--?std=(.+)": lambda option: [f"-std={option[1]}"],
    r"(?:-include[= ]?|--pre-include=)(.+)": lambda option: ["-include", option[1]],
    r"--define-macro=(.+)": lambda option: [f"-D{option[1]}"],
    r"--?use_fast_math": lambda _: ["-D__WB_FAST_MATH", "-fgpu-flush-denormals-to-zero", "-fapprox-func"],
    r"--?ftz=true": lambda _: ["-fgpu-flush-denormals-to-zero"],
    r"--?fmad=false": lambda _: ["-ffp-contract=off"],
    r"-G|--device-debug": lambda _: ["-O0", "-g", "-ffp-contract=off"],
    r"--?(ftz=false|(fmad|prec-div|prec-sqrt)=true|minimal|lineinfo|generate-line-info|restrict|default-device"
    r"|extra-device-vectorization|(diag-\w+|ptxas-options|Xptxas|maxrregcount)=.*)": lambda _: [],
}
_CHATTER = re.compile(r"^(In file included from .*|\d+ .* generated when compiling for .*)\n", re.MULTILINE)
_INLINE_PTX = re.compile(r'\b_{0,2}asm_{0,2}\b[\s\w]{0,40}\((?:[\s\\]|"[^"\n]*"|//.*)*')
_SPECIAL_REGISTER = re.compile(rf"(?<!%)%(?=(?:{'|'.join(re.escape(name[1:]) for name in special.REGISTERS)})\b)")
_ADVICE = {
    r"'(cute/|cutlass/|cub/|thrust/|cuda/|cuda_\w+\.h|cooperative_groups/)[^']*' file not found": (
        "That header is NVIDIA's, and needs its compiler, which runs on Linux. This machine compiles with clang."
    ),
    "unsupported CUDA gpu architecture": "clang does not know that target.",
    r"invalid input constraint 'C'": 'clang has no "C" operand. Include types.cuh, and write WB_TEXT(x) for "C"(x).',
    r"undeclared identifier '(__|atomic)|in namespace '(cooperative_groups|nvcuda)": (
        "This machine compiles with clang, which lacks some of CUDA's built-ins. docs/clang.md lists those it has."
    ),
}


def name() -> str:
    return f"clang from ziglang {zig.version()}"


@functools.cache
def identity() -> list[object]:
    own = sorted([*INCLUDE.iterdir(), *INCLUDE.parent.glob("*.py")])
    return [zig.version(), standard_headers.FOR_CLANG, hashlib.sha256(b"".join(map(Path.read_bytes, own))).hexdigest()]


def header_dirs() -> tuple[Path, ...]:
    library = zig.program().with_name("lib")
    return INCLUDE, library / "libcxx" / "include", library / "include"


def run(unit: Unit, prelude: str, kernels: Sequence[str], arch: str) -> cache.Entry:
    kernel, asked = kernels[0], enumerate([*kernels, *map(pointees.probe, kernels)])
    names = "".join(f"__device__ auto {clang_ptx.NAME}{number} = &{name};\n" for number, name in asked)
    files = {f"/{file}": _INLINE_PTX.sub(_escaped, text) for file, text in unit.linked.items()}
    source = unit.after(prelude, files[f"/{unit.main}"] + f'\n#line 1 "{NAME_FILE}"\n{names}')
    files |= {f"/standard/{file}": text for file, text in standard_headers.FOR_CLANG.items()}

    with tempfile.TemporaryDirectory() as folder:
        command = [*_FRONT_END, f"--cuda-gpu-arch={arch}", "-include", "builtins.h"]
        command += _translated(unit.options)
        command += [f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS]
        command += [f"-isystem{path}" for path in ("/standard", *header_dirs())]
        command += ["-ivfsoverlay", str(_overlay(files, Path(folder)))]
        optimized, log = _clang(command, source, unit, kernel, arch)
    command = [*_BACK_END, f"-march={arch}", "-O0" if "-O0" in command else "-O3"]
    ptx, _ = _clang(command, llvm.with_attributes(llvm.with_wide_copies(optimized)), unit, kernel, arch)
    return {
        **pointees.described(clang_ptx.names(ptx)),
        "ptx": clang_ptx.normalized(ptx, _without_paths).encode(),
        "cubin": b"",
        "log": log.encode(),
    }


def _clang(flags: list[str], text: str, unit: Unit, kernel: str, arch: str) -> tuple[str, str]:
    """What it makes of the text, and its log."""
    command = [str(zig.program()), "clang", *flags, "-S", "-", "-o", "-"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
    log = _without_paths(_CHATTER.sub("", done.stderr))
    if done.returncode:
        error = compile_error(_shortened(log), unit, kernel, arch, "")
        advice = next((cure for symptom, cure in _ADVICE.items() if re.search(symptom, log)), "")
        raise CompileError(f"{error}\n\n{advice}".strip(), error.file, error.line, log)
    return done.stdout, log


def _shortened(log: str) -> str:
    """Without the macros' expansions, and with two of the overloads that fit no call. `wgmma` has 64."""
    kept, candidates = [], 0
    for message in re.split(r"(?m)^(?=\S.*\(\d+\): (?:note|warning|error|fatal error): |note: )", log):
        note = message.partition("\n")[0].partition("note: ")[2]
        candidates = candidates + note.startswith("candidate") if note else 0
        if not note.startswith(("expanded from", "(skipping", "remaining")) and not (
            candidates > 2 and note.startswith("candidate")
        ):
            kept.append(message)
    return "".join(kept)


def _escaped(statement: re.Match[str]) -> str:
    """NVRTC takes `%laneid` in inline PTX for `%%laneid`, and clang does not."""
    return _SPECIAL_REGISTER.sub("%%", statement[0])


def _translated(options: Sequence[str]) -> list[str]:
    flags, remaining = [], iter(options)
    for word in remaining:
        option = word + next(remaining, "") if word in ("-D", "-U", "-include") else word
        matches = ((re.fullmatch(pattern, option), rule) for pattern, rule in _OPTIONS.items())
        match, rule = next(((match, rule) for match, rule in matches if match), (None, None))
        if not (match and rule):
            raise CompileError(f"The option {option} is NVRTC's. This machine compiles with clang, which has no such.")
        flags += rule(match)
    return flags


def _overlay(files: dict[str, str], folder: Path) -> Path:
    """Write the files to `folder`, with a list that has clang find each under its name."""
    roots = []
    for number, (name, text) in enumerate(files.items()):
        (path := folder / str(number)).write_text(text, encoding="utf-8")
        roots.append({"type": "file", "name": name, "external-contents": str(path)})
    overlay = folder / "overlay.json"
    overlay.write_text(
        json.dumps({"version": 0, "use-external-names": False, "roots": roots}, ensure_ascii=False), "utf-8"
    )
    return overlay


def _without_paths(text: str) -> str:
    folders = "|".join(re.escape(f"{str(folder)[1:]}/") for folder in ("/standard", *header_dirs()))
    return re.sub(rf"(?m)^/?(?:{folders})?", "", text)
