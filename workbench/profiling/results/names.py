"""Short names for functions. C++ templates give kernels names of many kilobytes, which differ only deep inside."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

WIDTH = 60
_READ = 4000  # characters of a name
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|(?:(?<!\w)<)?unnamed>::")  # ncu may drop the "<"
_QUALIFIED = re.compile(r"(?:[A-Za-z_]\w*::)*+([A-Za-z_]\w*)")
# Among a template's arguments, these say nothing of what the kernel does.
_PLUMBING = re.compile(
    r"(un)?signed|int|long|short|char|bool|float|double|void|const|true|false|lambda|operator|instance|_*(nv_)?half"
    r"|_*(nv_)?bfloat16|Half|BFloat16|\w+_t|T\d*|array|Array|tuple|C|TensorIterator(Base)?|gpu_kernel\w*|ReduceOp"
    r"|[AB]?(Unary|Binary)Functor|\w*OffsetCalculator|(Load|Store)With\w+|launch_\w*_kernel_impl"
)


def short(name: str, width: int = WIDTH) -> str:
    """`name` in one printable line of at most `width` characters."""
    name = "".join(c if c.isprintable() else " " for c in name[: width + 6].removeprefix("void "))
    return name if len(name) <= width else name[: width - 1] + "…"


def _outer(name: str) -> tuple[str, str]:
    """The function's own name, and the arguments of its template."""
    found, arguments, depth, start = "", "", 0, 0
    for token in re.finditer(r"[<>()\[\]]|[\w$.]+", name):
        if token[0] in "([" and not depth:
            break
        if token[0] in "<([":
            start, depth = start if depth else token.end(), depth + 1
            arguments = name[start:]
        elif token[0] in ">)]":
            depth = max(depth - 1, 0)
            arguments = arguments if depth else name[start : token.start()]
        elif not depth:
            found, arguments = token[0], ""
    return found, arguments


@functools.lru_cache(1 << 14)
def kernel_name(name: str) -> str:
    """Without its result, namespaces and parameters. Of a long template, it keeps the first argument that tells."""
    if not re.search(r"[<:\[]|\w\(", name):
        return short(name)
    function, arguments = _outer(_ANONYMOUS.sub("", name[:_READ]))
    arguments = re.sub(r"\((?:unsigned )?(?:int|bool|long)\)", "", arguments)
    if not arguments:
        return short(function or name)
    if len(arguments) > 24 or "::" in arguments:
        telling = next((word for word in _QUALIFIED.findall(arguments) if not _PLUMBING.fullmatch(word)), "…")
        arguments = telling if len(telling) > 2 else "…"
    if len(function) + len(arguments) + 2 > WIDTH and len(arguments) > len(function):
        return short(f"{function}<{arguments}>")
    return short(f"{short(function, max(WIDTH - len(arguments) - 2, 24))}<{arguments}>")


def kernel_names(names: Iterable[str]) -> dict[str, str]:
    """A short name for each name. Those that would be alike are numbered, in the order given."""
    seen: Counter[str] = Counter()
    found = {}
    for name in dict.fromkeys(names):
        seen[label := kernel_name(name)] += 1
        found[name] = label if seen[label] == 1 else f"{label} #{seen[label]}"
    return found


def python_name(name: str, file: str) -> str:
    """A function with its file's name, or its package's where that says more. A notebook's cell has neither."""
    path = PurePath(file)
    if not file or file.startswith("<") or path.stem.isdigit():
        return "the cell" if name == "<module>" else name
    installed = next((path.parts[at + 1] for at, part in enumerate(path.parts[:-1]) if part.endswith("-packages")), "")
    return f"{name} ({installed or (path.parent.name if path.stem == '__init__' else path.name)})"


def function_name(name: str) -> str:
    """A frame's name. Only one that is too long loses its namespaces, parameters and template's arguments."""
    return short(name) if len(name) <= 40 or re.search(r" \([\w.:-]+\)$", name) else kernel_name(name)
