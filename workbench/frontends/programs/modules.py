"""A program's device code: the PTX inside its executable, and the kernels and variables that nvcc registers."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.frontends.programs.errors import ProgramError
from workbench.frontends.programs.process import Process
from workbench.runtime import Kernel

_PTX = 1  # the kind of an image in a fat binary
_DECLARED = re.compile(
    r"^((?:\.(?:visible|weak|extern|common)\s+)*)\.(?:entry|func|global|const|shared)\b"
    r"(?:\s*(?:\.\w+(?:\s+\d+)?|\([^)]*\)))*\s*([\w$]+)[^;{=]*(?:=[^;]*;|;|\{[\s\S]*?^\})",
    re.MULTILINE,
)


@dataclass(eq=False)
class Module:
    ptx: str
    is_relocatable: bool = False
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    known: set[str] = field(default_factory=set)
    """The variables that the heap has."""
    managed: dict[int, str] = field(default_factory=dict)
    """The symbol of each `__managed__` variable, by the address of the host's pointer to it."""


@dataclass(eq=False)
class Function:
    """A kernel, and the attributes that the program has set."""

    module: Module
    entry: str
    kernel: Kernel | None = None  # from its first use
    most_dynamic_shared: int | None = None
    allows_large_clusters: bool = False
    cluster: list[int] = field(default_factory=lambda: [0, 0, 0])


def read_ptx(process: Process, wrapper: int) -> str:
    """Of the fat binary in nvcc's wrapper, or "" if it has none as text. Each image has a header with its sizes."""
    (start,) = struct.unpack("8xQ", process.read(wrapper, 16))
    header, size = struct.unpack("6xHQ", process.read(start, 16))
    images, at = process.read(start + header, size), 0
    while at < size:
        kind, header, length = struct.unpack_from("H2xIQ", images, at)
        at += header + length
        if kind == _PTX and re.match(rb"\s*(//|\.version)", image := images[at - length : at]):
            return image.rstrip(b"\0").decode(errors="replace")
    return ""


def link(modules: Sequence[Module]) -> None:
    """Give all the modules of `-rdc=true` one text and one set of variables, as nvlink would."""
    parts, defined, files, variables = [], set[str](), 0, dict[str, np.ndarray]()
    for number, module in enumerate(modules):
        # What a file keeps to itself, such as a string, may have the name of another file's.
        own = {found[2] for found in _DECLARED.finditer(module.ptx) if not found[1]} & defined
        text = _set_apart(module.ptx, files, own, f"_{number}")
        files += len(re.findall(r"\.file\s+\d", text))
        defined |= {found[2] for found in _DECLARED.finditer(text) if "extern" not in found[1]}
        parts.append(text)
    text = _DECLARED.sub(lambda m: "" if "extern" in m[1] and m[2] in defined else m[0], "\n".join(parts))
    if missing := re.search(r"^\.extern\s+\.(?:global|const)\b.*?([\w$]+)(?:\[\d*\])*;", text, re.MULTILINE):
        raise ProgramError(f"No file defines the device variable {missing[1]}.")
    for module in modules:
        module.ptx, module.variables, module.is_relocatable = text, variables, False


def _set_apart(ptx: str, files: int, names: set[str], suffix: str) -> str:
    """With its files numbered after so many others, and a suffix to each of these names."""
    ptx = re.sub(r"(\.file|\.loc|inlined_at)\s+(\d+)", lambda found: f"{found[1]} {int(found[2]) + files}", ptx)
    return re.sub(r"[\w$]+", lambda word: word[0] + suffix * (word[0] in names), ptx)
