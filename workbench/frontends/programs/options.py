"""Reads an nvcc command line: its files, its target, and the options that a build for the simulator keeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench.runtime import CompileError, chips

SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx")
_BUILT = (".o", ".a", ".so")
_TARGETS = ("-arch", "--arch", "--gpu-architecture", "-gencode", "--generate-code")
#: What says where the output goes, or which runtime and machine code it gets.
_DROPPED_WITH_VALUE = (
    *("-o", "--output-file", "-odir", "--output-directory", "-keep-dir", "--keep-dir", "-MF", "-MT"),
    *("-code", "--gpu-code", "-cudart", "--cudart", "-cudadevrt", "--cudadevrt", "-compress-mode", "--compress-mode"),
    *("-Xfatbin", "-Xnvlink", "--nvlink-options"),
)
_DROPPED = re.compile(r"--?(run|keep|save-temps|dlto|dlink-time-opt|MM?D|MP|lineinfo|generate-line-info)")
_NO_PROGRAM = re.compile(r"--?(c|compile|dc|device-c|dlink|ptx|cubin|fatbin|cuda|E|preprocess|MM?|lib|shared|dryrun)")
_NVIDIAS_LIBRARY = re.compile(
    r"cu(da(rt|devrt)?|blas(Lt)?|rand|fft|sparse|solver|dnn|libos)(_static)?|nvrtc|nccl|nvToolsExt"
)
_NAMES_A_FILE = ("-include", "--pre-include", "-Xlinker", "-Xcompiler", "-D", "-x")


@dataclass
class Command:
    arch: str
    sources: list[Path] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    """Objects, archives and `-l` options, for the linker alone."""
    remarks: list[str] = field(default_factory=list)

    def has(self, pattern: str) -> bool:
        return bool(re.search(rf"(?<![^\s,=])(?:{pattern})(?![^\s,])", " ".join(self.options)))


def read(words: Sequence[str], arch: str = "sm_90a") -> Command:
    """`arch` is the target, unless the words name some. Of those it picks the one for the same chip, or the latest."""
    command, targets, remaining = Command(arch), list[str](), iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _TARGETS + _DROPPED_WITH_VALUE:
            value = value if equals else next(remaining, "")
            if name in _TARGETS:
                targets += [_target(value)] if value not in ("native", "all", "all-major") else []
        elif word.startswith("-l") and not re.match(r"-l(ineinfo|to|ib|dir|ink)\b", word):
            names = (word[2:] or next(remaining, "")).split(",")
            command.libraries += [f"-l{each}" for each in names if not _NVIDIAS_LIBRARY.fullmatch(each)]
        elif _NO_PROGRAM.fullmatch(word):
            raise CompileError(f"With {word}, nvcc makes no program to run. Give all the source files in one command.")
        elif word in _NAMES_A_FILE:
            command.options += [word, next(remaining, "")]
        elif not word.startswith("-") and Path(word).suffix in SOURCES + _BUILT:
            if not Path(word).is_file():
                raise CompileError(f"There is no file {word}.")
            if Path(word).suffix in SOURCES:
                command.sources.append(Path(word))
            else:
                command.libraries.append(word)
        elif not _DROPPED.fullmatch(word):
            command.options.append(word)

    def preference(target: str) -> tuple[bool, tuple[int, str]]:
        return chips.parse_arch(target)[0] == chips.parse_arch(arch)[0], chips.parse_arch(target)

    command.arch = max(targets, key=preference, default=arch)
    if chips.parse_arch(command.arch)[0] < 80:
        command.remarks.append(f"Built for sm_80, the simulator's oldest target, in place of {command.arch}.")
        command.arch = "sm_80"
    return command


def split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before `--`, and the program's own arguments after it."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end]], [*words[end + 1 :]]


def _target(value: str) -> str:
    """The first that it names, which in `arch=compute_80,code=sm_90` is the one that decides the PTX."""
    if found := re.search(r"\b(?:sm|compute|lto)_(\d{2,3}[af]?)\b", value):
        return f"sm_{found[1]}"
    raise CompileError(f"A target is written like sm_80 or sm_90a, not {value!r}.")
