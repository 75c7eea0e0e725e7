"""Builds a program with nvcc, against the stand-in runtime. Each object and the executable are cached."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workbench.frontends.programs.options import SOURCES, Command
from workbench.runtime import CompileError, ToolMissing, toolkit
from workbench.toolchain import cache

STAND_IN = Path(__file__).with_name("stand_in")
#: A function of NVIDIA's libraries. Each gets a stub, so that one that the stand-in lacks is named if it is called.
_NVIDIAS = re.compile(r"(_*cuda|cu(blas|rand|fft|sparse|solver|dnn|tensor)?|nvrtc|nccl|npp[a-z]?)[A-Z]\w*")
_IN_C = ("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
_ASSEMBLERS_REPORT = re.compile(r"^(?:ptxas info|\s+\d+ bytes stack frame).*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Build:
    executable: Path
    log: str
    """All that the compiler said, with each kernel's registers."""
    imports: frozenset[str]
    """The functions that the program takes from libraries."""

    @property
    def warnings(self) -> str:
        return _ASSEMBLERS_REPORT.sub("", self.log).strip()


def build(command: Command, folder: Path, always: Collection[str]) -> Build:
    """Leaves the executable in `folder`, whose own path counts in no cache key. The calls `always` get stubs too."""
    if not command.sources:
        raise CompileError(f"The command names no source file. Such a name ends in one of {', '.join(SOURCES)}.")
    nvcc = _Nvcc(command, folder)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(nvcc.compile, command.sources))
    symbols = "".join(each["symbols"].decode() for each in objects)
    symbols += _symbols([each for each in command.libraries if not each.startswith("-")])
    rows = [line.split()[:2] for line in symbols.splitlines() if " " in line]
    imports = {name for name, kind in rows if kind == "U"} - {name for name, kind in rows if kind not in "Uwv"}
    calls = {*filter(_NVIDIAS.fullmatch, imports), *always, "cudaDeviceGetAttribute", "cudaMemGetInfo"} - {*_IN_C}

    executable = folder / "bin" / command.sources[0].stem
    executable.parent.mkdir()
    executable.write_bytes(nvcc.link([each["object"] for each in objects], sorted(calls)))
    executable.chmod(0o700)
    return Build(executable, "".join(each["log"].decode() for each in objects), frozenset(imports))


class _Nvcc:
    def __init__(self, command: Command, folder: Path) -> None:
        self._command, self._folder, self._path = command, folder, toolkit.program("nvcc")
        named = re.search(r"(?:-ccbin|--compiler-bindir)[= ](\S+)", " ".join(command.options))
        host = named[1] if named else os.environ.get("NVCC_CCBIN") or "g++"
        self._host = [f"-ccbin={host}"] * bool(named)
        tools = [self._path, binutil("nm"), shutil.which(host)]
        if not (tools[-1] or os.path.isdir(host)):
            raise ToolMissing(f"nvcc needs a C++ compiler, and there is no {host}. Install g++, or conda-forge's gxx.")
        steering = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "LIBRARY_PATH")
        self._identity = [[f"{tool} {os.stat(tool).st_mtime_ns}" for tool in tools if tool], *map(os.getenv, steering)]
        virtual = command.arch.replace("sm_", "compute_")
        self._options = [*command.options, f"-gencode=arch={virtual},code=[{command.arch},{virtual}]"]

    def compile(self, source: Path) -> cache.Entry:
        # The PTX is to be plain text in the executable, with its lines. -g1 gives host code its lines.
        options = [*self._options, "--no-compress", "-Xptxas=-v", "-isystem", str(STAND_IN)]
        options += ["-lineinfo"] * (not self._command.has("-G|--device-debug"))
        options += ["-Xcompiler=-g1"] * (not self._command.has("-g|--debug"))
        source = source.absolute()

        def run() -> cache.Entry:
            print(f"Compiling {source.name} for {self._command.arch} with nvcc.", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                output = Path(scratch, "source.o")
                log = self._run([*options, "-c", str(source), "-o", str(output)], scratch)
                return {"object": output.read_bytes(), "log": log.encode(), "symbols": _symbols([str(output)]).encode()}

        # The preprocessor says which files count, so a new header that hides an old one is noticed too.
        rule = self._run([*options, "-w", "-M", str(source)], str(self._folder)).partition(" : ")[2]
        names = [name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |[^\s\\])+", rule)]
        files = {name: _digest(Path(name).read_bytes()) for name in (str(source), *names) if os.path.isfile(name)}
        files = {name.replace(str(self._folder), ""): digest for name, digest in files.items()}
        complete = not self._command.has("-optf|--options-file")
        return cache.cached(["nvcc", self._identity, options, os.getcwd(), files], run, complete)

    def link(self, objects: Sequence[bytes], calls: Sequence[str]) -> bytes:
        texts = {path.name: path.read_text() for path in sorted(STAND_IN.glob("*.c"))}
        texts["forward.c"] += "".join(f"FORWARD({name})\n" for name in calls)
        options = [*self._options, "-cudart=none", "-cudadevrt=none", "-nodlink", "-Xlinker=--export-dynamic"]
        libraries = [*self._command.libraries, "-ldl", "-lpthread"]

        def run() -> cache.Entry:
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                for name, text in texts.items():  # without the user's options, whose macros could break them
                    Path(scratch, name).write_text(text)
                    self._run([*self._host, "-c", f"{scratch}/{name}", "-o", f"{scratch}/{name}.o"], scratch)
                for number, data in enumerate(objects):
                    Path(scratch, f"{number}.o").write_bytes(data)
                inputs = [f"{scratch}/{name}.o" for name in (*range(len(objects)), *texts)]
                self._run([*_without_language(options), *inputs, *libraries, "-o", f"{scratch}/program"], scratch)
                return {"program": Path(scratch, "program").read_bytes()}

        inputs = ["nvcc link", self._identity, options, libraries, texts, [*map(_digest, objects)]]
        complete = set(libraries) <= {"-ldl", "-lpthread", "-lm", "-lrt", "-lgomp"}
        return cache.cached(inputs, run, complete)["program"]

    def _run(self, arguments: Sequence[str], scratch: str) -> str:
        """What nvcc printed. Its temporary files go to `scratch`, and so do not outlast an interruption."""
        done = subprocess.run(
            [self._path, *arguments],
            env=os.environ | {"TMPDIR": scratch, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if done.returncode:
            raise _refusal(done.stdout)
        return done.stdout


def _without_language(options: list[str]) -> list[str]:
    """With `-x cu`, nvcc would take objects for source."""
    return [word for before, word in zip(["", *options], options, strict=False) if "-x" not in (before, word[:2])]


def _refusal(log: str) -> CompileError:
    message = _ASSEMBLERS_REPORT.sub("", log).strip()
    if "undefined reference to `main'" in log:
        message = "The program has no main(). To check a kernel by itself, launch it from Python with wb.Kernel."
    elif lacking := re.search(r"error: (?:identifier )?[\"']?((?:cublas|CUBLAS)[\w.]+)\W* (?:is un|was|does|No)", log):
        message += (
            f"\n\nOf cuBLAS, the stand-in has only the plain GEMM calls. It lacks {lacking[1]}. With NVIDIA's headers "
            "(`pip install nvidia-cublas`) the program builds, and runs until it makes such a call."
        )
    elif "Unresolved extern function" in log:
        message += "\n\nA call to another file's __device__ function needs -rdc=true."
    place = re.search(r"^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:catastrophic |fatal )?error", log, re.MULTILINE)
    return CompileError(message, place and place[1], place and int(place[2] or place[3]), log)


def binutil(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise ToolMissing(f"A whole program needs `{name}`, which comes with g++ in the package binutils.")


def _symbols(paths: Sequence[str]) -> str:
    """A line for each global symbol: its name, and U if it is not defined."""
    return subprocess.run([binutil("nm"), "-Pg", *paths], capture_output=True, text=True).stdout if paths else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
